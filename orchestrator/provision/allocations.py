"""A fresh look at the hosts that a task is about to get."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

from orchestrator.clients.ssh.connection import Connections
from orchestrator.errors import BadInput
from orchestrator.hosts.checks import Findings
from orchestrator.models.cluster import ClusterSpec, Fleet, Host
from orchestrator.planning import check_history
from orchestrator.planning.placement import Placement, candidates, in_fleet_order
from orchestrator.provision import host_check, inspection, service
from orchestrator.util import parallel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Allocation:
    """The hosts that a task is about to get, as they are now, with a connection to each."""

    cluster: ClusterSpec
    connections: Connections
    findings: Findings


@contextlib.contextmanager
def allocate(
    fleet: Fleet,
    cluster: ClusterSpec,
    placement: Placement,
    *,
    with_fabric: bool = True,
    only_looks: bool = False,
) -> Iterator[Allocation]:
    """Hosts reboot and links drop, so nothing is started on the strength of old facts.

    Where there are more hosts than are needed, the healthy ones are taken. Unless it `only_looks`,
    those that fail go out of service, and those that are taken come back.
    """
    usable = candidates(fleet, placement)
    with inspection.connected_where_possible(inspection.logins_of(usable)) as (
        connections,
        failures,
    ):
        hosts, unread = inspection.survey(
            connections, cluster.cache_dir, cluster.checkpoint_dir, usable
        )
        failures |= unread
        if not only_looks:
            service.note_silent(fleet, failures, has_answer=bool(hosts))
        if len(hosts) < cluster.nodes:
            parallel.raise_together(failures)
        findings = everyones = host_check.examine(
            connections, in_fleet_order(fleet, hosts), cluster.env
        )
        if len(usable) > cluster.nodes:
            hosts = _healthiest(fleet, hosts, cluster.nodes, failures, everyones)
            findings = host_check.examine(connections, in_fleet_order(fleet, hosts), cluster.env)
        hosts = in_fleet_order(fleet, hosts)
        if not only_looks:
            service.note_findings(fleet.name, everyones, list(findings), with_fabric)
        if not host_check.errors_in(findings):
            _require_registered_gpus(hosts[0], cluster)
        used = {host.name: connections[host.name] for host in hosts}
        yield Allocation(replace(cluster, hosts=hosts), used, findings)


def _healthiest(
    fleet: Fleet, hosts: list[Host], count: int, failures: parallel.Failures, findings: Findings
) -> list[Host]:
    faults = {name: str(error) for name, error in failures.items()}
    faults |= {name: found.message for name, found in host_check.errors_in(findings)}
    taken = sorted(hosts, key=lambda host: host.name in faults)[:count]
    blamed = check_history.blamed_hosts(fleet.name) & findings.keys()
    faults = dict.fromkeys(blamed, "a check blamed it") | faults
    for name in sorted(faults.keys() - {host.name for host in taken}):
        log.info("skipping %s: %s", name, faults[name])
    return taken


def _require_registered_gpus(host: Host, cluster: ClusterSpec) -> None:
    gpus = host.gpu_models
    if (gpus[0], len(gpus)) != (cluster.gpu, cluster.gpus_per_node):
        raise BadInput(
            f"the hosts have {len(gpus)} x {gpus[0].name}, and were registered as {cluster}",
            "clusterctl fleet down, and up again",
        )
