"""`shell`, `usage` and `rm`."""

import os
import sys
from dataclasses import asdict
from typing import Annotated

import typer
from typer import Argument, Option

from orchestrator.cli import completion, options
from orchestrator.cli.output import print_json, print_table
from orchestrator.errors import BadInput
from orchestrator.util.text import few, format_bytes


def shell(
    context: typer.Context,
    words: Annotated[
        list[str] | None,
        Argument(metavar="[RUN] [-- COMMAND...]", autocompletion=completion.runs),
    ] = None,
    host: Annotated[
        str | None, Option("--host", help="Default: the first.", autocompletion=completion.hosts)
    ] = None,
) -> None:
    """Open a run's container, with the job's environment."""
    from orchestrator.api.runs import get

    typed, words = list(context.obj), words or []
    command = typed[typed.index("--") + 1 :] if "--" in typed else []
    names = words[: len(words) - len(command)]
    if names[1:]:
        raise BadInput("a command goes after --", f"clusterctl shell -- {' '.join(words)}")
    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    argv = get(*names).shell_command(command, host=host, terminal=terminal)
    os.execvp(argv[0], argv)


def usage(fleet: options.FleetName = None, json: options.Json = False) -> None:
    """Show GPU-hours by run, idle time and disk use."""
    from orchestrator.api import housekeeping

    found = housekeeping.usage(fleet)
    if json:
        print_json(asdict(found))
        return
    used = sum(each.gpu_hours for each in found.runs)
    print(f"{used:,.1f} GPU-hours in runs, and {found.idle_gpu_hours:,.1f} idle")
    rows = []
    for each in found.runs:
        largest = max((disk.runs.get(each.name, 0) for disk in found.disks), default=0)
        size = format_bytes(largest) if largest else None
        rows.append([each.name, each.owner, f"{each.gpu_hours:,.2f}", f"{each.goodput:.0%}", size])
    if rows:
        print_table(("RUN", "OWNER", "GPU-HOURS", "GOODPUT", "MOST ON A DISK"), rows)
    disks = [
        [d.host, *map(format_bytes, (d.free_bytes, sum(d.runs.values()), d.cache_bytes))]
        for d in found.disks
    ]
    if disks:
        print()
        print_table(("HOST", "FREE", "RUNS", "CACHE"), disks)


def rm(
    names: Annotated[list[str], Argument(metavar="RUN...", autocompletion=completion.runs)],
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    force: Annotated[
        bool, Option("--force", help="Also another user's; leave files on hosts that are away.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Remove runs: their checkpoints, outputs and records."""
    from orchestrator.api import housekeeping

    if not yes:
        for each in housekeeping.footprints(names, force=force):
            size, where = format_bytes(sum(each.bytes.values())), few(list(each.bytes))
            files = f"{size} in {each.folder} on {where}" if each.bytes else "only its record"
            unsaved = "" if each.is_saved else "; its result was never exported"
            print(f"{each.name}: {files}{unsaved}", file=sys.stderr)
        if not sys.stdin.isatty():
            raise BadInput("nothing is removed without an answer", "give --yes")
        print("remove for good? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise BadInput("nothing was removed")
    done = housekeeping.rm(names, force=force)
    if json:
        print_json(asdict(done))
    else:
        print(f"removed {', '.join(done.removed)}, which frees {format_bytes(done.bytes)}")
