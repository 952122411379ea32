"""The hosts that no run has, for a command that starts a task of its own."""

import contextlib
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

from orchestrator.clients.processes import identify
from orchestrator.errors import BadInput
from orchestrator.models.cluster import ClusterSpec, Fleet
from orchestrator.models.run import user_name
from orchestrator.planning import check_history, placement
from orchestrator.planning.placement import Placement
from orchestrator.provision import upgrade
from orchestrator.runs import queue
from orchestrator.runs.occupancy import Occupancy, describe, is_in_force
from orchestrator.store import host_states
from orchestrator.store.host_states import Hold
from orchestrator.store.runs import queue_lock
from orchestrator.util.text import few

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FreeHosts:
    fleet: Fleet
    cluster: ClusterSpec
    where: Placement
    hold: Hold

    def keep_only(self, cluster: ClusterSpec) -> None:
        self.hold.hosts = [host.name for host in cluster.hosts]
        _store(self.fleet, self.hold, is_kept=True)
        queue.advance(self.fleet.name)


def own_ray_cluster(view: Occupancy) -> Hold | None:
    return next((h for h in view.idle if h.kind == "ray" and h.owner == user_name()), None)


@contextlib.contextmanager
def held(where: Placement, command: str, *, is_ray: bool) -> Iterator[FreeHosts]:
    """Meanwhile runs wait for them. A check takes failed hosts too, since it looks for faults."""
    fleet, _ = placement.place(where)
    upgrade.take_up_old_runs(fleet.name)
    with queue_lock():
        view = Occupancy(fleet.name)
        own = own_ray_cluster(view) if is_ray else None
        if own and any(each.slot == own.slot for each in view.holds if each.kind == "run"):
            own = None  # a run is about to take it over
        hosts = _open_hosts(view, fleet, where, own, takes_failed=not is_ray)
        slot = own.slot if own and own.slot else view.slot_for(hosts)
        hold = Hold(
            kind="command",
            name=f"`{command}` of {user_name()}",
            hosts=hosts,
            owner=user_name(),
            slot=slot,
            process=identify(os.getpid()),
        )
        _store(fleet, hold, is_kept=True)
    try:
        left_out = sorted(set(view.hosts) - set(hosts))
        where = replace(where, exclude=left_out, prefer=_preferred(view, own), slot=slot)
        yield FreeHosts(*placement.place(where), where, hold)
    finally:
        _store(fleet, hold, is_kept=False)
        queue.advance(fleet.name)


def _preferred(view: Occupancy, own: Hold | None) -> list[str]:
    """The user's own cluster, or else hosts on which no containers have to make way."""
    if own:
        return own.hosts
    if not (idle := {host for hold in view.idle for host in hold.hosts}):
        return []
    passed_over = idle | view.faults.keys() | check_history.blamed_hosts(str(view.fleet_name))
    return [host for host in view.hosts if host not in passed_over]


def _open_hosts(
    view: Occupancy, fleet: Fleet, where: Placement, own: Hold | None, takes_failed: bool
) -> list[str]:
    allowed = [host.name for host in placement.candidates(fleet, where)]
    holders = {
        host: hold
        for host in allowed
        if (hold := view.holder_of(host)) and hold.kind != "busy" and hold is not own
    }
    free = [host for host in allowed if host not in holders]
    if len(free) < (where.nodes or 1):
        raise _refusal(fleet, next(iter(holders.values())), len(free))
    in_service = [host for host in free if host in view.in_service]
    if not takes_failed and len(in_service) >= (where.nodes or 1):
        free = in_service
    if where.nodes is None and (left_out := [host for host in allowed if host not in free]):
        why = {describe(holders[h]) if h in holders else "a fault" for h in left_out}
        log.warning("leaving out %s, because of %s", few(left_out), ", ".join(sorted(why)[:3]))
    return free


def _refusal(fleet: Fleet, hold: Hold, free: int) -> BadInput:
    hints = {
        "run": f"wait for it, or clusterctl stop {hold.name}",
        "ray": "clusterctl ray down",
    }
    return BadInput(
        f"{describe(hold)} is under way on {fleet.name}, and {free or 'no'} "
        f"{'hosts are' if free > 1 else 'host is'} free",
        hints.get(hold.kind, "wait for it"),
    )


def _store(fleet: Fleet, hold: Hold, is_kept: bool) -> None:
    with host_states.editing(fleet.name) as states:
        others = [h for h in states.holds if (h.kind, h.slot) != ("command", hold.slot)]
        states.holds = [*filter(is_in_force, others), *([hold] if is_kept else [])]
