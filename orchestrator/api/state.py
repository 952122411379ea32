"""The little that every command and every Tab needs, without the slow imports of the rest."""

from orchestrator.runs.queue import adopt_orphans
from orchestrator.store.fleets import all_fleets
from orchestrator.store.runs import run_names

__all__ = ["adopt_orphans", "all_fleets", "run_names"]
