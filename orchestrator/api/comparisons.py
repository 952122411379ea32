"""Several runs at once."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.api import arguments
from orchestrator.api.arguments import adopting
from orchestrator.api.runs import get
from orchestrator.errors import BadInput
from orchestrator.models.run import RunRecord
from orchestrator.reports import comparison
from orchestrator.reports.comparison import Comparison as Comparison
from orchestrator.reports.settings import differences
from orchestrator.reports.settings import short_names as short_names


@adopting
def compare(names: Sequence[str], *, output: Path | str | None = None) -> Comparison:
    """Their settings that differ, and each one's best results. `output` gets them as a page."""
    if not names:
        raise BadInput("there is no run to compare", "name some; `clusterctl runs` lists them")
    if output is not None:
        arguments.require_writable(Path(output))
    runs = [get(name) for name in dict.fromkeys(names)]
    found = comparison.compare([run.record() for run in runs], [run.steps() for run in runs])
    if output is not None:
        arguments.write_page(Path(output), comparison.comparison_page(found))
    return found


def own_settings(records: Sequence[RunRecord]) -> dict[str, dict[str, str | None]]:
    """By run: what tells it from the others of its recipe and fleet."""
    groups: dict[tuple[str, str | None], list[RunRecord]] = {}
    for record in records:
        groups.setdefault((record.spec.recipe, record.spec.fleet), []).append(record)
    return {
        record.name: own
        for group in groups.values()
        for record, own in zip(group, differences(group), strict=True)
    }
