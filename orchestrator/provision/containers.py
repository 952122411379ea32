"""What Docker on the hosts says of dstack's containers, which can differ from what dstack says."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestrator.clients.ssh.connection import Connections
from orchestrator.errors import Failed
from orchestrator.models.cluster import Host
from orchestrator.models.slot import is_own_container
from orchestrator.provision import inspection
from orchestrator.util import parallel
from orchestrator.util.polling import Wait
from orchestrator.util.text import few

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack, TaskState

log = logging.getLogger(__name__)
_EXIT_SECONDS, _DOCKER_SECONDS = 180, 20
_LIST = (
    *("docker", "ps", "--filter=label=ai.dstack.shim.is-task=true"),
    '--format={{.Label "ai.dstack.shim.task-id"}} {{.Names}}',
)


class StuckContainers(Failed):
    def __init__(self, by_host: dict[str, str]) -> None:
        listed = ", ".join(f"{name} on {host}" for host, name in by_host.items())
        super().__init__(
            f"a stopped container is still running and holds the GPUs: {listed}",
            "a process in it is probably stuck in the GPU driver: reboot that host, or leave it "
            f"out with --exclude {next(iter(by_host))}",
        )
        self.hosts = list(by_host)


def running(connections: Connections) -> dict[str, dict[str, str]]:
    """For each host whose Docker answers, its containers' names by the id of their job."""
    answers, _ = parallel.try_each(
        connections, lambda each: inspection.as_root(each, *_LIST), _DOCKER_SECONDS
    )
    return {
        host: dict(line.split(" ", 1) for line in listed.splitlines() if " " in line)
        for host, listed in answers.items()
    }


def lost(state: "TaskState", hosts: Sequence[Host]) -> list[str]:
    """The hosts on which dstack takes a job for running, though its container is gone.

    dstack's runner exits five minutes after its job if no server has read the logs.
    """
    logins = inspection.logins_of(hosts)
    jobs = {
        name: job.id
        for job in state.jobs
        for name, login in logins.items()
        if job.status == "running" and job.is_on(login)
    }
    used = {name: login for name, login in logins.items() if name in jobs}
    with inspection.connected_where_possible(used) as (connections, _):
        listed = running(connections)
    return [name for name, found in listed.items() if jobs[name] not in found]


def wait_for_exit(dstack: "Dstack", fleet_name: str, hosts: Sequence[Host]) -> None:
    """dstack frees a host after nine seconds, and a new container there would get no GPUs."""
    with inspection.connected_where_possible(inspection.logins_of(hosts)) as (connections, _):
        for wait in Wait(_EXIT_SECONDS, interval=1):
            active = {job.id for task in dstack.active_tasks(fleet_name) for job in task.jobs}
            left = {
                host: name
                for host, found in running(connections).items()
                for job_id, name in found.items()
                if is_own_container(fleet_name, name) and job_id not in active
            }
            if not left:
                return
            wait.report(f"waiting for the last container to exit on {few(list(left))}")
    raise StuckContainers(left)


def restart_idle_shims(hosts: Sequence[Host]) -> None:
    """dstack's shim looks for GPUs once, and after a reboot that can be before the driver loads."""
    with inspection.connected(inspection.logins_of(hosts)) as connections:
        idle = {
            name: connections[name] for name, found in running(connections).items() if not found
        }
        if idle:
            log.info("restarting dstack's shim on %s", few(list(idle)))
        parallel.on_each(
            idle, lambda each: inspection.as_root(each, "systemctl", "restart", "dstack-shim")
        )
