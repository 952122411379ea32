"""Keeps users' text plain text on its way through YAML and dstack's `${{ }}` fields."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import yaml


class _IndentingDumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


def to_yaml(heading: str, config: Mapping[str, Any], remarks: Mapping[str, str]) -> str:
    """Each remark becomes a comment above its top-level key."""
    parts = ["".join(f"# {line}\n" for line in heading.splitlines())]
    for key, value in config.items():
        if key in remarks:
            parts.append("\n" + "".join(f"# {line}\n" for line in remarks[key].splitlines()))
        parts.append(yaml.dump({key: value}, Dumper=_IndentingDumper, sort_keys=False, width=1000))
    return "".join(parts)


def shell_lines(command: Sequence[str]) -> str:
    """A command to paste into a shell, with each setting on a line of its own."""
    starts = (" \\\n  " if word.startswith("--") or "=" in word else " " for word in command)
    return "".join(
        start + shlex.quote(word) for start, word in zip(starts, command, strict=True)
    ).strip()


def literal(value: str) -> str:
    """An env value that the dstack server hands to the job unchanged."""
    return value.replace("$", "$$")
