"""`checkpoints`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from orchestrator.cli import options
from orchestrator.cli.output import print_json, print_table

if TYPE_CHECKING:
    from orchestrator.api.runs import CheckpointInfo

_WORDS = {True: "yes", False: "no", None: "unknown"}


def checkpoints(name: options.RunName = None, json: options.Json = False) -> None:
    """List a run's checkpoints, and the hosts that hold each."""
    from orchestrator.api.runs import get

    run = get(name)
    found = run.checkpoints()
    if json:
        print_json({"name": run.name, "checkpoints": list(map(asdict, found))})
        return
    if not found:
        print(f"{run.name} has no checkpoint")
        return
    header = ("STEP", "COMPLETE", "HEALTHY", "MIRRORED", "VALIDATION", "GB", "HOSTS")
    print_table(header, list(map(_row, found)))
    for each in found:
        if each.problem:
            print(f"step {each.step}: {each.problem}")
    print(f"in {found[0].path.rpartition('/')[0]}")


def _row(each: "CheckpointInfo") -> list[object]:
    return [
        each.step,
        *(_WORDS[answer] for answer in (each.complete, each.healthy, each.mirrored)),
        None if each.validation is None else f"{each.validation:.3f}",
        f"{each.bytes / 1e9:.1f}",
        ", ".join(each.hosts),
    ]
