"""The LoRA script's data."""

from __future__ import annotations

import json
from typing import Any

from datasets import Dataset


def _decoded(value: object) -> object:
    return json.loads(value) if isinstance(value, str) else value


def _tokenize(line: str, tokenizer: Any) -> dict[str, Any]:
    row = json.loads(line)
    # OpenAI's layout has a call's arguments as JSON text, and chat templates take an object.
    for call in (call for turn in row["messages"] for call in turn.get("tool_calls") or ()):
        function = call.get("function", call)
        function["arguments"] = _decoded(function.get("arguments") or {})
    encoded = tokenizer.apply_chat_template(
        row["messages"], tools=_decoded(row.get("tools")), return_dict=True
    )
    return {"input_ids": encoded["input_ids"]}


def read_rows(file: str, tokenizer: Any) -> Any:
    if file.endswith(".parquet"):  # as in the commands of runs that an earlier release began
        return Dataset.from_parquet(file)
    # As lines, since Arrow would give each tool call the arguments of all the others, as nulls.
    return Dataset.from_text(file).map(
        _tokenize, input_columns="text", remove_columns="text", fn_kwargs={"tokenizer": tokenizer}
    )
