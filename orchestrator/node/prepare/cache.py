"""Puts a job's source code, model and data into the host's cache, each once."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import json
import tempfile
from pathlib import Path
from typing import Callable, Iterable, Iterator

from ..container import say
from . import hub, toy
from .formats import Conversion, Row
from .readers import DataError, Located, find_splits, read_rows

_MAX_HELD_OUT = 500


def make_once(folder: Path, fill: Callable[[Path], object]) -> None:
    """The folder appears whole or not at all, also when nodes share the cache."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f".{folder.name}.lock").open("w") as lock:
        with contextlib.suppress(OSError):  # a file system without locks only costs double work
            fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.is_dir():
            return
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            fill(draft)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.is_dir():
                    raise


def read_splits(kind: str, location: str, convert: Conversion) -> dict[str, Iterator[Row]]:
    """`train` and, where the set has one, `test`. The rows are read as they are asked for."""
    splits: dict[str, Iterable[Located]]
    if kind == "path":
        files = find_splits(Path(location))
        splits = {name: itertools.chain(*map(read_rows, own)) for name, own in files.items()}
    elif kind == "generated":
        made = {"train": toy.problems(256, seed=1), "test": toy.problems(32, seed=2)}
        splits = {name: _numbered(name, rows) for name, rows in made.items()}
    else:
        loaded = hub.load_data_set(location)
        # A set for evaluation may have a test split alone.
        first = "train" if "train" in loaded else next(iter(loaded))
        if first != "train":
            say(f"{location} has no train split, so its split {first} is used")
        own = {"train": loaded[first]}
        own.update({"test": loaded["test"]} if "train" in loaded and "test" in loaded else {})
        splits = {name: _numbered(f"{location} {name}", rows) for name, rows in own.items()}
    return {name: _not_empty(convert(rows), location) for name, rows in splits.items()}


def _numbered(name: str, rows: Iterable[object]) -> Iterator[Located]:
    return ((f"{name}, row {number}", row) for number, row in enumerate(rows, 1))


def _not_empty(rows: Iterator[Row], location: str) -> Iterator[Row]:
    first = next(rows, None)
    if first is None:
        raise DataError(f"{location} has no rows")
    yield first
    yield from rows


def held_out(train_rows: int) -> int:
    """How many of the last rows validate a set that has no test split."""
    return min(max(train_rows // 10, 1), _MAX_HELD_OUT)


def write_rows(rows: Iterable[Row], file: Path) -> None:
    """As JSON Lines or parquet, by the file's suffix."""
    if file.suffix == ".jsonl":
        with file.open("w") as text:
            text.writelines(json.dumps(row, default=str) + "\n" for row in rows)
        return
    import pyarrow.parquet

    # `Table.from_pylist` would keep only the columns of the first row.
    listed, columns = list(rows), {}
    for name in dict.fromkeys(name for row in listed for name in row):
        try:
            columns[name] = pyarrow.array([row.get(name) for row in listed])
        except (pyarrow.ArrowException, OverflowError) as error:
            raise DataError(f"'{name}' must hold one type of value in all rows: {error}") from error
    pyarrow.parquet.write_table(pyarrow.table(columns), file)
