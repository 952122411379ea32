"""Clearing hosts of the tasks that others left there, and never of one that is at work."""

import contextlib
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from orchestrator.errors import BadInput, ClusterctlError, Failed, Unreachable
from orchestrator.models.cluster import Fleet
from orchestrator.models.run import RunRecord
from orchestrator.models.slot import Slot
from orchestrator.provision import containers, dstack_runs, dstack_server, endpoints, ownership
from orchestrator.provision.allocations import Allocation
from orchestrator.runs.occupancy import Occupancy
from orchestrator.store import fleets, host_states
from orchestrator.store.runs import RunStore, all_runs
from orchestrator.util.parallel import within

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack, TaskState


class HostsBusy(ClusterctlError):
    """Something that the queue did not know of has them."""

    def __init__(
        self, message: str, hint: str, what: str, hosts: list[str], slot: Slot | None = None
    ) -> None:
        super().__init__(message, hint)
        self.what, self.hosts, self.slot = what, hosts, slot


class JobIsRunning(HostsBusy, BadInput):
    pass


class OtherTask(HostsBusy, Failed):
    pass


def hosts_of(fleet: Fleet, state: "TaskState") -> list[str]:
    return [host.name for job in state.jobs if (host := dstack_runs.host_of_job(fleet.hosts, job))]


def clear_way(dstack: "Dstack", fleet: Fleet, allocation: Allocation, owner: str) -> None:
    """The hosts and the slot are the caller's. What it might reuse there is left."""
    ownership.require_own(allocation.connections, fleet)
    cluster, wanted = allocation.cluster, set(allocation.connections)
    for state in dstack.active_tasks(fleet.name):
        slot, hosts = Slot.of_task(fleet.name, state.name), hosts_of(fleet, state)
        is_in_way = not wanted.isdisjoint(hosts)
        if slot is None and is_in_way and state.status != "terminating":
            what = f"the dstack run {state.name}"
            hint = f"clusterctl dstack stop {state.name}"
            raise OtherTask(f"{what} has {', '.join(hosts)}", hint, what, hosts)
        if slot is None or (slot != cluster.slot and not is_in_way):
            continue
        users = _runs_of(state)
        if slot == cluster.slot and {each.spec.owner for each in users} <= {owner}:
            continue
        _stop(dstack, fleet, slot, state)


def _stop(dstack: "Dstack", fleet: Fleet, slot: Slot, state: "TaskState") -> None:
    is_sound = state.name == slot.check_task or require_no_job(dstack, fleet, state)
    dstack_runs.stop_in_other_slot(dstack, slot, state, abort=not is_sound)
    relieve(fleet, ids=[state.id], ray_slot=slot if state.name == slot.ray_task else None)


def stop_if_idle(dstack: "Dstack", fleet: Fleet, task_id: str, but: Slot) -> None:
    """Unless its slot has gone to a run, which may reuse it."""
    for state in dstack.active_tasks(fleet.name):
        slot = Slot.of_task(fleet.name, state.name)
        taken = {but.number, *(hold.slot for hold in Occupancy(fleet.name).holds)}
        if state.id == task_id and slot and slot.number not in taken:
            with contextlib.suppress(JobIsRunning):
                _stop(dstack, fleet, slot, state)


def forget_dead_ray_clusters(fleet_name: str) -> None:
    """Nothing watches a cluster of `ray up`, so whoever waits for its hosts does."""
    view, fleet = Occupancy(fleet_name), fleets.require_fleet(fleet_name)
    in_use = {hold.slot for hold in view.holds}
    for hold in view.idle:
        if hold.kind == "ray" and hold.slot and hold.slot not in in_use:
            slot, dstack = Slot(fleet_name, hold.slot), dstack_server.connect(fleet.server)
            with fleets.slot_lock(slot):
                if dstack_runs.active_training(dstack, slot) is None:
                    dstack_runs.forget_secrets(dstack, slot)
                    relieve(fleet, ray_slot=slot)


def _runs_of(state: "TaskState") -> list[RunRecord]:
    return [each for each in all_runs() if each.cluster.id == state.id]


def running_jobs(dstack: "Dstack", fleet: Fleet, state: "TaskState") -> list[str]:
    if not state.is_up:
        return []
    # Jobs end with the head. While it lives, it is asked, whatever became of the others.
    if containers.lost(replace(state, jobs=state.jobs[:1]), fleet.hosts):
        return []
    with endpoints.endpoint_for(dstack, fleet, state).opened() as jobs:
        return within(60, jobs.active_jobs)


def require_no_job(dstack: "Dstack", fleet: Fleet, state: "TaskState") -> bool:
    """False for a cluster that a run has left in a bad way, which may only be stopped."""
    users = _runs_of(state)
    try:
        running = running_jobs(dstack, fleet, state)
    except Unreachable as error:
        if users and not any(each.status.state == "running" for each in users):
            return False
        hint = "clusterctl ray down --force stops it, with any job that it has"
        raise Unreachable(f"cannot tell whether a job is running: {error}", hint) from error
    ended = tuple(a.job_id for each in users for a in each.status.history if a.ended)
    if busy := [name for name in running if not name.startswith(ended)]:
        raise JobIsRunning(
            f"the job {busy[0]} is running on {fleet.name}",
            "wait for it, or stop it; `ray down` and `fleet down` also take --force",
            f"the Ray job {busy[0]}",
            hosts_of(fleet, state),
            Slot.of_task(fleet.name, state.name),
        )
    return not running


def relieve(
    fleet: Fleet,
    *,
    slot: Slot | None = None,
    ids: Collection[str] = (),
    ray_slot: Slot | None = None,
) -> None:
    """These clusters are gone or taken over, so the ended runs that had them release nothing."""
    for each in all_runs():
        is_due = each.is_over and not each.status.released and each.spec.fleet == fleet.name
        if is_due and (each.slot == slot or each.cluster.id in ids):
            with RunStore(each.name).editing() as record:
                record.status.mark_released()
    if gone := slot or ray_slot:
        with host_states.editing(fleet.name) as states:
            states.holds = [h for h in states.holds if h.kind == "command" or h.slot != gone.number]
