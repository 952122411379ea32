"""A row's prompt or conversation, as the turns that a chat template takes."""

from __future__ import annotations

import json
from typing import Any, Dict, Mapping

from .columns import Cells, as_text, is_empty
from .readers import DataError

Turn = Dict[str, Any]
# Public sets keep half of the question in these. Where it belongs, and whether it gives the answer
# away, only their user knows.
_BEFORE_QUESTION = ("context", "passage", "body", "article", "document", "history", "instruction")
_AFTER_QUESTION = ("input", "choices", "options")
_SHAREGPT_ROLES = {
    **{"human": "user", "user": "user", "gpt": "assistant", "assistant": "assistant"},
    **{"system": "system", "observation": "tool", "tool": "tool"},
}


def _turn(name: str, turn: object) -> Turn:
    if isinstance(turn, Mapping) and "role" not in turn and {"from", "value"} <= turn.keys():
        role = _SHAREGPT_ROLES.get(str(turn["from"]).strip().lower())
        if role is None:
            known = ", ".join(_SHAREGPT_ROLES)
            raise DataError(f"'{name}' has a turn from {turn['from']!r}, which is none of {known}")
        others = {key: each for key, each in turn.items() if key not in ("from", "value")}
        turn = {"role": role, "content": turn["value"], **others}
    if isinstance(turn, Mapping) and turn.get("tool_calls") and turn.get("content") is None:
        turn = {**turn, "content": ""}
    if not isinstance(turn, Mapping) or not all(
        isinstance(turn.get(key), str) for key in ("role", "content")
    ):
        raise DataError(f"'{name}' is not a list of objects with a role and a text as content")
    # Parquet gives each turn the keys of all the others, as nulls.
    return {key: each for key, each in turn.items() if each is not None}


def _turns(cells: Cells, name: str, value: object) -> list[Turn]:
    if not isinstance(value, list):
        raise DataError(f"'{name}' is not a list of objects with a role and a text as content")
    turns = [_turn(name, each) for each in value]
    if cells.is_of_release_1:
        return [{key: turn[key] for key in ("role", "content")} for turn in turns]
    return turns


def _with_system(cells: Cells, turns: list[Turn]) -> list[Turn]:
    if cells.is_of_release_1 or not cells.has("system") or turns[0]["role"] == "system":
        return turns
    used = set(cells.used)
    _, text = cells.part("system")
    is_in_the_prompt = used == cells.used and "system" not in cells.given
    if is_empty(text) or is_in_the_prompt:
        return turns
    return [{"role": "system", "content": as_text(text)}, *turns]


def _refuse_half_a_question(cells: Cells, name: str) -> None:
    used = {each.strip().lower() for each in cells.used}
    left = [
        each
        for each in (*_BEFORE_QUESTION, *_AFTER_QUESTION)
        if each not in used and not is_empty(cells.peek(each))
    ]
    if not left:
        return
    fields = [
        *(each for each in left if each in _BEFORE_QUESTION),
        name,
        *(
            f"{each}:A" if isinstance(cells.peek(each), list) else each
            for each in left
            if each in _AFTER_QUESTION
        ),
    ]
    template = r"\n\n".join(f"{{{each}}}" for each in fields)
    raise DataError(
        f"'{left[0]}' looks like part of the question, which '{name}' would lack. Use it with "
        f"--columns 'prompt={template}', or leave it out with --columns prompt={name}"
    )


def prompt(cells: Cells) -> list[Turn]:
    name, value = cells.part("prompt")
    if isinstance(value, list):
        return _with_system(cells, _turns(cells, name, value))
    text = as_text(value)
    if "prompt" not in cells.given:
        # Alpaca's format splits a prompt into two columns.
        if name == "instruction" and cells.first_of(["input"]):
            second = cells.take("input")
            text += "" if is_empty(second) else f"\n\n{as_text(second)}"
        if not cells.is_of_release_1:
            _refuse_half_a_question(cells, name)
    return _with_system(cells, [{"role": "user", "content": text}])


def conversation_column(cells: Cells, beside_an_answer: bool = False) -> str | None:
    """`beside_an_answer`: the row can also be read as a prompt and an answer."""
    if "prompt" in cells.given:
        name = cells.given["prompt"]
        value = cells.peek(name)
        if not (isinstance(value, list) and value):
            return None
        has_reply = _turn(name, value[-1])["role"] == "assistant"
        return name if has_reply or not beside_an_answer else None
    others = () if beside_an_answer else ("conversations", "conversation")
    return cells.first_of(["messages", *others])


def conversation(cells: Cells, name: str) -> list[Turn]:
    value = cells.take(name)
    try:
        value = json.loads(value) if isinstance(value, str) and value.strip() else value
    except json.JSONDecodeError as error:
        raise DataError(f"'{name}' is not JSON: {error.msg}") from error
    if is_empty(value):
        raise DataError(f"'{name}' is empty")
    return _with_system(cells, _turns(cells, name, value))


def reply(cells: Cells, name: str, value: object) -> list[Turn]:
    if isinstance(value, list):
        return _turns(cells, name, value)
    return [{"role": "assistant", "content": as_text(value)}]
