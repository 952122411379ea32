"""What earlier fabric checks say about hosts today."""

import logging
import statistics
from datetime import datetime, timedelta, timezone

from orchestrator.models.cluster import ClusterSpec
from orchestrator.node.variables import fabric_env
from orchestrator.rccl.threshold import Threshold
from orchestrator.store.checks import CheckRecord, count_checks_after, recent_checks
from orchestrator.util.durations import format_duration

log = logging.getLogger(__name__)
_PASS_LASTS = timedelta(hours=24)
_PASSES_COMPARED = 10


def new_record(cluster: ClusterSpec, program: str) -> CheckRecord:
    return CheckRecord(
        fleet=cluster.fleet_name,
        time=datetime.now(timezone.utc),
        hosts={host.name: host.fingerprint for host in cluster.hosts},
        env=fabric_env(cluster.env),
        program=program,
    )


def has_recent_pass(cluster: ClusterSpec, threshold: Threshold | None) -> bool:
    """A pass counts for the same hosts in the same state, and against today's threshold.

    Any later check of one of them voids it, even an interrupted one, and so does one that
    cannot be read.
    """
    now = new_record(cluster, "")
    checks = recent_checks(now.fleet)
    last = next((check for check in checks if check.hosts.keys() & now.hosts.keys()), None)
    if last is None or last.verdict != "pass" or last.busbw is None or threshold is None:
        return False
    age = now.time - last.time
    holds = (
        timedelta(0) <= age < _PASS_LASTS
        and last.busbw >= threshold.busbw
        and count_checks_after(last) == checks.index(last)
        and last.env == now.env
        and now.hosts.items() <= last.hosts.items()
    )
    if holds:
        ago = format_duration(age.total_seconds())
        log.info(
            "the fabric passed %s ago at %g GB/s, and the hosts are unchanged", ago, last.busbw
        )
    return holds


def earlier_busbw(now: CheckRecord) -> float | None:
    """What these same hosts, with the same settings, reached when they passed."""
    figures = [
        check.busbw
        for check in recent_checks(now.fleet)
        if check.verdict == "pass"
        and check.busbw
        and (check.hosts.keys(), check.env, check.program)
        == (now.hosts.keys(), now.env, now.program)
    ]
    return statistics.median(figures[:_PASSES_COMPARED]) if figures else None


def blamed_hosts(fleet_name: str) -> set[str]:
    """A host stays blamed until a check that it is part of passes."""
    blamed: set[str] = set()
    for check in reversed(recent_checks(fleet_name)):
        if check.verdict == "pass":
            blamed -= check.hosts.keys()
        blamed.update(check.bad_hosts)
    return blamed
