"""`metrics` and `report`."""

import csv
import logging
import math
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from orchestrator.cli import options
from orchestrator.cli.output import print_json, print_table
from orchestrator.errors import refuse_together

if TYPE_CHECKING:
    from orchestrator.api.logs import StepMetrics
    from orchestrator.reports.chart import Points
    from orchestrator.reports.comparison import Compared, Comparison

log = logging.getLogger(__name__)
_SIGNS, _COLOURS = "*o+x#@%=", ("blue", "red", "green", "magenta", "cyan", "orange")


def metrics(
    runs: options.RunNames = None,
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
    """Plot the metrics of a run, or of several together."""
    from orchestrator.api import logs
    from orchestrator.frameworks.common.metrics import headline_series

    if as_csv:
        refuse_together("--csv", {"--json": json})
    if from_log is not None:
        refuse_together("--from-log", {"RUN": runs})
        steps = logs.steps_in(from_log)
    elif runs and runs[1:]:
        _compare(runs, wanted or [], as_csv=as_csv, as_json=json)
        return
    else:
        from orchestrator.api.runs import get

        steps = get(*runs or []).steps()
    rows = logs.select_metrics(steps, wanted or [])
    names = wanted or list(dict.fromkeys(key for row in rows for key in row.metrics))
    warnings = logs.warnings_in(steps)
    for each in [] if json else warnings:
        log.warning("%s at step %d: %s", each.kind, each.step, each.message)
    if json:
        found = [each.model_dump() for each in warnings]
        print_json({"steps": list(map(asdict, rows)), "warnings": found})
    elif as_csv:
        _print_csv({None: rows}, names)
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


def _compare(names: Sequence[str], wanted: Sequence[str], *, as_csv: bool, as_json: bool) -> None:
    from orchestrator.api import logs
    from orchestrator.api.comparisons import compare

    found = compare(names)
    rows = logs.select_of_several({run.name: run.steps for run in found.runs}, wanted)
    if as_json:
        runs = [
            {
                **_outcome(run),
                "steps": list(map(asdict, rows[run.name])),
                "warnings": [each.model_dump() for each in logs.warnings_in(run.steps)],
            }
            for run in found.runs
        ]
        print_json({"runs": runs})
    elif as_csv:
        known = dict.fromkeys(key for own in rows.values() for row in own for key in row.metrics)
        _print_csv(dict(rows.items()), wanted or list(known))
    else:
        _print_comparison(found)
        chosen = {m: {name: _series(own, [m])[m] for name, own in rows.items()} for m in wanted}
        for title, lines in (chosen or found.series()).items():
            print(f"\n{title}")
            _draw(lines)


def _outcome(run: "Compared") -> dict[str, object]:
    best = {name: asdict(each) for name, each in run.best.items()}
    return {"name": run.name, "settings": run.settings, "best": best}


def _print_comparison(found: "Comparison") -> None:
    header, rows = found.table()
    print(found.verdict())
    print_table(header, rows)


def _print_csv(rows: "Mapping[str | None, Sequence[StepMetrics]]", names: Sequence[str]) -> None:
    """With several runs, each row begins with its run's name."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    # A spreadsheet would run a name that looks like a formula.
    header = ["step", *(f"'{n}" if n.startswith(tuple("=+-@\t")) else n for n in names)]
    writer.writerow(header if None in rows else ["run", *header])
    for run, own in rows.items():
        for row in own:
            values = (row.metrics.get(name, math.nan) for name in names)
            cells = [row.step, *(value if math.isfinite(value) else "" for value in values)]
            writer.writerow([run, *cells] if run else cells)


def _plot(series: Mapping[str, "Points"]) -> None:
    for title, points in series.items():
        gaps = sum(not math.isfinite(value) for _, value in points)
        note = f"; {gaps} not finite" if gaps else ""
        print(f"{title}: {points[-1][1]:.4g} at step {points[-1][0]:.0f}{note}")
        _draw({title: points})


def _draw(lines: Mapping[str, "Points"]) -> None:
    """Each run has a sign of its own too, for a terminal without colours."""
    import plotext

    from orchestrator.reports.chart import round_ticks, thinned, unit_exponent

    finite = {name: [p for p in points if math.isfinite(p[1])] for name, points in lines.items()}
    steps = [step for points in finite.values() for step, _ in points]
    values = {value for points in finite.values() for _, value in points}
    if len(values) < 2:
        if values and len(lines) > 1:
            print(f"always {min(values):.4g}")
        return
    exponent = unit_exponent(values)
    if exponent:
        print(f"drawn in units of 1e{exponent}")
    plotext.clear_figure()
    plotext.theme("clear")
    plotext.plotsize(min(shutil.get_terminal_size().columns, 100), 12 if len(lines) == 1 else 16)
    styles = zip(finite.items(), cycle(_SIGNS if len(lines) > 1 else ["hd"]), cycle(_COLOURS))
    keys = []
    for (name, points), sign, colour in styles:
        if points:
            across, up = zip(*thinned(points, 200), strict=True)
            plotext.plot(across, [each / 10.0**exponent for each in up], color=colour, marker=sign)
            keys.append(f"{sign} {name}")
    ticks = [round(tick) for tick in round_ticks(min(steps), max(steps), whole=True)]
    plotext.xticks(ticks, list(map(str, ticks)))
    picture = plotext.build()
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    print(picture if coloured else plotext.uncolorize(picture))
    if len(lines) > 1:
        print("   ".join(keys))


def report(
    runs: options.RunNames = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Default: RUN.html, or comparison.html."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Write a run, or a comparison of several, as an HTML page."""
    from orchestrator.api.comparisons import compare
    from orchestrator.api.runs import get

    if runs and runs[1:]:
        file = output or Path("comparison.html")
        found = compare(runs, output=file)
        if json:
            print_json({"file": str(file), "runs": list(map(_outcome, found.runs))})
        else:
            _print_comparison(found)
        return
    run = get(*runs or [])
    written = run.report(output)
    if json:
        print_json({"name": run.name, **asdict(written), "file": str(written.file)})
    else:
        print(f"{run.name}: goodput {written.goodput:.0%}")
