"""`metrics` and `report`."""

import csv
import math
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from orchestrator.cli import options
from orchestrator.cli.output import print_json, require_writable, write_result
from orchestrator.errors import BadInput, choices_hint

if TYPE_CHECKING:
    from orchestrator.models.framework import Step


def metrics(
    name: options.RunName = None,
    from_log: Annotated[
        str | None, Option("--from-log", metavar="FILE", help="Read a saved log; - is stdin.")
    ] = None,
    wanted: Annotated[
        list[str] | None,
        Option("--metric", "-m", metavar="NAME", help="Only this one; repeatable."),
    ] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print a row for each step.")] = False,
    json: options.Json = False,
) -> None:
    """Plot a run's metrics, over all of its restarts."""
    from orchestrator.frameworks.common.metrics import (
        PLAIN_NAMES,
        headline_series,
        own_number,
        with_plain_names,
    )

    if as_csv:
        options.refuse_together("--csv", {"--json": json})
    steps = [with_plain_names(step, wanted or []) for step in _steps(name, from_log)]
    known = list(dict.fromkeys(key for step in steps for key in step.metrics))
    for key in wanted or []:
        if steps and key not in known:
            raise BadInput(
                f"the log has no metric '{key}'",
                choices_hint(key, known + [n for n in PLAIN_NAMES if n != key]),
            )
    shown = wanted or known
    if json:
        each = [
            {"step": own_number(s), "metrics": {k: s.metrics[k] for k in shown if k in s.metrics}}
            for s in steps
        ]
        print_json({"steps": each})
    elif as_csv:
        _print_csv(steps, shown)
    elif not steps:
        print("the log has no training step")
    else:
        headline = {} if wanted else headline_series(steps)
        named = {
            k: [(float(own_number(s)), s.metrics[k]) for s in steps if k in s.metrics]
            for k in wanted or known[:4]
        }
        _plot(headline or named)


def _steps(name: str | None, from_log: str | None) -> "list[Step]":
    from orchestrator.commands import metrics
    from orchestrator.runs import supervisor_process
    from orchestrator.store.runs import find_run

    if from_log is None:
        supervisor_process.current(run := find_run(name))
        return metrics.steps_of_run(run)
    options.refuse_together("--from-log", {"RUN": name})
    if from_log == "-":
        return metrics.steps_of_log(sys.stdin.buffer)
    with Path(from_log).open("rb") as file:
        return metrics.steps_of_log(file)


def _print_csv(steps: "Sequence[Step]", names: Sequence[str]) -> None:
    from orchestrator.frameworks.common.metrics import own_number

    writer = csv.writer(sys.stdout, lineterminator="\n")
    # A spreadsheet would run a name that looks like a formula.
    writer.writerow(["step", *(f"'{n}" if n.startswith(tuple("=+-@\t")) else n for n in names)])
    for step in steps:
        values = (step.metrics.get(name, math.nan) for name in names)
        writer.writerow(
            [own_number(step), *(value if math.isfinite(value) else "" for value in values)]
        )


def _plot(series: Mapping[str, Sequence[tuple[float, float]]]) -> None:
    import plotext

    from orchestrator.reports.chart import round_ticks

    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for title, points in series.items():
        finite = [point for point in points if math.isfinite(point[1])]
        gaps = f"; {len(points) - len(finite)} not finite" if finite != list(points) else ""
        print(f"{title}: {points[-1][1]:.4g} at step {points[-1][0]:.0f}{gaps}")
        if len({value for _, value in finite}) > 1:
            steps, values = zip(*finite, strict=True)
            ticks = [round(tick) for tick in round_ticks(steps[0], steps[-1], whole=True)]
            plotext.clear_figure()
            plotext.theme("clear")
            plotext.plotsize(min(shutil.get_terminal_size().columns, 100), 12)
            plotext.plot(steps, values, color="blue")
            plotext.xticks(ticks, list(map(str, ticks)))
            picture = plotext.build()
            print(picture if coloured else plotext.uncolorize(picture))


def report(
    name: options.RunName = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Default: RUN.html.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Write a run's curves, faults and exact command as one HTML page."""
    from orchestrator.commands import metrics
    from orchestrator.runs import supervisor_process
    from orchestrator.store.runs import find_run

    run = find_run(name)
    require_writable(path := output or Path(f"{run.name}.html"))
    supervisor_process.current(run)
    page, times = metrics.report(run)
    write_result(path, page)
    if json:
        print_json({"name": run.name, "file": str(path), **times})
    else:
        print(f"{run.name}: goodput {times['goodput']:.0%}")
