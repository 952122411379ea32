"""Metrics and causes, from a saved log."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from orchestrator.api.arguments import checked
from orchestrator.diagnosis import causes
from orchestrator.diagnosis.causes import Diagnosis
from orchestrator.diagnosis.learning import warnings_in as warnings_in
from orchestrator.errors import BadInput, choices_hint
from orchestrator.frameworks.common.metrics import PLAIN_NAMES, own_number, with_plain_names
from orchestrator.models.framework import Step
from orchestrator.util.text import blocks_of_file


@dataclass(frozen=True)
class StepMetrics:
    # The trainer's own number for the step.
    step: int
    metrics: dict[str, float]


def open_log(file: str | Path) -> contextlib.AbstractContextManager[IO[bytes]]:
    """The text `-` is standard input."""
    return contextlib.nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb")


@checked
def diagnose(file: str | Path) -> list[Diagnosis]:
    """The root cause first."""
    with open_log(file) as log:
        return causes.diagnose(blocks_of_file(log))


@checked
def steps_in(file: str | Path) -> list[Step]:
    from orchestrator.commands.metrics import steps_of_log

    with open_log(file) as log:
        return steps_of_log(log)


@checked
def read_metrics(file: str | Path, metric: Sequence[str] = ()) -> list[StepMetrics]:
    return select_metrics(steps_in(file), metric)


def select_metrics(steps: Sequence[Step], wanted: Sequence[str]) -> list[StepMetrics]:
    steps = [with_plain_names(step, wanted) for step in steps]
    known = list(dict.fromkeys(key for step in steps for key in step.metrics))
    for key in wanted:
        if steps and key not in known:
            others = [name for name in PLAIN_NAMES if name != key]
            raise BadInput(f"the log has no metric '{key}'", choices_hint(key, known + others))
    shown = wanted or known
    return [
        StepMetrics(own_number(step), {k: step.metrics[k] for k in shown if k in step.metrics})
        for step in steps
    ]


def select_of_several(
    runs: Mapping[str, Sequence[Step]], wanted: Sequence[str]
) -> dict[str, list[StepMetrics]]:
    """It is enough that one of the runs has a metric."""
    rows = iter(select_metrics([step for own in runs.values() for step in own], wanted))
    return {name: [next(rows) for _ in own] for name, own in runs.items()}
