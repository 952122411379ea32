"""Measures the fabric in a task of its own, and stores the verdict."""

import logging
import re
from typing import TYPE_CHECKING

from orchestrator.diagnosis.causes import Diagnosis, diagnose_text
from orchestrator.errors import Failed
from orchestrator.models.cluster import ClusterSpec, names_in_logs
from orchestrator.node.rccl.main import MEASURED_MESSAGE, READY_WAIT_SECONDS
from orchestrator.planning import check_history
from orchestrator.planning.check_task import CheckOptions, render
from orchestrator.provision import (
    containers,
    counters,
    dstack_runs,
    fault_isolation,
    images,
    service,
    trial_runner,
)
from orchestrator.provision.allocations import Allocation
from orchestrator.rccl.parse import parse_output
from orchestrator.rccl.report import CheckReport
from orchestrator.rccl.verdict import Expectation, Judgement, judge
from orchestrator.render.tasks import TCP_TIME_LIMIT
from orchestrator.store import generated
from orchestrator.store.checks import save_check
from orchestrator.store.home import write_whole
from orchestrator.util.durations import format_duration
from orchestrator.util.polling import Wait
from orchestrator.util.text import last_lines

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack, TaskState

log = logging.getLogger(__name__)
_MEASURED = re.compile(re.escape(MEASURED_MESSAGE) + r"(-?\d+)\n")


def diagnoses(text: str, judgement: Judgement, over_tcp: bool) -> list[Diagnosis]:
    found = [] if judgement.verdict == "pass" else diagnose_text(text)
    # The verdict says that the run failed or hung; only what caused that adds anything.
    idle = {"consequence", "fallback"} if over_tcp else {"consequence"}
    said = {"no-gpudirect"} if judgement.gpudirect_off else set()
    return [each for each in found if each.rank not in idle and each.category not in said]


def measure(
    dstack: "Dstack", allocation: Allocation, options: CheckOptions, force: bool
) -> CheckReport:
    cluster = allocation.cluster
    task = render(cluster, options)
    generated.write_generated(task.files, force)
    image = images.provide(dstack, cluster.hosts, task)
    record = check_history.new_record(
        cluster, " ".join(filter(None, (options.image, options.binary)))
    )
    # The user's own threshold replaces the comparison with earlier checks too.
    earlier = None if options.min_busbw else check_history.earlier_busbw(record)
    save_check(record)
    counted = counters.read(allocation)

    def attempt() -> tuple["TaskState", str]:
        running = dstack_runs.active(dstack, task.name)
        if running and containers.lost(running, cluster.hosts):
            dstack_runs.stop(dstack, [task.name], abort=True)
            running = None
        if running and dstack_runs.fits(running, task, image):
            log.info("%s is running already; waiting for it", task.name)
        else:
            dstack_runs.stop(dstack, [task.name])
            dstack_runs.start(dstack, task, image, cluster)
        return _wait_for_measurement(dstack, task.name, cluster, options)

    with trial_runner.leased(allocation):
        state, text = dstack_runs.with_restarts(dstack, task.name, cluster, attempt)
        write_whole(record.log_file, text)
        judgement = judge(parse_output(text), _expectation(dstack, state, text, cluster, options))
        judgement = counters.with_rises(judgement, allocation, counted)
        further = trial_runner.TrialRunner(allocation, dstack.user_key, options.time_limit)
        isolator = fault_isolation.FaultIsolator(
            allocation, judgement, text, earlier, options.deep, bool(options.min_busbw)
        )
        isolation = isolator.run(None if state.is_over else further.measure)
    write_whole(record.log_file, text + "".join(further.transcript))
    judgement = isolator.conclude(isolation)
    outcome = {key: getattr(judgement, key) for key in ("verdict", "busbw", "reasons", "bad_hosts")}
    save_check(record.model_copy(update=outcome))
    service.note_verdict(cluster, judgement)
    # The nodes are leaving by themselves, which dstack would take two more polls to notice.
    dstack_runs.stop(dstack, [task.name])
    found = diagnoses(text, judgement, over_tcp=not cluster.uses_rdma)
    return CheckReport(
        judgement,
        cluster.fleet_name,
        [each.with_host_names(names_in_logs(cluster.hosts)) for each in found],
        isolation,
        record.time,
        cluster.hosts,
        allocation.findings,
        earlier,
        record.log_file,
    )


def _expectation(
    dstack: "Dstack", state: "TaskState", text: str, cluster: ClusterSpec, options: CheckOptions
) -> Expectation:
    measured = _MEASURED.search(text)
    doubts = []
    if not measured:
        doubts.append(dstack_runs.explain_end(dstack, state, cluster.hosts))
    elif measured[1] != "0":
        doubts.append(f"the run ended with status {measured[1]}:{last_lines(text, 8)}")
    return Expectation(
        options.threshold(cluster),
        cluster.gpu,
        rdma=cluster.uses_rdma,
        ranks=cluster.total_gpus,
        nodes=cluster.nodes,
        doubts=doubts,
        names=names_in_logs(cluster.hosts),
    )


def _wait_for_measurement(
    dstack: "Dstack", name: str, cluster: ClusterSpec, options: CheckOptions
) -> tuple["TaskState", str]:
    # Longer than the nodes' own limits, which end with a better explanation.
    limit = dstack_runs.START_SECONDS + READY_WAIT_SECONDS + (options.time_limit or TCP_TIME_LIMIT)
    wait, text = Wait(limit, interval=1), ""
    for state in dstack_runs.watch(dstack, name, cluster.hosts, wait):
        if state.is_up or state.is_over:
            text = dstack.log(name)
            if _MEASURED.search(text):
                return state, text
            if state.is_over:
                return state, dstack_runs.log_of_failure(dstack, state)
            doing = dstack_runs.last_node_message(text) or "starting"
            measuring = "mpirun" in doing.partition(" ")[0]
            wait.report(f"{name}: {'measuring from 8 MiB to 8 GiB' if measuring else doing[:120]}")
    dstack_runs.stop(dstack, [name], abort=True)
    raise Failed(
        f"{name} measured nothing in {format_duration(limit)}{last_lines(text, 8)}",
        f"clusterctl dstack logs {name}",
    )
