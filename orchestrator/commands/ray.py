"""`ray up`, `ray status`, `ray shell` and `ray down`."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from orchestrator.clients.jobs.base import Jobs, JoinedNode
from orchestrator.clients.jobs.ray import RayJobs
from orchestrator.errors import BadInput
from orchestrator.models.cluster import Fleet
from orchestrator.models.recipe import Recipe
from orchestrator.planning import placement
from orchestrator.planning.training_task import choose_image, secrets_from_shell
from orchestrator.provision import (
    allocations,
    dstack_runs,
    dstack_server,
    endpoints,
    host_check,
    images,
)
from orchestrator.provision.clusters import cancel_releases, end_runs, ready, take_down
from orchestrator.render.tasks import DASHBOARD_PORT, ray_task_name, render_ray
from orchestrator.store import fleets, generated

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import TaskState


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
    named_secrets: Sequence[str],
    force: bool,
    skip_check: bool,
) -> RayStatus:
    fleet, cluster = placement.place(where.for_recipe(recipe))
    image = choose_image(recipe, cluster, image)
    values = secrets_from_shell(named_secrets)
    generated.refuse_edited(render_ray(cluster, image, recipe.env, list(values)).files, force)
    with allocations.allocate(fleet, cluster, where) as allocation:
        host_check.require_usable(allocation.findings, with_fabric=not skip_check)
    cluster = allocation.cluster
    task = render_ray(cluster, image, recipe.env, list(values))
    with fleets.fleet_lock(fleet.name):
        dstack = dstack_server.connect(fleet.server)
        cancel_releases(fleet)
        pulled = images.provide(dstack, cluster.hosts, task)
        with ready(dstack, fleet, cluster, task, pulled, values, force) as (state, jobs):
            return _status(state, jobs)


def _status(state: "TaskState", jobs: Jobs) -> RayStatus:
    assert isinstance(jobs, RayJobs)
    return RayStatus("running", state.image, jobs.nodes(), jobs.active_jobs(), jobs.wants_token)


def status(fleet: Fleet) -> RayStatus:
    dstack = dstack_server.connect(fleet.server)
    state = dstack_runs.active_training(dstack, fleet.name)
    if state is None or state.name != ray_task_name(fleet.name):
        return RayStatus("down", held_by=state.name if state else None)
    if not state.is_up:
        return RayStatus("stopping" if state.status == "terminating" else "starting", state.image)
    with endpoints.endpoint_for(dstack, fleet, state).opened() as jobs:
        return _status(state, jobs)


@contextlib.contextmanager
def opened(fleet: Fleet) -> Iterator[RayJobs]:
    dstack = dstack_server.connect(fleet.server)
    state = dstack_runs.active_training(dstack, fleet.name)
    if state is None:
        raise BadInput("no Ray cluster is running", "clusterctl ray up")
    with endpoints.endpoint_for(dstack, fleet, state).dashboard(DASHBOARD_PORT) as jobs:
        yield jobs


def down(fleet: Fleet, force: bool) -> None:
    end_runs(fleet, force)
    with fleets.fleet_lock(fleet.name):
        take_down(dstack_server.connect(fleet.server), fleet, force)
