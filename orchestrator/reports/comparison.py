"""Several runs side by side: the settings that differ, each one's best result, and their curves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.frameworks.common.metrics import headline_series, own_number
from orchestrator.models.framework import Step
from orchestrator.models.run import RunRecord
from orchestrator.reports import render_page
from orchestrator.reports.chart import GRID_WIDTH, line_chart
from orchestrator.reports.settings import differences, short_names

# In the order in which they decide the best run, with the sign that makes more better.
_RESULTS = {"validation": 1, "reward": 1, "loss": -1}


@dataclass(frozen=True)
class Best:
    step: int
    value: float


@dataclass(frozen=True)
class Compared:
    record: RunRecord
    steps: list[Step]
    settings: dict[str, str | None]
    best: dict[str, Best]

    @property
    def name(self) -> str:
        return self.record.name


@dataclass(frozen=True)
class Comparison:
    runs: list[Compared]

    @property
    def metrics(self) -> list[str]:
        return [name for name in _RESULTS if any(name in run.best for run in self.runs)]

    @property
    def _deciding_metric(self) -> str | None:
        """The first that every run has."""
        return next((m for m in self.metrics if all(m in run.best for run in self.runs)), None)

    @property
    def leaders(self) -> list[Compared]:
        if (name := self._deciding_metric) is None:
            return []
        values = [run.best[name].value * _RESULTS[name] for run in self.runs]
        return [r for r, v in zip(self.runs, values, strict=True) if v == max(values)]

    def verdict(self) -> str:
        name, leaders = self._deciding_metric, self.leaders
        if name is None:
            return "these runs have no result in common yet"
        *others, last = (run.name for run in leaders)
        who = f"{', '.join(others)} and {last} share" if others else f"{last} has"
        return f"{who} the best {name}, {leaders[0].best[name].value:.4g}"

    def table(self) -> tuple[list[str], list[list[str | None]]]:
        labels = short_names(list(self.runs[0].settings))
        header = ["run", "state", "step", *labels.values(), *(f"best {m}" for m in self.metrics)]
        rows = [
            [
                *(run.name, run.record.status.state, str(run.record.progress.step or 0)),
                *run.settings.values(),
                *(_text(run.best.get(name)) for name in self.metrics),
            ]
            for run in self.runs
        ]
        return header, rows

    def series(self) -> dict[str, dict[str, list[tuple[float, float]]]]:
        """By title, and then by run."""
        found: dict[str, dict[str, list[tuple[float, float]]]] = {}
        for run in self.runs:
            for title, points in headline_series(run.steps).items():
                found.setdefault(title, {})[run.name] = points
        return found


def _text(best: Best | None) -> str | None:
    return f"{best.value:.4g} at step {best.step}" if best else None


def _best_of(steps: Sequence[Step]) -> dict[str, Best]:
    found = {}
    for name, sign in _RESULTS.items():
        pairs = ((getattr(step, name), own_number(step)) for step in steps)
        scored = [(value * sign, -at) for value, at in pairs if value is not None]
        if finite := [each for each in scored if math.isfinite(each[0])]:
            found[name] = Best(-max(finite)[1], max(finite)[0] * sign)
    return found


def compare(records: Sequence[RunRecord], steps: Sequence[list[Step]]) -> Comparison:
    parts = zip(records, steps, differences(records), strict=True)
    return Comparison([Compared(record, own, each, _best_of(own)) for record, own, each in parts])


def comparison_page(comparison: Comparison) -> str:
    names = [run.name for run in comparison.runs]
    charts = [
        # Every run has a place in every chart, so that it keeps its colour.
        line_chart(title, {name: lines.get(name, []) for name in names}, width=GRID_WIDTH)
        for title, lines in comparison.series().items()
    ]
    header, rows = comparison.table()
    return render_page(
        "comparison.html",
        names=names,
        verdict=comparison.verdict(),
        leaders=[run.name for run in comparison.leaders],
        header=header,
        rows=rows,
        charts=list(filter(None, charts)),
    )
