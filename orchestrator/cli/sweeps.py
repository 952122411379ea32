"""`submit --sweep`: several plans or runs at once."""

import json
import logging
import signal
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from orchestrator.cli.output import print_dry_run, print_json, print_table
from orchestrator.cli.run_view import full_json, print_runs

if TYPE_CHECKING:
    from orchestrator.api.plans import Plan
    from orchestrator.api.runs import Run

log = logging.getLogger(__name__)


def facts_of(plan: "Plan") -> dict[str, Any]:
    data = asdict(plan.data) if plan.data else None
    return {"notes": plan.notes, "memory": asdict(plan.memory), "data": data}


def print_data(plan: "Plan") -> None:
    if plan.data:
        print(f"\n# ---- the first of {plan.data.rows:,} rows, as the trainer gets it")
        for line in json.dumps(plan.data.first_row, indent=2, ensure_ascii=False).split("\n"):
            print(f"# {line}")


def print_plans(plans: "Sequence[Plan]", as_json: bool) -> None:
    if as_json:
        keys = ("name", "overrides", "files", "command", "prepare")
        print_json({"runs": [{k: getattr(p, k) for k in keys} | facts_of(p) for p in plans]})
        return
    first = plans[0]
    print_dry_run(first.files, as_json=False, command=first.command, prepare=first.prepare)
    print_data(first)
    print(f"\n# ---- the sweep; the above is {first.name}, and --json has them all")
    common = set(first.overrides).intersection(*(each.overrides for each in plans))
    rows = [(p.name, " ".join(w for w in p.overrides if w not in common) or None) for p in plans]
    print_table(("RUN", "SETTINGS"), rows)


def follow(runs: "Sequence[Run]", as_json: bool, detach: bool) -> NoReturn:
    from orchestrator.api.runs import follow_all, records_of

    if not detach:
        log.info("following %d runs; Ctrl-C detaches, and they go on", len(runs))
    try:
        records = follow_all(runs, detach=detach)
        status = int(any(each.status.state in ("failed", "stopped") for each in records))
    except KeyboardInterrupt:
        records, status = records_of(runs), 128 + signal.SIGINT
    compare = f"clusterctl report {' '.join(run.name for run in runs)}"
    if as_json:
        print_json({"runs": list(map(full_json, runs, records)), "compare": compare})
    else:
        print_runs(records)
        print(f"next: {compare}")
    raise typer.Exit(status)
