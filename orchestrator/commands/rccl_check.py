"""`rccl-check`, on a fleet or on a saved log."""

import logging

from orchestrator.errors import BadInput
from orchestrator.models.gpus import parse_gpu
from orchestrator.planning import placement
from orchestrator.planning.check_task import CheckOptions, render
from orchestrator.provision import allocations, clusters, dstack_runs, dstack_server, host_check
from orchestrator.provision.fabric_check import diagnoses, measure
from orchestrator.rccl.parse import PerfOutput
from orchestrator.rccl.report import CheckReport
from orchestrator.rccl.saved_log import judge_runs, parse_runs
from orchestrator.rccl.threshold import given_threshold, log_threshold
from orchestrator.rccl.verdict import Expectation
from orchestrator.store import fleets, generated

log = logging.getLogger(__name__)


def judge_log(
    text: str, source: str, gpu: str | None, options: CheckOptions, tcp: bool
) -> CheckReport:
    asked = parse_gpu(gpu)[0] if gpu is not None else None
    runs = parse_runs(text)
    named = next((run.gpu for run in runs if run.gpu), None)
    if asked and named and asked != named:
        log.warning("%s names %s; judging it as %s, as asked", source, named.name, asked.name)

    def expectation(run: PerfOutput) -> Expectation:
        model = asked or run.gpu or named
        threshold = log_threshold(model, run.ranks, run.nodes) if model else None
        if options.min_busbw:
            threshold = given_threshold(options.min_busbw)
        return Expectation(threshold, model, rdma=False if tcp else None)

    judgement = judge_runs(runs, expectation)
    return CheckReport(judgement, source, diagnoses(text, judgement, tcp))


def check_fleet(where: placement.Placement, options: CheckOptions, force: bool) -> CheckReport:
    fleet, cluster = placement.place(where)
    generated.refuse_edited(render(cluster, options).files, force)
    clusters.require_no_run(fleet)
    with fleets.fleet_lock(fleet.name), allocations.allocate(fleet, cluster, where) as allocation:
        # A fault of the fabric is this command's result, and no reason to refuse it.
        host_check.require_usable(allocation.findings, with_fabric=False)
        dstack = dstack_server.connect(fleet.server)
        if dstack_runs.active_training(dstack, fleet.name):
            raise BadInput(
                "the last job's containers hold the GPUs that the check needs",
                "clusterctl ray down",
            )
        return measure(dstack, allocation, options, force)
