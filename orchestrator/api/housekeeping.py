"""What the runs have cost, and removing them."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.api.arguments import adopting
from orchestrator.commands import remove
from orchestrator.commands import usage as usage_command
from orchestrator.store.fleets import all_fleets, require_fleet
from orchestrator.store.runs import RunStore, find_run


@dataclass(frozen=True)
class Removed:
    removed: list[str]
    bytes: int


@adopting
def usage(fleet: str | None = None) -> usage_command.Usage:
    """With no name, of all fleets."""
    fleets = all_fleets() if fleet is None else [require_fleet(fleet)]
    return usage_command.usage(fleets, only_these=fleet is not None)


def _runs(names: Sequence[str]) -> list[RunStore]:
    return [find_run(name) for name in dict.fromkeys(names)]


@adopting
def footprints(names: Sequence[str], *, force: bool = False) -> list[remove.Footprint]:
    return remove.measure(_runs(names), force=force)


@adopting
def rm(names: Sequence[str], *, force: bool = False) -> Removed:
    """Removes these runs' checkpoints, outputs and records, and does not ask."""
    runs = _runs(names)
    return Removed([run.name for run in runs], remove.remove(runs, force=force))
