"""What a job's data comes to, said before any host is touched."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.frameworks.common import data
from orchestrator.models.framework import Launch, Request
from orchestrator.node.prepare import readers
from orchestrator.node.prepare.cache import held_out
from orchestrator.util.text import few


@dataclass(frozen=True)
class DataPreview:
    # Of the training split, before any is held out or cut off; `notes` counts those.
    rows: int
    first_row: dict[str, Any]
    unused_columns: list[str]


def preview(request: Request, launch: Launch) -> tuple[DataPreview | None, list[str]]:
    """With notes on all that will not be trained on. Only a set on this machine has a preview."""
    if request.recipe.columns and not launch.row_format:
        raise BadInput(
            "`columns` would have no effect, since the trainer reads its data unconverted",
            "leave it out, or give the data with --data",
        )
    if not (launch.row_format and request.data):
        return None, []
    found, cap = data.contents(request, request.data, launch.row_format), request.recipe.max_rows
    if found is None:
        is_capped = cap and request.data.kind != "generated"
        return None, [f"only the first {cap:,} rows are used (max_rows)"] if is_capped else []
    notes = list(_notes(request, launch, found))
    return DataPreview(found.rows["train"], found.first_row, found.unused_columns), notes


def _notes(request: Request, launch: Launch, found: data.Contents) -> Iterator[str]:
    assert request.data and request.data.local_path
    rows, cap = found.rows["train"], request.recipe.max_rows
    validates_on_own_data = launch.row_format in ("gsm8k", "own-reward") and not request.eval_data
    if cap and cap < rows:
        yield f"{rows - cap:,} of the {rows:,} rows are left out, since max_rows is {cap}"
    if validates_on_own_data and "test" not in found.rows:
        yield f"the last {held_out(rows)} of the {rows:,} rows are held out for validation"
    if not validates_on_own_data and "test" in found.rows:
        yield f"the {found.rows['test']:,} rows of the test split are not used"
    if files := readers.unread_files(request.data.local_path):
        yield f"in no train or test split, and so not read: {few(files, 'files')}"
    if found.unused_columns:
        yield (
            f"the model sees nothing of the columns {', '.join(found.unused_columns)}; "
            "--columns can put them into the prompt"
        )
