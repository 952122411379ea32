"""Turns the rows that people have into those that each trainer reads."""

from __future__ import annotations

import json
import re
from typing import Any, Callable, Dict, Iterable, Iterator, Mapping

from .readers import DataError, Located

Row = Dict[str, Any]
INSTRUCTION = 'Let\'s think step by step and output the final answer after "####".'
_PROMPTS = ("question", "prompt", "problem", "instruction", "input")
_ANSWERS = ("answer", "label", "ground_truth", "completion", "response", "output")
_VERL_COLUMNS = ("data_source", "prompt", "reward_model")
_NUMBER = r"(-?(?:[0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.[0-9]+)?)"
_MARKED = re.compile(r"####\s*((?:(?!####).)*)")
# Punctuation and a unit may follow the number, but nothing that would change its value.
_UNIT = r"(?: ?%)?[.,;]?(?:\s+(?!hundred|thousand|[bm]illion|trillion)[^\W\d_]+[.,]?)*"


def _column(row: Mapping[str, Any], names: tuple[str, ...]) -> tuple[str, Any]:
    by_name = {str(name).strip().lower(): name for name in row}
    name = next((by_name[each] for each in names if each in by_name), None)
    if name is None:
        raise DataError(
            f"there is no column '{names[0]}' (or {', '.join(names[1:])}); "
            f"the columns are {', '.join(map(str, row))}"
        )
    value = row[name]
    if value is None or value != value or value == [] or not str(value).strip():
        raise DataError(f"'{name}' is empty")
    return name, value


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _turns(name: str, value: object) -> list[dict[str, str]]:
    def is_turn(turn: object) -> bool:
        return isinstance(turn, Mapping) and all(
            isinstance(turn.get(k), str) for k in ("role", "content")
        )

    if not isinstance(value, list) or not all(map(is_turn, value)):
        raise DataError(f"'{name}' is not a list of objects with a role and a content")
    return [{"role": turn["role"], "content": turn["content"]} for turn in value]


def _chat(row: Mapping[str, Any], names: tuple[str, ...], role: str) -> list[dict[str, str]]:
    name, value = _column(row, names)
    if isinstance(value, list):
        return _turns(name, value)
    text = _text(value)
    # Alpaca's format splits a prompt into two columns.
    if name == "instruction" and row.get("input"):
        text += f"\n\n{_text(row['input'])}"
    return [{"role": role, "content": text}]


def _for_own_reward(row: Mapping[str, Any], index: int) -> Row:
    """The reward function gets the answer as `ground_truth`, and every column in `extra_info`."""
    if all(column in row for column in _VERL_COLUMNS):
        return dict(row)
    (prompt_column, _), (answer_column, answer) = _column(row, _PROMPTS), _column(row, _ANSWERS)
    as_text = {prompt_column: _text(row[prompt_column]), answer_column: _text(answer)}
    return {
        "data_source": "own",
        "prompt": _chat(row, _PROMPTS, "user"),
        "reward_model": {"style": "rule", "ground_truth": _text(answer)},
        "extra_info": {**row, **as_text, "index": index},
    }


def _final_number(answer: str) -> str:
    # Without a digit it is a Markdown heading.
    marked = [text for text in _MARKED.findall(answer) if any(map(str.isnumeric, text))]
    text = (marked[-1] if marked else answer).strip()
    number = re.fullmatch(_NUMBER + (_UNIT if marked else ""), text, re.IGNORECASE)
    if number is None:
        raise DataError(
            f"the answer is no plain number, alone or after a final '####': {text[-40:]!r}; "
            "write one as 1250 or -0.5, since other answers need a reward function of your own"
        )
    # verl compares texts, so a spreadsheet's 12.0 would never equal a model's 12.
    return re.sub(r",|\.0+$", "", number[1])


def _for_gsm8k_reward(row: Mapping[str, Any], index: int) -> Row:
    converted = _for_own_reward(row, index)
    if "data_source" in row and "reward_model" in row:
        return converted
    reward = converted["reward_model"]
    reward["ground_truth"] = _final_number(reward["ground_truth"])
    converted["prompt"][-1]["content"] += f" {INSTRUCTION}"
    # verl picks its GSM8K reward function by this name.
    return {**converted, "data_source": "openai/gsm8k"}


def _prompt_and_label(row: Mapping[str, Any], _: int) -> Row:
    converted = {"prompt": _chat(row, _PROMPTS, "user"), "label": _text(_column(row, _ANSWERS)[1])}
    return {**converted, **({"metadata": row["metadata"]} if row.get("metadata") else {})}


def _messages(row: Mapping[str, Any], _: int) -> Row:
    names = {str(name).strip().lower() for name in row}
    if "messages" not in names and names & set(_PROMPTS):
        return {"messages": _chat(row, _PROMPTS, "user") + _chat(row, _ANSWERS, "assistant")}
    name, value = _column(row, ("messages", *_PROMPTS))
    try:
        turns = _turns(name, json.loads(value) if isinstance(value, str) else value)
    except json.JSONDecodeError as error:
        raise DataError(f"'{name}' is not JSON: {error.msg}") from error
    return {"messages": turns}


FORMATS: dict[str, Callable[[Mapping[str, Any], int], Row]] = {
    "gsm8k": _for_gsm8k_reward,
    "own-reward": _for_own_reward,
    "prompt-label": _prompt_and_label,
    "messages": _messages,
}


def convert(rows: Iterable[Located], row_format: str) -> Iterator[Row]:
    for index, (place, row) in enumerate(rows):
        try:
            if not isinstance(row, Mapping):
                raise DataError("the row is not an object with columns")
            yield FORMATS[row_format](row, index)
        except DataError as error:
            raise DataError(f"{place}: {error}") from error
