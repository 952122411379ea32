"""Finds the columns of a row by their usual names, or by the names and templates that are given."""

from __future__ import annotations

import json
import re
import string
from typing import Any, Iterable, Mapping, Sequence

from .readers import DataError

# These hold a whole reply, where the names before them often hold a bare result.
REPLY_NAMES = ("completion", "response", "output")
# Of several, the first is taken. A dot leads into a nested object.
USUAL_NAMES = {
    "prompt": ("question", "prompt", "problem", "instruction", "input"),
    "answer": (
        *("answer", "label", "ground_truth", *REPLY_NAMES),
        *("solution", "reward_model.ground_truth"),
    ),
    "system": ("system", "system_prompt"),
}
_FIELD = re.compile(r"\{\{|\}\}|\\n|\{(?P<name>[^{}:]+)(?::(?P<first_label>[^{}]*))?\}")
_LITERALS = {"{{": "{", "}}": "}", "\\n": "\n"}


def is_empty(value: object) -> bool:
    # Only NaN differs from itself. pandas writes it for an empty cell.
    return value is None or value != value or value in ([], {}) or not str(value).strip()


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def names_in(template: str) -> list[str]:
    """A text with no field is a column's name."""
    return [found["name"] for found in _FIELD.finditer(template) if found["name"]] or [template]


class Cells:
    """One row. It remembers which columns were read."""

    def __init__(self, row: Mapping[str, Any], given: Mapping[str, str] | None) -> None:
        self.row, self.given = row, given or {}
        # Hosts that converted the rows of such a run before must agree with one that does so now.
        self.is_of_release_1 = given is None
        self.used: set[str] = set()
        # Those that are a part as they stand, and not through a template or a key inside them.
        self.used_whole: set[str] = set()
        self._by_name = {str(name).strip().lower(): name for name in row}

    def _find(self, name: str) -> tuple[str, Any] | None:
        """The column that holds it, and its value."""
        if (column := self._by_name.get(name.strip().lower())) is not None:
            return column, self.row[column]
        outer, _, inner = name.rpartition(".")
        found = self._find(outer) if outer else None
        if found and isinstance(found[1], Mapping) and inner in found[1]:
            return found[0], found[1][inner]
        return None

    def first_of(self, names: Iterable[str]) -> str | None:
        return next((name for name in names if self._find(name)), None)

    def has(self, part: str) -> bool:
        return part in self.given or self.first_of(USUAL_NAMES[part]) is not None

    def peek(self, name: str) -> Any:
        found = self._find(name)
        return found and found[1]

    def take(self, name: str) -> Any:
        found = self._find(name)
        if found is None:
            raise DataError(f"there is no column '{name}'; the columns are {self._listed}")
        self.used.add(found[0])
        return found[1]

    def part(self, part: str, preferred: Sequence[str] = ()) -> tuple[str, Any]:
        """The prompt, answer or system prompt: its column's name or its template, and its value."""
        usual = USUAL_NAMES[part]
        name = self.given.get(part) or self.first_of([*preferred, *usual])
        if name is None:
            raise DataError(
                f"there is no column '{usual[0]}' (or {', '.join(usual[1:])}); the columns are "
                f"{self._listed}. Name one with --columns {part}=NAME"
            )
        is_column = self._find(name) or names_in(name) == [name]
        value = self.take(name) if is_column else _FIELD.sub(self._field, name).strip()
        if column := self._by_name.get(name.strip().lower()):
            self.used_whole.add(column)
        if is_empty(value) and part != "system":
            raise DataError(f"'{name}' is empty")
        return name, value

    def _field(self, found: re.Match[str]) -> str:
        if not found["name"]:
            return _LITERALS[found[0]]
        value = self.take(found["name"])
        if is_empty(value):
            return ""
        if found["first_label"] is None:
            return as_text(value)
        return _labelled(found["name"], value, found["first_label"])

    @property
    def _listed(self) -> str:
        return ", ".join(map(str, self.row))


def _labelled(name: str, choices: object, first_label: str) -> str:
    if not isinstance(choices, list):
        raise DataError(
            f"'{name}' is no list, so write {{{name}}} and not {{{name}:{first_label}}}"
        )
    labels: Sequence[object]
    if first_label in ("0", "1"):
        labels = range(int(first_label), int(first_label) + len(choices))
    elif first_label == "A" and len(choices) <= len(string.ascii_uppercase):
        labels = string.ascii_uppercase
    else:
        raise DataError(
            f"label the {len(choices)} entries of '{name}' from 0 or 1, or up to 26 from A"
        )
    return "\n".join(f"{labels[n]}. {as_text(choice)}" for n, choice in enumerate(choices))
