"""Starting, watching and stopping dstack tasks."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from orchestrator.errors import Failed, Unreachable
from orchestrator.models.cluster import CONFIG_HASH_TAG, ClusterSpec, Host
from orchestrator.models.slot import Slot
from orchestrator.node.container import MESSAGE_PREFIX
from orchestrator.node.startup import MISSING_GPUS_MESSAGE
from orchestrator.provision import containers, gateways, registration
from orchestrator.provision.images import ReadyImage
from orchestrator.render.tasks import Task
from orchestrator.store.fleets import names_lock, require_fleet
from orchestrator.util.polling import Wait
from orchestrator.util.text import last_lines

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack, NodeState, TaskState

log = logging.getLogger(__name__)
_FREE_HOSTS_SECONDS = 45  # dstack frees a host a little after its last job ends
_UNREACHABLE_SECONDS = 120
# Where the pull is left to dstack, it allows 20 minutes for that.
START_SECONDS = 1800
_CONTAINER_LOOK_SECONDS = 10
_RESTARTS = 2
_Result = TypeVar("_Result")


class BadContainers(Failed):
    """A fault that new containers cure."""


class MissingGpus(BadContainers):
    pass


def active(dstack: "Dstack", name: str) -> "TaskState | None":
    state = dstack.task(name)
    return state if state and not state.is_over else None


def active_training(dstack: "Dstack", slot: Slot) -> "TaskState | None":
    states = (active(dstack, name) for name in slot.training_tasks)
    return next(filter(None, states), None)


def fits(state: "TaskState", task: Task, image: ReadyImage) -> bool:
    same = state.tags.get(CONFIG_HASH_TAG) == task.config_hash and state.local_image == image.name
    return same and state.status != "terminating"


def start(
    dstack: "Dstack",
    task: Task,
    image: ReadyImage,
    cluster: ClusterSpec,
    secrets: Mapping[str, str] | None = None,
) -> "TaskState":
    containers.wait_for_exit(dstack, cluster.fleet_name, cluster.hosts)
    with names_lock(cluster.slot):
        if secrets:
            dstack.delete_secrets(cluster.slot.has_secret)
            for name, value in secrets.items():
                dstack.set_secret(cluster.slot.secret(name), value)
        return _apply(dstack, task, image, cluster)


def _apply(dstack: "Dstack", task: Task, image: ReadyImage, cluster: ClusterSpec) -> "TaskState":
    log.info("applying %s", task.path)
    for wait in Wait(_FREE_HOSTS_SECONDS, interval=1):
        if state := dstack.start_task(Path(task.path), image.name):
            return state
        others = [
            other.name
            for other in dstack.active_tasks(cluster.fleet_name)
            if any(host_of_job(cluster.hosts, job) for job in other.jobs)
        ]
        if dstack.instances(cluster.fleet_name) is None:
            raise Failed(f"dstack has no fleet {cluster.fleet_name}", "clusterctl fleet up HOST...")
        wait.report(
            "waiting for free hosts" + (f"; in use by {', '.join(others)}" if others else "")
        )
    found = registration.host_states(dstack, require_fleet(cluster.fleet_name))
    states = ", ".join(f"{name} is {state}" for name, state in found.items())
    hint = f"clusterctl dstack stop {others[0]}" if others else "clusterctl fleet status"
    raise Failed(f"dstack finds no {cluster} free for {task.name}: {states}", hint)


def with_restarts(
    dstack: "Dstack", name: str, cluster: ClusterSpec, attempt: Callable[[], _Result]
) -> _Result:
    """`attempt` starts the task and watches it."""
    restarts = 0
    while True:
        try:
            return _naming_missing_gpus(dstack, name, attempt)
        except BadContainers as error:
            stop(dstack, [name], abort=True)
            if restarts == _RESTARTS:
                raise
            restarts += 1
            log.warning("%s; starting %s again", error, name)
            if isinstance(error, MissingGpus):
                containers.wait_for_exit(dstack, cluster.fleet_name, cluster.hosts)
                containers.restart_idle_shims(cluster.hosts)


def _naming_missing_gpus(dstack: "Dstack", name: str, attempt: Callable[[], _Result]) -> _Result:
    """A task is up for a moment before such a container ends it, and the way in then fails."""
    try:
        return attempt()
    except Unreachable:
        if state := dstack.task(name):
            _require_gpus(dstack, state)
        raise


def _require_gpus(dstack: "Dstack", state: "TaskState") -> None:
    for job in state.jobs:
        said = last_node_message(dstack.log(state.name, job.rank)) if job.failed_by_itself else None
        if said and MISSING_GPUS_MESSAGE in said:
            raise MissingGpus(
                said.removeprefix("error: "),
                "clusterctl doctor; dstack's shim needs Docker to run dstackai/amd-smi there",
            )


def watch(dstack: "Dstack", name: str, hosts: Sequence[Host], wait: Wait) -> Iterator["TaskState"]:
    """Yields the task's state at each poll, and reports its start."""
    reachable_at = looked_at = wait.elapsed
    gone: list[str] = []
    for _ in wait:
        state = dstack.task(name)
        if state is None:
            raise Failed(f"{name} was deleted from dstack", "run the command again")
        _require_gpus(dstack, state)
        # One missed health check is enough for that, as when a shim restarts.
        if any(job.found_no_host for job in state.jobs):
            raise BadContainers(
                f"dstack offered hosts for {name}, and then found none free",
                "clusterctl fleet status",
            )
        if wait.elapsed - looked_at > _CONTAINER_LOOK_SECONDS:
            gone_before, gone, looked_at = gone, containers.lost(state, hosts), wait.elapsed
            # Twice, because dstack hears of a job's proper end a moment after Docker does.
            if confirmed := [host for host in gone if host in gone_before]:
                raise BadContainers(
                    f"the container of {name} is gone from {', '.join(confirmed)}",
                    "see `sudo journalctl -u docker -u dstack-shim` there",
                )
        if not (silent := _unreachable_hosts(dstack, state)):
            reachable_at = wait.elapsed
        elif wait.elapsed - reachable_at > _UNREACHABLE_SECONDS:
            raise Unreachable(f"dstack cannot reach {', '.join(silent)}", "clusterctl doctor")
        if not state.is_up and state.status in ("submitted", "pending", "provisioning", "running"):
            counts = Counter(job.status for job in state.jobs)
            if "done" not in counts and "terminating" not in counts:
                wait.report(
                    f"{name}: " + ", ".join(f"{n} {status}" for status, n in counts.items())
                )
        yield state


def _unreachable_hosts(dstack: "Dstack", state: "TaskState") -> list[str]:
    """The embedded server never gives up on them, so whoever waits has to."""
    instances = dstack.instances(state.fleet_name) if state.fleet_name else None
    if not (instances and any(each.unreachable for each in instances)):
        return []
    hosts = require_fleet(state.fleet_name).hosts
    found = gateways.instances_by_host(instances, hosts)
    used = (host.name for job in state.jobs if (host := host_of_job(hosts, job)))
    return [name for name in used if (each := found[name]) and each.unreachable]


def last_node_message(text: str) -> str | None:
    """What a script in `node/` last said that it was doing."""
    messages = [line for line in text.splitlines() if line.startswith(MESSAGE_PREFIX)]
    return messages[-1].removeprefix(MESSAGE_PREFIX) if messages else None


def host_of_job(hosts: Sequence[Host], job: "NodeState") -> Host | None:
    return next((host for host in hosts if job.is_on(host.login)), None)


def _first_failed(state: "TaskState") -> "NodeState":
    return min(state.jobs, key=lambda job: (job.status != "failed", job.rank))


def log_of_failure(dstack: "Dstack", state: "TaskState") -> str:
    job = _first_failed(state)
    return f"{dstack.log(state.name, job.rank)}\n{job.problem or ''}"


def explain_end(dstack: "Dstack", state: "TaskState", hosts: Sequence[Host]) -> str:
    """Names the node that failed first, with the end of its log."""
    job = _first_failed(state)
    host = host_of_job(hosts, job)
    where = f" on {host.name}" if host else ""
    ending = last_lines(dstack.log(state.name, job.rank), 8)
    return f"{state.name} ended as {state.status}{where} ({job.problem or job.status}){ending}"


def stop(dstack: "Dstack", names: Sequence[str], abort: bool = False) -> None:
    """`abort` does not wait for the jobs to end by themselves."""
    for wait in Wait(600):
        states = [state for name in names if (state := active(dstack, name))]
        if not (names := [state.name for state in states]):
            return
        for state in states:
            # A stop that arrives while dstack is processing the task is overwritten with `running`.
            if state.status != "terminating":
                dstack.stop_task(state.name, abort)
        wait.report(f"stopping {', '.join(names)}")
    raise Failed(
        f"dstack has not stopped {', '.join(names)}", f"clusterctl dstack stop -x {names[0]}"
    )


def stop_in_other_slot(dstack: "Dstack", slot: Slot, state: "TaskState", abort: bool) -> None:
    """That slot's holder may start a task of the same name at any time."""
    with names_lock(slot):
        if (current := active(dstack, state.name)) and current.id == state.id:
            stop(dstack, [state.name], abort)
    forget_secrets(dstack, slot)


def forget_secrets(dstack: "Dstack", slot: Slot) -> None:
    """Unless a cluster is up that has them."""
    with names_lock(slot):
        if not active_training(dstack, slot):
            dstack.delete_secrets(slot.has_secret)
