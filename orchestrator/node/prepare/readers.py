"""Reads rows from JSON Lines, JSON, CSV or parquet, each with its place in the file."""

from __future__ import annotations

import csv
import itertools
import json
import logging
import re
from pathlib import Path
from typing import IO, Any, Iterator, Tuple

log = logging.getLogger(__name__)

SUFFIXES = (".parquet", ".jsonl", ".csv", ".tsv", ".json")
_SPLITS = ("train", "test")
_METADATA = re.compile(r"(dataset_infos?|dataset_dict|state)\.json")
# Excel's line that names the separator, or a comment. A column may be called "#".
_BEFORE_HEADING = re.compile(r"sep=| *#(?! *[,;\t|])", re.IGNORECASE)
_TOTAL_LABEL = re.compile(r"(?:grand |sub-?)?(?:totals?|sum) ?:?", re.IGNORECASE)
_AMOUNT_OR_EMPTY = re.compile(r"[\d\W]*")
Located = Tuple[str, Any]


class DataError(ValueError):
    pass


def _data_files(folder: Path) -> list[Path]:
    return [
        file
        for file in sorted(folder.rglob("*"))
        if file.suffix.lower() in SUFFIXES
        and not _METADATA.fullmatch(file.name)
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    ]


def _splits_by_folder(files: list[Path]) -> dict[Path, dict[str, list[Path]]]:
    """A split's name starts a file's name, or is its folder's. Of several types, one is read."""
    found: dict[Path, dict[str, list[Path]]] = {}
    for file in sorted(
        files, key=lambda each: (SUFFIXES.index(each.suffix.lower()), "-" in each.name)
    ):
        split, home = file.stem.lower().partition("-")[0], file.parent
        if split not in _SPLITS:
            split, home = home.name.lower(), home.parent
        if split in _SPLITS:
            own = found.setdefault(home, {}).setdefault(split, [])
            if not own or own[0].suffix.lower() == file.suffix.lower():
                own.append(file)
    return {home: splits for home, splits in found.items() if "train" in splits}


def find_splits(path: Path) -> dict[str, list[Path]]:
    """The files of `train` and, where there are any, of `test`."""
    if path.is_file():
        if path.suffix.lower() not in SUFFIXES:
            raise DataError(f"{path} is not a {', '.join(SUFFIXES)} file")
        return {"train": [path]}
    files = _data_files(path)
    sets = _splits_by_folder(files)
    if path in sets or len(sets) == 1:
        splits = sets.get(path) or next(iter(sets.values()))
        return {name: splits[name] for name in _SPLITS if name in splits}
    if sets:
        names = ", ".join(str(folder.relative_to(path)) for folder in sets)
        raise DataError(f"{path} holds several sets, in {names}; name the subfolder that you want")
    if len(files) == 1 and not files[0].stem.lower().startswith("test"):
        return {"train": files}
    raise DataError(f"{path} has no train.jsonl, train.csv or train.parquet; name one of its files")


def unread_files(path: Path) -> list[str]:
    if path.is_file():
        return []
    read = {file for own in find_splits(path).values() for file in own}
    return [str(file.relative_to(path)) for file in _data_files(path) if file not in read]


def read_rows(path: Path) -> Iterator[Located]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        yield from _parquet_rows(path)
        return
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    # Bad bytes are let through here, so that the error can name their line.
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    with path.open(encoding=encoding, errors=errors) as text:
        lines = _checked_lines(path, text)
        if suffix in (".csv", ".tsv"):
            yield from _without_total(_csv_rows(path, lines))
        else:
            yield from _json_rows(path, lines)


def _checked_lines(path: Path, text: IO[str]) -> Iterator[str]:
    for number, line in enumerate(text, 1):
        try:
            line.encode()
        except UnicodeEncodeError:
            raise DataError(
                f"{path}, line {number}: not UTF-8 text; save the file as UTF-8"
            ) from None
        yield line


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row = dict(pairs)
    if len(row) < len(pairs):
        keys = [key for key, _ in pairs]
        raise DataError(f"the key '{max(keys, key=keys.count)}' appears twice")
    return row


def _why_unreadable(error: Exception) -> str:
    if isinstance(error, DataError):
        return str(error)
    if isinstance(error, RecursionError):
        return "it is nested too deep"
    return "a number has too many digits; put it in quotes"


def _json_rows(path: Path, lines: Iterator[str]) -> Iterator[Located]:
    parse = json.JSONDecoder(object_pairs_hook=_without_repeats).decode
    lines = ("\n" if line.lstrip().startswith(("#", "//")) else line for line in lines)
    for number, line in enumerate(lines, 1):
        is_list = line.lstrip().startswith("[")
        if not line.strip():
            continue
        try:
            found = parse(line + "".join(lines) if is_list else line)
        except json.JSONDecodeError as error:
            at = number + (error.lineno - 1 if is_list else 0)
            raise DataError(f"{path}, line {at}: not JSON: {error.msg}") from error
        except (ValueError, RecursionError) as error:
            place = f"{path}, {'from ' * is_list}line {number}"
            raise DataError(f"{place}: {_why_unreadable(error)}") from error
        if is_list:
            yield from ((f"{path}, row {n}", row) for n, row in enumerate(found, 1))
        else:
            yield f"{path}, line {number}", found


def _record(taken: list[str], lines: Iterator[str], delimiter: str) -> list[str]:
    """The cells of the record that starts with `taken`, which gets its further lines."""

    def record_lines() -> Iterator[str]:
        yield from list(taken)
        for line in lines:
            taken.append(line)
            yield line

    def read(own: Iterator[str]) -> list[str]:
        return next(csv.reader(own, delimiter=delimiter, strict=True, skipinitialspace=True))

    try:
        return read(record_lines())
    except csv.Error:  # the reader allows spaces before an opening quote, but none after a closing
        spaces = re.compile(rf'(?<=") +(?={re.escape(delimiter)}|$)')
        return read(spaces.sub("", line) for line in record_lines())


def _csv_records(path: Path, lines: Iterator[str]) -> Iterator[tuple[str, str, list[str]]]:
    """Each record's place, its first line and its cells. The first is the heading."""
    csv.field_size_limit(2**30)
    delimiter, last = "", 0
    for line in lines:
        taken, place = [line], f"{path}, line {last + 1}"
        last += 1
        if not line.strip(",;\t \n") or (not delimiter and _BEFORE_HEADING.match(line)):
            continue
        if not delimiter:
            has_tabs = path.suffix.lower() == ".tsv" and "\t" in line
            delimiter = "\t" if has_tabs else max(",;\t|", key=line.count)
        elif line.lstrip().startswith("#") and delimiter not in line:
            continue  # one cell alone is no row, so this is surely a comment
        try:
            cells = [cell.strip() for cell in _record(taken, lines, delimiter)]
        except csv.Error as error:
            raise DataError(f"{place}: the quotes are not in pairs ({error})") from error
        last += len(taken) - 1
        yield place, line, cells


def _csv_rows(path: Path, lines: Iterator[str]) -> Iterator[Located]:
    records = _csv_records(path, lines)
    place, _, columns = next(records, ("", "", []))
    named = [name.lower() for name in columns if name]
    if len(set(named)) < len(named):
        raise DataError(f"{place}: two columns have the same name")
    has_warned = False
    for place, line, cells in records:
        has_too_many = any(cells[len(columns) :])
        if line.lstrip().startswith("#"):
            if has_too_many or len(cells) < len(columns):
                raise DataError(
                    f"{place} starts with # and has {len(cells)} cells under {len(columns)} column "
                    "names; remove it if it is a comment, or put its text in quotes"
                )
            if not has_warned:
                has_warned = True
                log.warning("%s starts with # and fills every column, so it is a row", place)
        elif has_too_many:
            raise DataError(
                f"{place}: {len(cells)} cells under {len(columns)} column names; the first "
                "line must name the columns, and a text with the separator needs quotes"
            )
        if any(cells):
            pairs = itertools.zip_longest(columns, cells, fillvalue="")
            yield place, {name: cell for name, cell in pairs if name}


def _without_total(rows: Iterator[Located]) -> Iterator[Located]:
    """Only the last row can be one, and only if it has no other text than its label."""
    last = next(rows, None)
    if last is None:
        return
    for row in rows:
        yield last
        last = row
    texts = [cell for cell in last[1].values() if not _AMOUNT_OR_EMPTY.fullmatch(cell)]
    if len(texts) == 1 and _TOTAL_LABEL.fullmatch(texts[0]):
        log.warning("%s is a spreadsheet's total, so it is left out", last[0])
    else:
        yield last


def _parquet_rows(path: Path) -> Iterator[Located]:
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(batch_size=1024)
        rows = (row for batch in batches for row in batch.to_pylist())
        yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
    except pyarrow.ArrowException as error:
        raise DataError(f"{path} is not a whole parquet file: {error}") from error
