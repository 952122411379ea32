"""The way to a cluster's jobs: Ray's dashboard, or the first node's container."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from orchestrator.clients.jobs.base import Jobs
from orchestrator.clients.jobs.ray import RayJobs
from orchestrator.clients.jobs.spmd import NodeJobs
from orchestrator.clients.local_ray import LocalFiles
from orchestrator.clients.processes import free_port, is_alive
from orchestrator.clients.ssh import tunnel
from orchestrator.clients.ssh.container import HeadContainer
from orchestrator.errors import BadInput, Unreachable
from orchestrator.models.cluster import Fleet, Login
from orchestrator.models.run import RunRecord
from orchestrator.models.slot import Slot
from orchestrator.provision import dstack_runs, dstack_server, inspection
from orchestrator.render.tasks import DASHBOARD_PORT, RAY_TOKEN
from orchestrator.store.fleets import require_fleet
from orchestrator.store.runs import RunStore

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack, TaskState


@dataclass(frozen=True)
class JobEndpoint:
    """All that it takes to reach a cluster's jobs, with no further question to dstack's server."""

    head: Login
    # The private key that the containers accept.
    key: str = field(repr=False)
    # None where the task runs a command on each node, with no Ray.
    token: str | None = field(repr=False)

    @contextlib.contextmanager
    def dashboard(self, preferred_port: int = 0) -> Iterator[RayJobs]:
        if self.token is None:
            raise BadInput("the running job uses no Ray", "clusterctl ray up, once it has ended")
        with self.entered(preferred_port) as (jobs, _):
            assert isinstance(jobs, RayJobs)
            yield jobs

    @contextlib.contextmanager
    def opened(self) -> Iterator[Jobs]:
        with self.entered() as (jobs, _):
            yield jobs

    @contextlib.contextmanager
    def entered(self, preferred_port: int = 0) -> Iterator[tuple[Jobs, HeadContainer]]:
        with (
            inspection.connected({"the first node": self.head}) as hosts,
            contextlib.closing(HeadContainer(hosts["the first node"], self.key)) as container,
        ):
            if self.token is None:
                yield NodeJobs(container), container
                return
            # dstack's containers share their host's network, so its loopback is theirs.
            port = free_port(preferred_port)
            with tunnel.forward_port(hosts["the first node"], DASHBOARD_PORT, port):
                yield RayJobs(port, self.token, container), container


def endpoint_for(dstack: "Dstack", fleet: Fleet, state: "TaskState") -> JobEndpoint:
    head = dstack_runs.host_of_job(fleet.hosts, state.jobs[0])
    if head is None or head.login is None or state.jobs[0].status != "running":
        raise Unreachable(
            f"the head of {state.name} is {state.jobs[0].status}", "clusterctl ray up"
        )
    slot = Slot.of_task(fleet.name, state.name)
    if slot is None or state.name != slot.ray_task:
        return JobEndpoint(head.login, dstack.user_key, None)
    token = dstack.secret(slot.secret(RAY_TOKEN)) or ""
    return JobEndpoint(head.login, dstack.user_key, token)


def task_of_run(record: RunRecord) -> tuple["Dstack", Fleet, "TaskState"]:
    fleet = require_fleet(record.spec.fleet)
    dstack = dstack_server.connect(fleet.server)
    state = dstack_runs.active_training(dstack, record.slot)
    if state is None or state.id != record.cluster.id:
        raise Unreachable(f"the cluster of {record.name} has ended", "clusterctl logs")
    return dstack, fleet, state


def endpoint_for_run(record: RunRecord) -> JobEndpoint:
    return endpoint_for(*task_of_run(record))


def local_jobs(record: RunRecord) -> RayJobs:
    run, port, daemon = (
        RunStore(record.name),
        record.cluster.dashboard_port,
        record.cluster.ray_daemon,
    )
    with contextlib.suppress(FileNotFoundError):
        if port and daemon and is_alive(daemon):
            return RayJobs(port, run.token_file.read_text(), LocalFiles(daemon.pid))
    raise Unreachable(f"the Ray node of {record.name} has ended", f"see {run.ray_log_file}")


def jobs_of_run(record: RunRecord) -> contextlib.AbstractContextManager[Jobs]:
    if record.spec.is_local:
        return contextlib.nullcontext(local_jobs(record))
    return endpoint_for_run(record).opened()


def open_for_run(
    record: RunRecord, preferred_port: int = 0
) -> contextlib.AbstractContextManager[RayJobs]:
    if record.spec.is_local:
        return contextlib.nullcontext(local_jobs(record))
    return endpoint_for_run(record).dashboard(preferred_port)
