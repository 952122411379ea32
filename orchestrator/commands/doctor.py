"""`doctor`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.clients.ssh.connection import Connections
from orchestrator.commands.fleet import require_hosts
from orchestrator.errors import ClusterctlError
from orchestrator.hosts import checks
from orchestrator.hosts.checks import Findings
from orchestrator.hosts.inventory import Inventory
from orchestrator.models.cluster import (
    DEFAULT_CACHE_DIR,
    DEFAULT_CHECKPOINT_DIR,
    Fleet,
    Host,
    SshAddress,
)
from orchestrator.provision import inspection
from orchestrator.provision.host_check import examine
from orchestrator.runs import queue
from orchestrator.store import host_states
from orchestrator.store.fleets import all_fleets
from orchestrator.util import parallel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Examination:
    hosts: list[Host]
    findings: Findings
    env: Mapping[str, str] = field(default_factory=dict)
    unreachable: parallel.Failures = field(default_factory=dict)


def of_sysroot(folder: Path) -> Examination:
    hosts = [inspection.read_sysroot(folder)]
    return Examination(hosts, checks.examine(hosts, {}))


def of_new_hosts(inventory: Inventory) -> Examination:
    require_hosts(inventory)
    logins = inspection.resolve_logins(inventory.hosts)
    with inspection.connected_where_possible(logins) as (connections, failures):
        hosts, unread = inspection.survey(
            connections, DEFAULT_CACHE_DIR, DEFAULT_CHECKPOINT_DIR, ask_niccli=True
        )
        found = _examination(connections, hosts, {}, failures | unread)
    try:
        inspection.assign_addresses(hosts, inventory, logins, {})
    except ClusterctlError as error:
        log.warning("%s; %s", error, error.hint)
    return found


def of_fleet(fleet: Fleet) -> Examination:
    logins = inspection.logins_of(fleet.hosts)
    with inspection.connected_where_possible(logins) as (connections, failures):
        hosts, unread = inspection.survey(
            connections, fleet.cache_dir, fleet.checkpoint_dir, fleet.hosts, ask_niccli=True
        )
        return _examination(connections, hosts, fleet.env, failures | unread)


def _examination(
    connections: Connections,
    hosts: list[Host],
    env: Mapping[str, str],
    failures: parallel.Failures,
) -> Examination:
    if not hosts:
        parallel.raise_together(failures)
    findings = examine(connections, hosts, env)
    errors = {name for name, own in findings.items() for each in own if each.severity == "error"}
    _return_to_service([host for host in hosts if host.name not in errors])
    return Examination(hosts, findings, env, failures)


def _ways_to(host: Host) -> list[SshAddress]:
    """Another port of the same address may lead to another host."""
    if host.login is None:
        return []
    port = 22 if host.is_behind_gateway else host.login.port
    return [host.login.ssh_address, *(SshAddress(str(n), port) for n in (host.address, host.name))]


def _return_to_service(passed: Sequence[Host]) -> None:
    reached = {login.ssh_address for login in inspection.logins_of(passed).values()}
    for fleet in all_fleets():
        sound = {host.name for host in fleet.hosts if not reached.isdisjoint(_ways_to(host))}
        if back := sorted(host_states.load(fleet.name).faults.keys() & sound):
            host_states.record_faults(fleet.name, {}, sound=back)
            log.info("back in service: %s", ", ".join(back))
            queue.advance(fleet.name)
