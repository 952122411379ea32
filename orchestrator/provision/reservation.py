"""The hosts that a run's launch may choose from, and making its choice the run's own."""

from dataclasses import replace

from orchestrator.errors import Failed
from orchestrator.models.cluster import ClusterSpec
from orchestrator.models.run import RunRecord
from orchestrator.planning import placement
from orchestrator.planning.placement import Placement
from orchestrator.runs import queue
from orchestrator.runs.occupancy import Occupancy, describe
from orchestrator.store.runs import RunStore
from orchestrator.util.text import few

_HINT = "wait for it, or stop it; `clusterctl fleet status` shows who has each host"


class HostsTaken(Failed):
    """By something that the queue knows of."""


def open_to(record: RunRecord) -> Placement:
    """Its own hosts and the free ones. A run that has trained also tries those that failed."""
    where, view = placement.of_run(record), Occupancy(record.spec.fleet)
    closed = view.closed_to(record.spec.owner, record.name).intersection(view.hosts)
    left_out = closed | view.excluded_by(record).intersection(view.hosts)
    if not record.has_started:
        left_out |= view.faults.keys() - set(record.held_hosts)
    if len(view.hosts) - len(left_out) < record.spec.nodes:
        holders = {describe(hold) for host in closed if (hold := view.holder_of(host))}
        raise HostsTaken(f"too few hosts are free, because of {few(sorted(holders))}", _HINT)
    return replace(where, exclude=sorted(left_out))


def take(run: RunStore, cluster: ClusterSpec) -> None:
    if taken := queue.claim(run, [host.name for host in cluster.hosts]):
        raise HostsTaken(f"{few(taken)} has just gone to another run", _HINT)
