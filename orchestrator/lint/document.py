"""Finds a fault in a file's text, and fixes it there, so that comments and layout stay."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import yaml

from orchestrator.lint.violation import Insert, Replace, Violation
from orchestrator.util.yaml_files import locate


class _Change(NamedTuple):
    start: int
    end: int
    text: str


class Document:
    def __init__(self, text: str) -> None:
        self._text = text
        root = yaml.compose(text, yaml.SafeLoader)
        assert root is not None
        self._root = root

    def _position(self, violation: Violation) -> int | None:
        """Of `near` in the file. None where YAML's escapes or folding hide it."""
        found = locate(self._root, violation.place)
        pattern = re.compile(re.escape(violation.near))
        in_file = list(pattern.finditer(self._text, found.start, found.node.end_mark.index))
        if not (violation.near and in_file):
            return None
        if violation.offset is None:
            return in_file[-1].start()
        in_value = [match.start() for match in pattern.finditer(str(found.node.value))]
        if len(in_value) != len(in_file) or violation.offset not in in_value:
            return None
        return in_file[in_value.index(violation.offset)].start()

    def line_of(self, violation: Violation) -> int:
        position = self._position(violation)
        if position is None:
            return locate(self._root, violation.place).line
        return self._text.count("\n", 0, position) + 1

    def can_fix(self, violation: Violation) -> bool:
        return self._change(violation) is not None

    def _change(self, violation: Violation) -> _Change | None:
        edit, found, text = violation.edit, locate(self._root, violation.place), self._text
        is_shared = text.startswith("&", found.node.start_mark.index)
        if edit is None or is_shared or len(found.path) < len(violation.place):
            return None  # by an alias or a merge, other entries rest on the same text
        if isinstance(edit, Replace):
            at, new = self._position(violation), violation.near.replace(edit.old, edit.new, 1)
            return None if at is None else _Change(at, at + len(violation.near), new)
        if getattr(locate(self._root, violation.place[:-1]).node, "flow_style", False):
            return None  # other entries share the line
        start = text.rfind("\n", 0, found.start) + 1
        line = text[start:].partition("\n")[0]
        indent = line[: len(line) - len(line.lstrip())]
        if isinstance(edit, Insert):
            return _Change(start, start, f"{indent}{edit.text}\n")
        if found.node.end_mark.line != found.line - 1:
            return None
        comment = line[found.node.end_mark.column :].strip()
        return _Change(start, start + len(line) + 1, f"{indent}{comment}\n" if comment else "")

    def fixed(self, violations: Sequence[Violation]) -> str:
        text, untouched = self._text, len(self._text) + 1
        for change in sorted(set(filter(None, map(self._change, violations))), reverse=True):
            if change.end <= untouched:
                text = text[: change.start] + change.text + text[change.end :]
                untouched = change.start
        emptied = yaml.safe_load(text).get("env", []) is None
        # dstack refuses an `env:` with nothing under it.
        return re.sub(r"(?m)^( *env:)", r"\1 []", text, count=1) if emptied else text
