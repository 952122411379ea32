"""`metrics` and `report`."""

import csv
import logging
import math
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from orchestrator.cli import options
from orchestrator.cli.output import print_json
from orchestrator.errors import refuse_together

if TYPE_CHECKING:
    from orchestrator.api.logs import StepMetrics

log = logging.getLogger(__name__)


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
    from orchestrator.api import logs
    from orchestrator.frameworks.common.metrics import headline_series

    if as_csv:
        refuse_together("--csv", {"--json": json})
    if from_log is None:
        from orchestrator.api.runs import get

        steps = get(name).steps()
    else:
        refuse_together("--from-log", {"RUN": name})
        steps = logs.steps_in(from_log)
    rows = logs.select_metrics(steps, wanted or [])
    names = wanted or list(dict.fromkeys(key for row in rows for key in row.metrics))
    warnings = logs.warnings_in(steps)
    for each in [] if json else warnings:
        log.warning("%s at step %d: %s", each.kind, each.step, each.message)
    if json:
        found = [each.model_dump() for each in warnings]
        print_json({"steps": list(map(asdict, rows)), "warnings": found})
    elif as_csv:
        _print_csv(rows, names)
    elif not rows:
        print("the log has no training step")
    elif wanted:
        _plot(_series(rows, wanted))
    else:
        _plot(headline_series(steps) or _series(rows, names[:4]))


def _series(
    rows: "Sequence[StepMetrics]", names: Sequence[str]
) -> dict[str, list[tuple[float, float]]]:
    return {
        name: [(float(row.step), row.metrics[name]) for row in rows if name in row.metrics]
        for name in names
    }


def _print_csv(rows: "Sequence[StepMetrics]", names: Sequence[str]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    # A spreadsheet would run a name that looks like a formula.
    writer.writerow(["step", *(f"'{n}" if n.startswith(tuple("=+-@\t")) else n for n in names)])
    for row in rows:
        values = (row.metrics.get(name, math.nan) for name in names)
        writer.writerow([row.step, *(value if math.isfinite(value) else "" for value in values)])


def _plot(series: Mapping[str, Sequence[tuple[float, float]]]) -> None:
    import plotext

    from orchestrator.reports.chart import round_ticks, unit_exponent

    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for title, points in series.items():
        finite = [point for point in points if math.isfinite(point[1])]
        gaps = f"; {len(points) - len(finite)} not finite" if finite != list(points) else ""
        varies = len({value for _, value in finite}) > 1
        exponent = unit_exponent(value for _, value in finite) if varies else 0
        unit = f"; drawn in units of 1e{exponent}" if exponent else ""
        print(f"{title}: {points[-1][1]:.4g} at step {points[-1][0]:.0f}{gaps}{unit}")
        if varies:
            steps, values = zip(*finite, strict=True)
            ticks = [round(tick) for tick in round_ticks(steps[0], steps[-1], whole=True)]
            plotext.clear_figure()
            plotext.theme("clear")
            plotext.plotsize(min(shutil.get_terminal_size().columns, 100), 12)
            plotext.plot(steps, [value / 10.0**exponent for value in values], color="blue")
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
    from orchestrator.api.runs import get

    run = get(name)
    written = run.report(output)
    if json:
        print_json({"name": run.name, **asdict(written), "file": str(written.file)})
    else:
        print(f"{run.name}: goodput {written.goodput:.0%}")
