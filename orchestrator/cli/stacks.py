"""`stacks`."""

import typer

from orchestrator.cli import options
from orchestrator.cli.output import print_json


def stacks(name: options.RunName = None, json: options.Json = False) -> None:
    """Show every rank's Python stack, and which rank differs."""
    from orchestrator.api.runs import get

    run = get(name)
    found = run.stacks()
    if json:
        print_json({"name": run.name, "verdict": found.verdict(), **found.model_dump()})
    else:
        print(found.text())
    if not found.halted and not any(group.stack or group.state for group in found.groups):
        raise typer.Exit(1)
