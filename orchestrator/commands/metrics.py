"""Gathers what `status`, `metrics` and `report` show."""

import codecs
import logging
from collections.abc import Iterator
from typing import IO

from orchestrator.commands import samples
from orchestrator.errors import ClusterctlError
from orchestrator.frameworks import framework, framework_names
from orchestrator.frameworks.common.metrics import in_order, read_steps, useful_seconds
from orchestrator.frameworks.common.transformers_log import TransformersLog
from orchestrator.models.framework import Step
from orchestrator.models.gpus import GpuUse
from orchestrator.models.run import RunRecord
from orchestrator.models.run_status import now
from orchestrator.provision import dstack_runs, endpoints
from orchestrator.reports.run import report_page
from orchestrator.runs import diagnosis
from orchestrator.runs.progress import LogReader
from orchestrator.store.runs import RunStore
from orchestrator.util.parallel import within
from orchestrator.util.text import blocks_of_file, read_text, strip_colours

log = logging.getLogger(__name__)
_MAX_LINE = 2**20


def steps_of_run(run: RunStore) -> list[Step]:
    record = run.read()
    lines = LogReader(run.log_file).new_lines(to_the_end=record.is_over)
    return read_steps(lines, [framework(record.spec.framework)])


def steps_of_log(file: IO[bytes]) -> list[Step]:
    transformers = TransformersLog()

    def raw_lines() -> Iterator[str]:
        begun = ""
        for text in codecs.iterdecode(blocks_of_file(file), "utf-8", "replace"):
            *whole, begun = (begun[-_MAX_LINE:] + text).replace("\r", "\n").split("\n")
            yield from whole
        yield begun

    def lines() -> Iterator[str]:
        for line in raw_lines():
            transformers.read(line)
            yield strip_colours(line)

    # A script on top of transformers may print both, and then its own lines have the numbers.
    steps = read_steps(lines(), [framework(name) for name in framework_names()])
    return steps or in_order(transformers.steps())


def gpu_use(record: RunRecord) -> dict[str, list[GpuUse]]:
    """By host, while the run is training on a fleet."""

    def ask() -> dict[str, list[GpuUse]]:
        dstack, fleet, state = endpoints.task_of_run(record)
        hosts = {job.rank: dstack_runs.host_of_job(fleet.hosts, job) for job in state.jobs}
        return {h.name: dstack.gpu_use(state.name, rank) for rank, h in hosts.items() if h}

    try:
        found = within(30, ask) if record.spec.fleet and record.status.state == "running" else {}
    except ClusterctlError as error:
        log.warning("GPU use is unknown: %s", error)
        return {}
    return {name: found[name] for name in record.cluster.hosts if name in found}


def times_of(record: RunRecord, steps: list[Step]) -> dict[str, float]:
    wall = ((record.status.ended or now()) - record.created).total_seconds()
    wall -= record.queued_seconds(record.created)
    useful = useful_seconds(steps, record.progress.step)
    return {
        "wall_seconds": wall,
        "useful_seconds": useful,
        "goodput": useful / wall if wall > 0 else 0,
    }


def report(run: RunStore) -> tuple[str, dict[str, float]]:
    record, steps = run.read(), steps_of_run(run)
    times = times_of(record, steps)
    files = {
        f"tasks/{path.name}": read_text(path) for path in sorted(run.folder.glob("tasks/*.yml"))
    }
    stacks = map(run.stacks_file, range(1, record.attempts + 1))
    files |= {path.name: read_text(path) for path in stacks if path.exists()}
    found = diagnosis.of_run(run) if record.status.state == "failed" else []
    try:
        answers = samples.of_first_and_last(record) if record.has_started else []
    except ClusterctlError as error:
        log.warning("the report has no samples: %s", error)
        answers = []
    return report_page(record, steps, times, files, found, answers), times
