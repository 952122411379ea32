"""`ray up`, `ray status`, `ray shell` and `ray down`."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from orchestrator.clients.jobs.base import Jobs, JoinedNode
from orchestrator.clients.jobs.ray import RayJobs
from orchestrator.commands import free_hosts, take_down
from orchestrator.errors import BadInput
from orchestrator.models.cluster import Fleet
from orchestrator.models.recipe import Recipe
from orchestrator.models.run import RunRecord, user_name
from orchestrator.models.slot import Slot
from orchestrator.planning import placement
from orchestrator.planning.training_task import choose_image
from orchestrator.provision import (
    allocations,
    dstack_runs,
    dstack_server,
    endpoints,
    host_check,
    images,
    takeover,
)
from orchestrator.provision.clusters import ready
from orchestrator.render.tasks import DASHBOARD_PORT, render_ray
from orchestrator.runs import queue
from orchestrator.runs.occupancy import Occupancy
from orchestrator.store import fleets, generated, host_states
from orchestrator.store.host_states import Hold

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack, TaskState


@dataclass(frozen=True)
class RayStatus:
    state: str
    image: str | None = None
    nodes: Sequence[JoinedNode] = ()
    jobs: Sequence[str] = ()
    token_auth: bool | None = None
    # The task of a trainer without Ray, while it holds the GPUs.
    held_by: str | None = None


def up(
    where: placement.Placement,
    recipe: Recipe,
    image: str | None,
    values: Mapping[str, str],
    force: bool,
    skip_check: bool,
) -> RayStatus:
    """`values` are the secrets."""
    with free_hosts.held(where.for_recipe(recipe), "ray up", is_ray=True) as free:
        fleet, cluster = free.fleet, free.cluster
        image = choose_image(recipe, cluster, image)
        generated.refuse_edited(render_ray(cluster, image, recipe.env, list(values)).files, force)
        with allocations.allocate(fleet, cluster, free.where, with_fabric=not skip_check) as found:
            host_check.require_usable(found.findings, with_fabric=not skip_check)
            free.keep_only(cluster := found.cluster)
            dstack = dstack_server.connect(fleet.server)
            takeover.clear_way(dstack, fleet, found, user_name())
        task = render_ray(cluster, image, recipe.env, list(values))
        with fleets.slot_lock(cluster.slot):
            pulled = images.provide(dstack, cluster.hosts, task)
            with ready(dstack, fleet, cluster, task, pulled, values, force) as (state, jobs):
                takeover.relieve(fleet, slot=cluster.slot)
                _hold(free.hold, fleet)
                return _status(state, jobs)


def _hold(of_command: Hold, fleet: Fleet) -> None:
    lasting = {"kind": "ray", "name": f"the Ray cluster of {user_name()}", "process": None}
    with host_states.editing(fleet.name) as states:
        states.holds.append(of_command.model_copy(update=lasting))


def _own_cluster(dstack: "Dstack", fleet: Fleet) -> "TaskState | None":
    """That of this user's `ray up`, or else the first that is nobody else's."""
    view = Occupancy(fleet.name)
    own = free_hosts.own_ray_cluster(view)
    others = {h.slot for h in (*view.idle, *view.holds) if h.owner not in (None, user_name())}
    slots = [each for each in take_down.slots_in_use(dstack, fleet) if each.number not in others]
    slots.sort(key=lambda slot: own is None or slot.number != own.slot)
    return next(filter(None, (dstack_runs.active_training(dstack, each) for each in slots)), None)


def _status(state: "TaskState", jobs: Jobs) -> RayStatus:
    assert isinstance(jobs, RayJobs)
    return RayStatus("running", state.image, jobs.nodes(), jobs.active_jobs(), jobs.wants_token)


def status(fleet: Fleet) -> RayStatus:
    dstack = dstack_server.connect(fleet.server)
    state = _own_cluster(dstack, fleet)
    slot = state and Slot.of_task(fleet.name, state.name)
    if state is None or not slot or state.name != slot.ray_task:
        return RayStatus("down", held_by=state.name if state else None)
    if not state.is_up:
        return RayStatus("stopping" if state.status == "terminating" else "starting", state.image)
    with endpoints.endpoint_for(dstack, fleet, state).opened() as jobs:
        return _status(state, jobs)


@contextlib.contextmanager
def opened(fleet: Fleet) -> Iterator[RayJobs]:
    dstack = dstack_server.connect(fleet.server)
    state = _own_cluster(dstack, fleet)
    if state is None:
        raise BadInput("no Ray cluster is running", "clusterctl ray up")
    with endpoints.endpoint_for(dstack, fleet, state).dashboard(DASHBOARD_PORT) as jobs:
        yield jobs


def down(fleet: Fleet, force: bool) -> None:
    """Stops the clusters that no run is using. With no cluster of `ray up`, `force` ends runs."""
    runs, own = take_down.runs_under_way(fleet), free_hosts.own_ray_cluster(Occupancy(fleet.name))
    ended = [each for each in runs if force and not own and each.spec.owner == user_name()]
    take_down.end_runs(ended)
    dstack = dstack_server.connect(fleet.server)
    slots = set(take_down.slots_in_use(dstack, fleet))
    slots |= {Slot(fleet.name, h.slot) for h in Occupancy(fleet.name).idle if h.slot}
    # Another user's cluster goes only by force, and only if nothing of this user's was meant.
    takes_any = force and not own and not ended
    stopped = False
    for slot in sorted(slots, key=lambda each: each.number):
        if _is_spare(slot, takes_any):
            with fleets.slot_lock(slot):
                if _is_spare(slot, takes_any):
                    stopped |= dstack_runs.active_training(dstack, slot) is not None
                    take_down.clear_slot(dstack, fleet, slot, force=force)
                    dstack_runs.forget_secrets(dstack, slot)
    queue.advance(fleet.name)
    if not (stopped or ended or own):
        _refuse_if_in_use(fleet, runs)


def _is_spare(slot: Slot, takes_any: bool) -> bool:
    view = Occupancy(slot.fleet_name)
    for hold in (each for each in (*view.holds, *view.idle) if each.slot == slot.number):
        record = view.records.get(hold.name) if hold.kind == "run" else None
        is_others = hold.kind == "ray" and hold.owner != user_name() and not takes_any
        if hold.kind == "command" or is_others or (record and _is_at_work(record)):
            return False
    return True


def _is_at_work(record: RunRecord) -> bool:
    return not (record.is_over or record.is_queued)


def _refuse_if_in_use(fleet: Fleet, runs: Sequence[RunRecord]) -> None:
    if at_work := list(filter(_is_at_work, runs)):
        raise take_down.refusal(fleet, at_work)
    if others := [each for each in Occupancy(fleet.name).idle if each.kind == "ray"]:
        raise BadInput(f"only {others[0].name} is up", "ask them, or give --force")
