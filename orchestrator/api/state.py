"""The little that every command and every Tab needs, without the slow imports of the rest."""

from orchestrator.controller import session
from orchestrator.controller.session import open_early
from orchestrator.models.cluster import Fleet
from orchestrator.runs.queue import adopt_orphans
from orchestrator.store import fleets
from orchestrator.store.controller import load_link
from orchestrator.store.runs import run_names

__all__ = ["adopt_orphans", "all_fleets", "all_run_names", "open_early", "run_names"]


def all_fleets() -> list[Fleet]:
    """A controller's are as last seen."""
    link = load_link()
    return link.fleets if link else fleets.all_fleets()


def all_run_names() -> list[str]:
    """Unlike `run_names`, this asks the controller too."""
    link = load_link()
    return run_names() + (session.call(link, run_names) if link else [])
