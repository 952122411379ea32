"""Hosts that are fit to train on: checked, and measured unless a recent pass vouches for them."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from orchestrator.errors import Failed
from orchestrator.models.cluster import ClusterSpec, Fleet
from orchestrator.models.run import FabricCheckOptions
from orchestrator.planning import check_history, placement
from orchestrator.planning.check_task import options_of
from orchestrator.planning.placement import Placement
from orchestrator.provision import allocations, dstack_runs, fabric_check, host_check
from orchestrator.provision.allocations import Allocation
from orchestrator.rccl.report import CheckReport

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack

log = logging.getLogger(__name__)
Measuring = Literal["anew", "if needed", "never"]


class FabricCheckFailed(Failed):
    def __init__(self, report: CheckReport) -> None:
        judgement = report.judgement
        outcome = "failed" if judgement.verdict == "fail" else "was inconclusive"
        without = " ".join(f"--exclude {name}" for name in judgement.bad_hosts)
        reasons = "; ".join(judgement.reasons)
        usable = 0 < len(judgement.bad_hosts) < len(report.hosts)
        super().__init__(
            f"the fabric check {outcome}, so the job was not submitted: {reasons}",
            (f"train without the fault: {without}" if usable else "fix the fabric")
            + ", or train regardless with --skip-check",
        )
        self.report = report


def errors_at(allocation: Allocation, gate: FabricCheckOptions | None) -> bool:
    return bool(host_check.errors_in(allocation.findings, with_fabric=gate is not None))


@contextlib.contextmanager
def checked_hosts(
    dstack: "Dstack",
    fleet: Fleet,
    cluster: ClusterSpec,
    where: Placement,
    gate: FabricCheckOptions | None,
    require: Callable[[Allocation], None],
    measure: Measuring,
) -> Iterator[Allocation]:
    """`require` refuses the hosts before they are measured, or makes them the caller's."""
    while True:
        with allocations.allocate(
            fleet, cluster, where, with_fabric=gate is not None
        ) as allocation:
            host_check.require_usable(allocation.findings, with_fabric=gate is not None)
            require(allocation)
            report = _measure(dstack, allocation, gate, measure)
            if report is None or report.judgement.verdict == "pass":
                yield allocation
                return
        bad = report.judgement.bad_hosts
        if not bad or len(placement.candidates(fleet, where)) - len(bad) < cluster.nodes:
            raise FabricCheckFailed(report)
        log.warning("%s; trying again without %s", report.judgement.reasons[0], ", ".join(bad))
        where = replace(where, exclude=[*where.exclude, *bad])


def _measure(
    dstack: "Dstack",
    allocation: Allocation,
    gate: FabricCheckOptions | None,
    when: Measuring,
) -> CheckReport | None:
    cluster = allocation.cluster
    if gate is None:
        log.warning("the fabric is not checked (--skip-check)")
        return None
    if cluster.total_gpus == 1:
        log.info("one GPU uses no fabric, so there is none to check")
        return None
    threshold = options_of(gate).threshold(cluster)
    if when == "never" or (
        when == "if needed" and check_history.has_recent_pass(cluster, threshold)
    ):
        return None
    dstack_runs.stop(dstack, cluster.slot.training_tasks)
    report = fabric_check.measure(dstack, allocation, options_of(gate), force=True)
    if report.judgement.verdict == "pass":
        log.info("the fabric passed: %s", report.judgement.reasons[0])
        for warning in report.judgement.warnings:
            log.warning("%s", warning)
    return report
