"""What `--dry-run` prints: the files, and for `submit` the commands and the data too."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from orchestrator.cli.output import print_json, print_table

if TYPE_CHECKING:
    from orchestrator.api.plans import Plan


def print_files(files: Mapping[str, str], as_json: bool) -> None:
    if as_json:
        print_json({"files": files})
        return
    scripts = [path for path in files if not path.endswith(".yml")]
    for path, text in files.items():
        if path not in scripts:
            print(f"# ---- {path}\n{text}")
    if scripts:
        folder = scripts[0].rpartition("/")[0]
        print(f"# ---- {folder}/: {len(scripts)} files that the tasks run; --json has their text\n")


def print_plan(plan: "Plan", as_json: bool) -> None:
    """As text it leaves out the notes, which have been logged."""
    from orchestrator.render.yaml_text import shell_lines

    if as_json:
        print_json(_plan_json(plan))
        return
    print_files(plan.files, as_json=False)
    print("# ---- what prepares the nodes")
    arguments = plan.command[3:]
    if arguments and plan.prepare[-len(arguments) :] == arguments:
        print(shell_lines(plan.prepare[: -len(arguments)]) + "  # and the trainer's arguments\n")
    else:
        print(shell_lines(plan.prepare) + "\n")
    print("# ---- the trainer's command")
    print(shell_lines(plan.command))
    if plan.data:
        print(f"\n# ---- the first of {plan.data.rows:,} rows, as the trainer gets it")
        for line in json.dumps(plan.data.first_row, indent=2, ensure_ascii=False).split("\n"):
            print(f"# {line}")


def print_sweep(plans: "Sequence[Plan]", as_json: bool) -> None:
    if as_json:
        runs = [{"name": p.name, "overrides": p.overrides, **_plan_json(p)} for p in plans]
        print_json({"runs": runs})
        return
    first = plans[0]
    print_plan(first, as_json=False)
    print(f"\n# ---- the sweep; the above is {first.name}, and --json has them all")
    common = set(first.overrides).intersection(*(each.overrides for each in plans))
    rows = [(p.name, " ".join(w for w in p.overrides if w not in common) or None) for p in plans]
    print_table(("RUN", "SETTINGS"), rows)


def _plan_json(plan: "Plan") -> dict[str, Any]:
    return {
        "files": plan.files,
        "command": plan.command,
        "prepare": plan.prepare,
        "notes": plan.notes,
        "memory": asdict(plan.memory),
        "data": asdict(plan.data) if plan.data else None,
    }
