"""A run's metrics over all of its attempts, and how much of its time went into them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace

from orchestrator.models.framework import Framework, Step

PLAIN_NAMES = ("reward", "loss", "validation")


def read_steps(lines: Iterable[str], frameworks: Sequence[Framework]) -> list[Step]:
    readers = [each.step_reader() for each in frameworks]
    found = (next(filter(None, (read(line) for read in readers)), None) for line in lines)
    return [_with_older_names(step) for step in in_order(filter(None, found))]


def in_order(logged: Iterable[Step]) -> list[Step]:
    """Where a step was repeated, each metric keeps its last value."""
    steps: dict[int, Step] = {}
    for step in logged:
        steps[step.number] = _merged(steps.get(step.number, step), step)
    return [steps[number] for number in sorted(steps)]


def _with_older_names(step: Step) -> Step:
    """Those of verl 0.2, which only saved logs have. It scores each data source."""
    scores = [value for name, value in step.metrics.items() if name.startswith("val/test_score/")]
    if scores and step.validation is None:
        step = replace(step, validation=sum(scores) / len(scores))
    if "timing_s/step" in step.metrics and step.seconds is None:
        step = replace(step, seconds=step.metrics["timing_s/step"])
    return step


def _merged(earlier: Step, later: Step) -> Step:
    values = {each.name: getattr(later, each.name) for each in fields(Step)}
    given = {name: value for name, value in values.items() if value is not None}
    return replace(earlier, **{**given, "metrics": {**earlier.metrics, **later.metrics}})


def own_number(step: Step) -> int:
    """As the trainer's log has it."""
    return step.number if step.logged_as is None else step.logged_as


def with_plain_names(step: Step, wanted: Sequence[str]) -> Step:
    """Adds those that are asked for by the names that `status` uses."""
    plain = {name: getattr(step, name) for name in PLAIN_NAMES if name in wanted}
    given = {name: value for name, value in plain.items() if value is not None}
    return replace(step, metrics={**given, **step.metrics})


def useful_seconds(steps: Iterable[Step], last_step: int | None) -> float:
    """Each step that the model has kept counts once."""
    kept = (step.seconds for step in steps if step.number <= (last_step or 0))
    return sum(seconds for seconds in kept if seconds and math.isfinite(seconds))


def headline_series(steps: Sequence[Step]) -> dict[str, list[tuple[float, float]]]:
    """The curves that are shown unasked."""
    titles = {
        "reward": "Reward",
        "loss": "Loss",
        "validation": "Validation",
        "tokens_per_gpu_second": "Tokens a second on each GPU",
        "seconds": "Seconds a step",
    }
    series = {
        title: [
            (float(own_number(s)), value) for s in steps if (value := getattr(s, name)) is not None
        ]
        for name, title in titles.items()
    }
    return {title: points for title, points in series.items() if points}
