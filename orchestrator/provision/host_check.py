"""Runs the host checks, and refuses hosts that fail them."""

import logging
import re
from collections.abc import Mapping, Sequence

from orchestrator.clients.ssh.connection import Connections
from orchestrator.clients.ssh.remote_call import Remote
from orchestrator.errors import Failed, Problem
from orchestrator.hosts import checks
from orchestrator.hosts.checks import Finding, Findings, reachability
from orchestrator.models.cluster import Host
from orchestrator.node.host import runtime
from orchestrator.store import shown_warnings
from orchestrator.util import parallel
from orchestrator.util.text import few

log = logging.getLogger(__name__)


class UnfitHosts(Failed):
    pass


def examine(connections: Connections, hosts: Sequence[Host], env: Mapping[str, str]) -> Findings:
    paths = reachability.paths_to_try(hosts)
    by_source: dict[str, list[reachability.RailPath]] = {}
    for path in paths:
        by_source.setdefault(path.source.host, []).append(path)

    def ping(own: list[reachability.RailPath]) -> dict[reachability.RailPath, str]:
        routes = [
            (p.source.netdev, str(p.source.address.ip), str(p.target.address.ip), p.source.mtu)
            for p in own
        ]
        got = Remote(connections[own[0].source.host]).call(runtime.ping_rails, routes)
        return dict(zip(own, got, strict=True))

    answered, _ = parallel.try_each(by_source, ping)
    answers = {path: got for each in answered.values() for path, got in each.items()}
    return checks.examine(hosts, env, reachability.judge(hosts, answers))


def errors_in(findings: Findings, with_fabric: bool = True) -> list[tuple[str, Finding]]:
    """Without `with_fabric`, as with --skip-check, only those that keep a job from starting."""

    def blocks(finding: Finding) -> bool:
        # One host by itself sends nothing over the fabric.
        if finding.severity != "error" or (finding.of_fabric and len(findings) == 1):
            return False
        return with_fabric or not finding.can_be_skipped

    return [(name, each) for name, own in findings.items() for each in own if blocks(each)]


def require_usable(findings: Findings, with_fabric: bool, *, repeat: bool = False) -> None:
    """Raises the errors of all hosts together, and shows the rest as warnings.

    Without `repeat`, one that an earlier command has shown is only counted.
    """
    errors = errors_in(findings, with_fabric)
    warned: dict[tuple[str, str], list[str]] = {}
    for name, own in findings.items():
        for finding in own:
            if not finding.unknown and (name, finding) not in errors:
                warned.setdefault((finding.message, finding.fix), []).append(name)
    _warn(warned, repeat=repeat)
    if unknown := {f.check for own in findings.values() for f in own if f.unknown}:
        note = f"note: unknown: {', '.join(sorted(unknown))}; see `clusterctl doctor`"
        if shown_warnings.new_among([note]) or repeat:
            log.info("%s", note)
    if errors:
        problems = [Problem(f"{name}: {found.message}", found.fix) for name, found in errors]
        last = problems.pop()
        hint = "; or ".join([last.hint, *_ways_round(errors, len(findings))])
        raise UnfitHosts.from_problems([*problems, Problem(last.message, hint)])


def _warn(hosts: Mapping[tuple[str, str], list[str]], *, repeat: bool) -> None:
    # 82 GB free is no news after 83.
    lines = {
        " ".join(
            [*names, re.sub(r"(?<=\d)\d(?=\d* GB)", "0", text)]
        ): f"{few(names)}: {text}; {fix}"
        for (text, fix), names in hosts.items()
    }
    new = shown_warnings.new_among(lines) if lines else set()
    shown = [line for key, line in lines.items() if repeat or key in new]
    for line in shown:
        log.warning("%s", line)
    if old := len(lines) - len(shown):
        log.info("note: host warnings as before: %d; `clusterctl doctor` shows them", old)


def _ways_round(errors: list[tuple[str, Finding]], hosts: int) -> list[str]:
    ways = []
    if len({name for name, _ in errors}) < hosts:
        ways.append("leave the host out")
    if all(found.of_fabric for _, found in errors):
        ways.append("use TCP, which is slow, with --env NCCL_IB_DISABLE=1")
    if all(found.can_be_skipped for _, found in errors):
        ways.append("go on regardless with --skip-check")
    return ways
