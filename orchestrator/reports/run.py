"""A run as one page: its curves, its faults and recoveries, and exactly what ran."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from orchestrator.diagnosis.causes import Diagnosis
from orchestrator.frameworks import inputs_of
from orchestrator.frameworks.common.metrics import headline_series, own_number
from orchestrator.models.framework import Step
from orchestrator.models.run import RunRecord
from orchestrator.node.host.samples import Sample
from orchestrator.render.yaml_text import shell_lines
from orchestrator.reports import render_page
from orchestrator.reports.chart import GRID_WIDTH, line_chart
from orchestrator.util.durations import format_duration


class _Bar(NamedTuple):
    """In percent of the run's wall time."""

    start: float
    width: float
    label: str


def report_page(
    record: RunRecord,
    steps: Sequence[Step],
    times: Mapping[str, float],
    files: Mapping[str, str],
    diagnoses: Sequence[Diagnosis],
    samples: Sequence[Sample] = (),
) -> str:
    def percent(time: datetime | None) -> float:
        seconds = times["wall_seconds"]
        if time:
            queued = record.queued_seconds(record.created) - record.queued_seconds(time)
            seconds = (time - record.created).total_seconds() - queued
        return round(100 * seconds / max(times["wall_seconds"], 1), 2)

    bars = [
        _Bar(percent(each.sent), percent(each.ended) - percent(each.sent), f"attempt {number}")
        for number, each in enumerate(record.status.history, 1)
        if each.sent
    ]
    # slime counts its steps from 0.
    shift = own_number(steps[0]) - steps[0].number if steps else 0
    marks = {
        float(each.resumed_from + shift): f"resumed from step {each.resumed_from}"
        for each in record.status.history
        if each.resumed_from
    }
    charts = [
        line_chart(title, {title: points}, marks=marks, width=GRID_WIDTH)
        for title, points in headline_series(steps).items()
    ]
    return render_page(
        "run.html",
        run=record,
        inputs=inputs_of(record.spec),
        times=times,
        bars=bars,
        faults=[percent(event.time) for event in record.status.events if event.kind == "fault"],
        charts=list(filter(None, charts)),
        command=shell_lines(record.spec.launch.command),
        files=files,
        marks=marks,
        samples=samples,
        found=diagnoses,
        duration=format_duration,
    )
