"""Turns the rows that people have into those that each trainer reads."""

from __future__ import annotations

import re
from typing import Any, Callable, Dict, Iterable, Iterator, Mapping

from . import answers, turns
from .columns import REPLY_NAMES, USUAL_NAMES, Cells, as_text, is_empty, names_in
from .readers import DataError, Located
from .turns import Turn

Row = Dict[str, Any]
INSTRUCTION = 'Let\'s think step by step and output the final answer after "####".'
BOX_INSTRUCTION = "Let's think step by step and output the final answer within \\boxed{}."
# verl picks its reward function by these names.
_GSM8K, _MATH = "openai/gsm8k", "lighteval/MATH"
_VERL_COLUMNS = ("data_source", "prompt", "reward_model")
# Longer than this, a text with no marked answer is a worked solution.
_MAX_LABEL = 300
# As JSON or Python writes a list of texts or an object. A list of numbers may be an interval.
_QUOTED_ENTRIES = re.compile(r"""\s*[\[{]\s*["']""")


def _prompt_and_answer(cells: Cells) -> tuple[list[Turn], str]:
    """Of a conversation, the last turn is the answer."""
    is_split = cells.has("prompt") and cells.has("answer")
    is_named = "prompt" in cells.given
    name = turns.conversation_column(cells, is_split) if is_named or not is_split else None
    if name is None:
        return turns.prompt(cells), _answer(cells)
    whole = turns.conversation(cells, name)
    if whole[-1]["role"] != "assistant":
        return whole, _answer(cells)
    if len(whole) == 1:
        raise DataError(f"'{name}' has an answer and no question")
    return whole[:-1], _answer(cells) if cells.has("answer") else whole[-1]["content"]


def _answer(cells: Cells) -> str:
    value = cells.part("answer")[1]
    is_one_turn = isinstance(value, list) and len(value) == 1 and isinstance(value[0], Mapping)
    if is_one_turn and value[0].get("role") == "assistant" and not cells.is_of_release_1:
        return as_text(value[0].get("content"))
    return as_text(value)


def _refuse_verdict(cells: Cells) -> None:
    """In TRL's unpaired preferences, `label` says whether `completion` is a good one."""
    is_taken = "answer" not in cells.given and cells.first_of(USUAL_NAMES["answer"]) == "label"
    is_verdict = is_taken and as_text(cells.peek("label")).strip().lower() in ("true", "false")
    if is_verdict and cells.first_of(["completion"]) and not cells.is_of_release_1:
        raise DataError(
            "'label' looks like a verdict on 'completion', and would be taken for the answer. "
            "Keep the rows where it is true and give --columns answer=completion; or, if it is "
            "the answer, --columns answer=label"
        )


def _is_verls(cells: Cells) -> bool:
    return not cells.given and all(column in cells.row for column in _VERL_COLUMNS)


def _for_own_reward(cells: Cells, index: int) -> Row:
    """The reward function gets the answer as `ground_truth`, and every column in `extra_info`."""
    if _is_verls(cells):
        cells.used.update(cells.row)
        return dict(cells.row)
    prompt, answer = _prompt_and_answer(cells)
    extra = dict(cells.row)
    for name in cells.used:
        # As texts, since parquet takes no column that holds 4 in one row and "1/2" in another.
        if name in cells.used_whole or not isinstance(extra[name], (list, Mapping)):
            extra[name] = None if extra[name] is None else as_text(extra[name])
    return {
        "data_source": "own",
        "prompt": prompt,
        "reward_model": {"style": "rule", "ground_truth": answer},
        "extra_info": {**extra, "index": index},
    }


def _for_verls_rewards(cells: Cells, index: int) -> Row:
    converted = _for_own_reward(cells, index)
    reward = converted["reward_model"]
    if _is_verls(cells):
        truth = cells.peek("reward_model.ground_truth")
        if type(truth) not in (int, float) or cells.is_of_release_1:
            return converted
        # verl's functions compare it with a response's text, which no number equals.
        text = answers.number(str(truth)) or str(truth)
        return {**converted, "reward_model": {**reward, "ground_truth": text}}
    answer = reward["ground_truth"]
    if number := answers.number(answer):
        reward["ground_truth"], source = number, _GSM8K
        converted["prompt"][-1]["content"] += f" {INSTRUCTION}"
    elif boxed := answers.boxed(answer):
        reward["ground_truth"], source = boxed, _MATH
        _ask_for_a_box(converted["prompt"])
    else:
        has_box = answers.boxed(as_text(cells.peek("solution")))
        raise DataError(
            "the answer is no plain number, alone or after a final '####': "
            f"{(answers.marked(answer) or answer.strip())[-40:]!r}; write one as 1250 or -0.5, "
            "or put it in \\boxed{}, since other answers need a reward function of your own"
            + (". Here, --columns answer=solution takes the boxed one" if has_box else "")
        )
    return {**converted, "data_source": source}


def _ask_for_a_box(prompt: list[Turn]) -> None:
    if not any("\\boxed" in turn["content"] for turn in prompt):
        prompt[-1]["content"] += f" {BOX_INSTRUCTION}"


def _prompt_and_label(cells: Cells, _: int) -> Row:
    _refuse_verdict(cells)
    prompt, label = _prompt_and_answer(cells)
    metadata = {"metadata": cells.take("metadata")} if cells.row.get("metadata") else {}
    return {"prompt": prompt, "label": label, **metadata}


def _boxed_answer(cells: Cells, index: int) -> Row:
    """For a reward that compares the label with what the model puts in a box."""
    converted = _prompt_and_label(cells, index)
    label = converted["label"]
    if boxed := answers.boxed(label):
        converted["label"] = boxed
    elif marked := answers.marked(label):
        converted["label"] = answers.number(label) or marked
    elif len(label) > _MAX_LABEL:
        raise DataError(
            f"the answer has {len(label)} characters, and no \\boxed{{}} or '####' marks its "
            "result, so no response could equal it. Name another with --columns answer=NAME"
        )
    elif _QUOTED_ENTRIES.match(label):
        raise DataError(
            f"the answer is a list or an object, {label[:40]}, so no response could equal it. "
            "Write one result as a text, or name another column with --columns answer=NAME"
        )
    _ask_for_a_box(converted["prompt"])
    return converted


def _messages(cells: Cells, _: int) -> Row:
    is_split = cells.has("prompt") and cells.has("answer")
    if name := turns.conversation_column(cells, is_split):
        messages = turns.conversation(cells, name)
    else:
        messages = turns.prompt(cells)
    if not name or "answer" in cells.given:
        _refuse_verdict(cells)
        # Beside a bare result, the worked solution is the text to learn.
        has_reply = cells.first_of(USUAL_NAMES["answer"]) in REPLY_NAMES
        preferred = () if has_reply or cells.is_of_release_1 else ("solution",)
        name, answer = cells.part("answer", preferred)
        if name == "reward_model.ground_truth" and "answer" not in cells.given:
            raise DataError(
                "verl's rows hold a result to check, and no response to learn. "
                "Name one, as in --columns answer=extra_info.answer"
            )
        messages += turns.reply(cells, name, answer)
    if cells.is_of_release_1:
        return {"messages": messages}
    if not any(turn["role"] == "assistant" for turn in messages):
        raise DataError("no turn is the assistant's, so there is nothing to learn")
    has_tools = not is_empty(cells.peek("tools"))
    return {"messages": messages, **({"tools": cells.take("tools")} if has_tools else {})}


def _masking_key(turn: Turn) -> str | None:
    """The key that marks a reply as not to be learned: VeOmni's, or OpenAI's."""
    keys = ("loss_mask", "weight") if turn["role"] == "assistant" else ()
    return next((key for key in keys if turn.get(key) == 0), None)


def _whole_messages(cells: Cells, index: int) -> Row:
    """For a trainer that learns every turn."""
    converted = _messages(cells, index)
    for key in filter(None, map(_masking_key, converted["messages"])):
        raise DataError(
            f"a reply has a '{key}' of 0, and this trainer learns every turn. Take that reply or "
            "its mark out, or train with the VeOmni recipe, which does not learn it"
        )
    return converted


def _text_messages(cells: Cells, index: int) -> Row:
    """For a trainer whose template reads only a turn's role and content."""
    converted = _messages(cells, index)
    for key in ("tools", "tool_calls", "function_call", "reasoning_content"):
        if any(each.get(key) for each in (converted, *converted["messages"])):
            raise DataError(
                f"this trainer would leave out '{key}'. Write it into the turns' content, "
                "or train with the LoRA recipe, which uses the model's own template"
            )
    return converted


def with_every_loss_mask(rows: list[Row]) -> list[Row]:
    """Where one turn has a mask, parquet gives all others a null, which VeOmni takes for 0."""
    every_turn = [turn for row in rows for turn in row["messages"]]
    if any("loss_mask" in turn or _masking_key(turn) for turn in every_turn):
        for turn in every_turn:
            usual = turn["role"] == "assistant" and not _masking_key(turn)
            turn["loss_mask"] = int(turn.get("loss_mask", usual) == 1)
    return rows


FORMATS: dict[str, Callable[[Cells, int], Row]] = {
    "gsm8k": _for_verls_rewards,
    "own-reward": _for_own_reward,
    "prompt-label": _prompt_and_label,
    "boxed-answer": _boxed_answer,
    "messages": _whole_messages,
    "text-messages": _text_messages,
}


class Conversion:
    """`columns` is None only in the stored command of a run that an earlier release started."""

    def __init__(
        self, row_format: str, columns: Mapping[str, str] | None, is_for_eval: bool = False
    ) -> None:
        self.row_format, self._columns, self._is_for_eval = row_format, columns, is_for_eval
        # Dictionaries, to keep the order of the file.
        self._seen: dict[str, None] = {}
        self._used: set[str] = set()

    @property
    def unused_columns(self) -> list[str]:
        """Of the rows so far."""
        return [str(name) for name in self._seen if name not in self._used]

    def _cells(self, row: Mapping[str, Any]) -> Cells:
        cells = Cells(row, self._columns)
        names = [name for each in cells.given.values() for name in names_in(each)]
        # A set for evaluation often comes from elsewhere, with another layout.
        if self._is_for_eval and not all(cells.first_of([name]) for name in names):
            return Cells(row, {})
        return cells

    def __call__(self, rows: Iterable[Located]) -> Iterator[Row]:
        for index, (place, row) in enumerate(rows):
            try:
                if not isinstance(row, Mapping):
                    raise DataError("the row is not an object with columns")
                cells = self._cells(row)
                converted = FORMATS[self.row_format](cells, index)
            except DataError as error:
                raise DataError(f"{place}: {error}") from error
            self._seen.update(dict.fromkeys(row))
            self._used |= cells.used
            yield converted
