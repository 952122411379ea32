"""`doctor`, and the same checks where other commands run them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator import parallel
from orchestrator.clients.remote import Remote
from orchestrator.cluster import DEFAULT_CACHE_DIR, DEFAULT_CHECKPOINT_DIR, Fleet, Host
from orchestrator.errors import ClusterctlError, Failed, Problem
from orchestrator.hosts import checks
from orchestrator.hosts.checks import Finding, Findings, reach
from orchestrator.hosts.inventory import Inventory
from orchestrator.node import live
from orchestrator.workflows import inspection

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Examination:
    hosts: list[Host]
    findings: Findings
    env: Mapping[str, str] = field(default_factory=dict)
    unreachable: parallel.Failures = field(default_factory=dict)


def examine(
    connections: inspection.Connections, hosts: Sequence[Host], env: Mapping[str, str]
) -> Findings:
    paths = reach.paths_to_try(hosts)
    by_source: dict[str, list[reach.RailPath]] = {}
    for path in paths:
        by_source.setdefault(path.source.host, []).append(path)

    def ping(own: list[reach.RailPath]) -> dict[reach.RailPath, str]:
        routes = [
            (p.source.netdev, str(p.source.address.ip), str(p.target.address.ip), p.source.mtu)
            for p in own
        ]
        got = Remote(connections[own[0].source.host]).call(live.ping_rails, routes)
        return dict(zip(own, got, strict=True))

    answered, _ = parallel.try_each(by_source, ping)
    answers = {path: got for each in answered.values() for path, got in each.items()}
    return checks.examine(hosts, env, reach.judge(hosts, answers))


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
    connections: inspection.Connections,
    hosts: list[Host],
    env: Mapping[str, str],
    failures: parallel.Failures,
) -> Examination:
    if not hosts:
        parallel.raise_together(failures)
    return Examination(hosts, examine(connections, hosts, env), env, failures)


def errors_in(findings: Findings, with_fabric: bool = True) -> list[tuple[str, Finding]]:
    """Without `with_fabric`, as with --skip-check, only those that keep a job from starting."""

    def blocks(finding: Finding) -> bool:
        # One host by itself sends nothing over the fabric.
        if finding.severity != "error" or (finding.of_fabric and len(findings) == 1):
            return False
        return with_fabric or not finding.can_be_skipped

    return [(name, each) for name, own in findings.items() for each in own if blocks(each)]


def require_usable(findings: Findings, with_fabric: bool) -> None:
    """Raises the errors of all hosts together, and shows the rest as warnings, each once."""
    errors = errors_in(findings, with_fabric)
    warned: dict[tuple[str, str], list[str]] = {}
    for name, own in findings.items():
        for finding in own:
            if not finding.unknown and (name, finding) not in errors:
                warned.setdefault((finding.message, finding.fix), []).append(name)
    for (message, fix), names in warned.items():
        log.warning("%s: %s; %s", inspection.few(names), message, fix)
    if unknown := {f.check for own in findings.values() for f in own if f.unknown}:
        log.info("note: unknown: %s; see `clusterctl doctor`", ", ".join(sorted(unknown)))
    if errors:
        problems = [Problem(f"{name}: {found.message}", found.fix) for name, found in errors]
        last = problems.pop()
        hint = "; or ".join([last.hint, *_ways_round(errors, len(findings))])
        raise Failed.from_problems([*problems, Problem(last.message, hint)])


def _ways_round(errors: list[tuple[str, Finding]], hosts: int) -> list[str]:
    ways = []
    if len({name for name, _ in errors}) < hosts:
        ways.append("leave the host out")
    if all(found.of_fabric for _, found in errors):
        ways.append("use TCP, which is slow, with --env NCCL_IB_DISABLE=1")
    if all(found.can_be_skipped for _, found in errors):
        ways.append("go on regardless with --skip-check")
    return ways
