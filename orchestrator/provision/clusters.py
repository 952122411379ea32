"""The task that a job runs in: starting or reusing it."""

import contextlib
import logging
import secrets
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from orchestrator.clients.jobs.base import Jobs, JoinedNode
from orchestrator.clients.jobs.ray import RayJobs
from orchestrator.diagnosis.causes import diagnose_text
from orchestrator.errors import Failed, Unreachable
from orchestrator.hosts.network import public_addresses
from orchestrator.models.cluster import ClusterSpec, Fleet
from orchestrator.models.slot import Slot
from orchestrator.provision import containers, dstack_runs, endpoints, takeover
from orchestrator.provision.images import ReadyImage
from orchestrator.render.tasks import RAY_TOKEN, Task
from orchestrator.store import generated
from orchestrator.store.runs import RunStore
from orchestrator.util.durations import format_duration
from orchestrator.util.polling import Wait
from orchestrator.util.text import last_lines

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack, TaskState

log = logging.getLogger(__name__)
_JOIN_SECONDS = 300


@contextlib.contextmanager
def ready(
    dstack: "Dstack",
    fleet: Fleet,
    cluster: ClusterSpec,
    task: Task,
    image: ReadyImage,
    values: Mapping[str, str],
    force: bool,
    owner: RunStore | None = None,
) -> Iterator[tuple["TaskState", Jobs]]:
    """A cluster that fits, with all its nodes and GPUs joined, and the way to its dashboard.

    `owner` is the run that has to release a cluster that is started here.
    """
    generated.write_generated(task.files, force)
    with contextlib.ExitStack() as way_in:

        def attempt() -> tuple["TaskState", Jobs]:
            way_in.close()
            _start_or_reuse(dstack, fleet, cluster, task, image, values, owner)
            state = _wait_until_up(dstack, fleet, task.name)
            jobs = way_in.enter_context(endpoints.endpoint_for(dstack, fleet, state).opened())
            _wait_for_nodes(dstack, fleet, cluster, task.name, jobs)
            return state, jobs

        state, jobs = dstack_runs.with_restarts(dstack, task.name, cluster, attempt)
        if isinstance(jobs, RayJobs):
            _warn_if_open(cluster, jobs)
        yield state, jobs


def _start_or_reuse(
    dstack: "Dstack",
    fleet: Fleet,
    cluster: ClusterSpec,
    task: Task,
    image: ReadyImage,
    values: Mapping[str, str],
    owner: RunStore | None,
) -> None:
    state = dstack_runs.active_training(dstack, cluster.slot)
    if state and (gone := containers.lost(state, fleet.hosts)):
        log.info("the last cluster's container is gone from %s, so it is replaced", ", ".join(gone))
        takeover.require_no_job(dstack, fleet, state)
        dstack_runs.stop(dstack, [state.name], abort=True)
    elif (
        state
        and dstack_runs.fits(state, task, image)
        and has_secrets(dstack, cluster.slot, state, values)
    ):
        log.info("reusing the cluster %s", task.name)
        return
    elif state:
        log.info("the running cluster has other settings, so it is replaced")
        takeover.require_no_job(dstack, fleet, state)
        dstack_runs.stop(dstack, [state.name])
    # That of an interrupted check would hold the hosts until its lease ran out.
    dstack_runs.stop(dstack, [cluster.slot.check_task])
    if owner:
        with owner.editing() as record:
            record.claim_cluster()
    dstack_runs.start(dstack, task, image, cluster, {**values, RAY_TOKEN: secrets.token_hex()})


def _wait_until_up(dstack: "Dstack", fleet: Fleet, name: str) -> "TaskState":
    for state in dstack_runs.watch(dstack, name, fleet.hosts, Wait(dstack_runs.START_SECONDS)):
        _require_alive(dstack, state, fleet)
        if state.is_up:
            return state
    raise Failed(
        f"dstack has not started {name} in {format_duration(dstack_runs.START_SECONDS)}",
        f"clusterctl dstack event --within-run {name}",
    )


def has_secrets(
    dstack: "Dstack", slot: Slot, state: "TaskState", values: Mapping[str, str]
) -> bool:
    return all(
        name in state.variables and dstack.secret(slot.secret(name)) == value
        for name, value in values.items()
    )


def _require_alive(dstack: "Dstack", state: "TaskState", fleet: Fleet) -> None:
    if state.is_over:
        text = dstack_runs.log_of_failure(dstack, state)
        # On a busy host, `ray start` can give up on a head that is merely slow.
        was_slow = any(each.category == "ray-start-timeout" for each in diagnose_text(text))
        raise (dstack_runs.BadContainers if was_slow else Failed)(
            dstack_runs.explain_end(dstack, state, fleet.hosts),
            f"clusterctl dstack logs {state.name}",
            log=text,
        )


def _wait_for_nodes(
    dstack: "Dstack", fleet: Fleet, cluster: ClusterSpec, name: str, jobs: Jobs
) -> None:
    wait = Wait(_JOIN_SECONDS)
    nodes: list[JoinedNode] = []
    for state in dstack_runs.watch(dstack, name, fleet.hosts, wait):
        _require_alive(dstack, state, fleet)
        with contextlib.suppress(Unreachable):
            nodes = jobs.nodes()
        gpus = sum(node.gpus for node in nodes)
        joined = f"{len(nodes)} of {cluster.nodes} nodes and {gpus} of {cluster.total_gpus} GPUs"
        wait.report(f"{name} has {joined}")
        if len(nodes) >= cluster.nodes and gpus >= cluster.total_gpus:
            return
    present = {node.address for node in nodes}
    missing = ", ".join(host.name for host in cluster.hosts if host.address not in present)
    raise Failed(
        f"{name} has only {joined}; missing: {missing or 'GPUs'}{last_lines(dstack.log(name), 8)}",
        "let the hosts reach each other on all TCP ports",
        log=dstack.log(name),
    )


def _warn_if_open(cluster: ClusterSpec, jobs: RayJobs) -> None:
    """Only the dashboard is on loopback: Ray's other ports listen on every address."""
    public = [address for host in cluster.hosts for address in public_addresses(host.facts)]
    if public and not jobs.wants_token:
        log.warning(
            "this image's Ray has no token authentication, and listens on the public address %s: "
            "whoever reaches port 6379 there can run code as root. Close all ports but SSH to "
            "the outside, or use an image with Ray 2.52 or later.",
            ", ".join(public[:4]),
        )
