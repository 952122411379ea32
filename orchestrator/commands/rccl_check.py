"""`rccl-check`, on a fleet or on a saved log."""

import logging
from typing import TYPE_CHECKING

from orchestrator.commands import free_hosts
from orchestrator.errors import BadInput
from orchestrator.models.cluster import ClusterSpec, Fleet
from orchestrator.models.gpus import parse_gpu
from orchestrator.models.run import user_name
from orchestrator.models.slot import Slot
from orchestrator.planning import placement
from orchestrator.planning.check_task import CheckOptions, render
from orchestrator.provision import allocations, dstack_server, host_check, takeover
from orchestrator.provision.fabric_check import diagnoses, measure
from orchestrator.rccl.parse import PerfOutput
from orchestrator.rccl.report import CheckReport
from orchestrator.rccl.saved_log import judge_runs, parse_runs
from orchestrator.rccl.threshold import given_threshold, log_threshold
from orchestrator.rccl.verdict import Expectation
from orchestrator.store import fleets, generated

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack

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
    with free_hosts.held(where, "rccl-check", is_ray=False) as free:
        fleet, cluster = free.fleet, free.cluster
        generated.refuse_edited(render(cluster, options).files, force)
        with (
            fleets.slot_lock(cluster.slot),
            allocations.allocate(fleet, cluster, free.where) as allocation,
        ):
            # A fault of the fabric is this command's result, and no reason to refuse it.
            host_check.require_usable(allocation.findings, with_fabric=False)
            free.keep_only(allocation.cluster)
            dstack = dstack_server.connect(fleet.server)
            _require_no_cluster(dstack, fleet, allocation.cluster)
            takeover.clear_way(dstack, fleet, allocation, user_name())
            return measure(dstack, allocation, options, force)


def _require_no_cluster(dstack: "Dstack", fleet: Fleet, cluster: ClusterSpec) -> None:
    wanted = {host.name for host in cluster.hosts}
    for state in dstack.active_tasks(fleet.name):
        slot = Slot.of_task(fleet.name, state.name)
        is_training = slot is not None and state.name in slot.training_tasks
        if is_training and wanted.intersection(takeover.hosts_of(fleet, state)):
            raise BadInput(
                "the last job's containers hold the GPUs that the check needs",
                "clusterctl ray down",
            )
