"""`doctor`."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.clients.ssh.connection import Connections
from orchestrator.errors import ClusterctlError
from orchestrator.hosts import checks
from orchestrator.hosts.checks import Findings
from orchestrator.hosts.inventory import Inventory
from orchestrator.models.cluster import DEFAULT_CACHE_DIR, DEFAULT_CHECKPOINT_DIR, Fleet, Host
from orchestrator.provision import inspection
from orchestrator.provision.host_check import examine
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
    logins = inspection.resolve_logins(inventory.hosts)
    with inspection.connected_where_possible(logins) as (connections, failures):
        hosts, unread = inspection.survey(
            connections, DEFAULT_CACHE_DIR, DEFAULT_CHECKPOINT_DIR, ask_niccli=True
        )
        found = _examination(connections, hosts, {}, failures | unread)
    try:
        inspection.assign_addresses(hosts, inventory, {})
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
    return Examination(hosts, examine(connections, hosts, env), env, failures)
