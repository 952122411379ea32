"""Results go to stdout, and progress and errors to stderr."""

import json
import logging
import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TextIO

from orchestrator.errors import Problem

_COLOURS = {"red": 31, "green": 32, "yellow": 33}


def paint(text: str, colour: str, stream: TextIO | None = None) -> str:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    if plain or not (stream or sys.stdout).isatty():
        return text
    return f"\x1b[1;{_COLOURS[colour]}m{text}\x1b[0m"


class ProgressHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        prefix = paint("warning: ", "yellow", sys.stderr) if is_warning else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def print_problems(problems: Sequence[Problem]) -> None:
    for index, problem in enumerate(problems):
        print(paint("error: ", "red", sys.stderr) + problem.message, file=sys.stderr)
        same_fix_follows = index + 1 < len(problems) and problems[index + 1].hint == problem.hint
        if problem.hint and not same_fix_follows:
            print(f"  fix: {problem.hint}", file=sys.stderr)


def _finite(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _finite(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(result: Mapping[str, object]) -> None:
    print(json.dumps(_finite(result), indent=2, allow_nan=False), flush=True)


def print_json_with_text(result: Mapping[str, object], pieces: Iterable[str]) -> None:
    """Adds the key `text`, which may be too long to hold in memory."""
    start, _, end = json.dumps({**result, "text": ""}, indent=2).rpartition('""')
    sys.stdout.write(f'{start}"')
    sys.stdout.writelines(json.dumps(piece)[1:-1] for piece in pieces)
    print(f'"{end}', flush=True)


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[object]], right: bool = False
) -> None:
    """Never wraps or cuts a cell, so the table reads the same in a pipe."""
    cells = [["-" if cell is None else str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pad = str.rjust if right else str.ljust
    for row in cells:
        print("  ".join(map(pad, row, widths)).rstrip())
