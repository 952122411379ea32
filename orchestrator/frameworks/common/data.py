"""Reads a set on this machine as the nodes will, to say beforehand what the trainer gets."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.models.cluster import digest
from orchestrator.models.framework import Request, Source
from orchestrator.node.prepare import answers, cache, columns, formats, readers, turns

_FORMATS_HINT = "see docs/data.md"


@dataclass(frozen=True)
class Contents:
    # By split.
    rows: dict[str, int]
    first_row: dict[str, Any]
    unused_columns: list[str]
    # The values by which verl picks a reward function.
    data_sources: list[str]


def columns_json(request: Request) -> str:
    given = request.recipe.columns
    return json.dumps(given.model_dump(exclude_none=True) if given else {})


def contents(request: Request, data: Source, row_format: str) -> Contents | None:
    """None for a set that is not on this machine."""
    if data.local_path is None:
        return None
    return _read(data, row_format, columns_json(request), data is not request.data)


# Several checks ask, and so does each run of a sweep. A source's version follows its content.
@functools.lru_cache(maxsize=4)
def _read(data: Source, row_format: str, given: str, is_for_eval: bool) -> Contents:
    conversion = formats.Conversion(row_format, json.loads(given), is_for_eval)
    rows: dict[str, int] = {}
    first_row: dict[str, Any] = {}
    sources: dict[str, None] = {}
    try:
        for split, own in cache.read_splits("path", str(data.local_path), conversion).items():
            for row in own:
                rows[split] = rows.get(split, 0) + 1
                first_row = first_row or json.loads(json.dumps(row, default=str))
                if "data_source" in row:
                    sources[str(row["data_source"])] = None
    except (readers.DataError, OSError) as error:
        raise BadInput(str(error), _FORMATS_HINT) from error
    return Contents(rows, first_row, conversion.unused_columns, list(sources))


def folder_of(request: Request, data: Source, *variant: object) -> str:
    """A change to the conversion gives another folder too."""
    modules = (readers, columns, turns, answers, formats)
    conversion = [Path(str(module.__file__)).read_text() for module in modules]
    names = [data.kind, data.version, variant, conversion, columns_json(request)]
    return f"{request.cache_dir}/data/{digest(names)}"
