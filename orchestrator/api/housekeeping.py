"""What the runs have cost, and removing them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from orchestrator.api.arguments import adopting
from orchestrator.commands import remove
from orchestrator.commands import usage as usage_command
from orchestrator.controller import session
from orchestrator.store.controller import load_link
from orchestrator.store.fleets import all_fleets, require_fleet
from orchestrator.store.runs import find_run

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Removed:
    removed: list[str]
    bytes: int


def _usage(fleet: str | None) -> usage_command.Usage:
    fleets = all_fleets() if fleet is None else [require_fleet(fleet)]
    return usage_command.usage(fleets, only_these=fleet is not None)


@adopting
def usage(fleet: str | None = None) -> usage_command.Usage:
    """With no name, of all fleets."""
    return session.call(load_link(), _usage, fleet)


def _on_runs(function: Callable[..., _Result], names: Sequence[str], force: bool) -> _Result:
    return function([find_run(name) for name in names], force=force)


def _where_kept(
    function: Callable[..., _Result], names: Sequence[str], force: bool
) -> list[_Result]:
    """The controller's runs first, since a name that is nowhere is refused there."""
    links = {name: session.link_for(name) for name in names}
    there, here = [n for n in links if links[n]], [n for n in links if not links[n]]
    groups = [each for each in (there, here) if each]
    return [session.call(links[each[0]], _on_runs, function, each, force) for each in groups]


@adopting
def footprints(names: Sequence[str], *, force: bool = False) -> list[remove.Footprint]:
    return [each for found in _where_kept(remove.measure, names, force) for each in found]


@adopting
def rm(names: Sequence[str], *, force: bool = False) -> Removed:
    """Removes these runs' checkpoints, outputs and records, and does not ask."""
    return Removed(list(dict.fromkeys(names)), sum(_where_kept(remove.remove, names, force)))
