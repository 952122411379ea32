"""`diagnose`, and its findings wherever a command has failed."""

import sys
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from typer import Argument

from orchestrator.cli import completion, options
from orchestrator.cli.output import paint, print_json
from orchestrator.errors import BadInput, closest

if TYPE_CHECKING:
    from orchestrator.diagnosis.causes import Diagnosis


def diagnose(
    target: Annotated[
        str | None,
        Argument(
            metavar="[FILE|RUN]",
            help="A log; - is stdin. Default: the newest run.",
            autocompletion=completion.runs,
        ),
    ] = None,
    json: options.Json = False,
) -> None:
    """Find the root cause in a log."""
    found, failure = _findings(target)
    if json:
        print_json({"findings": diagnoses_json(found)})
        return
    if failure and all(each.rank in ("fallback", "warning") for each in found):
        print(f"its log has no error, but the run failed: {failure}")
    elif not found:
        print("no failure was found")
    print_diagnoses(found, sys.stdout)


def _findings(target: str | None) -> "tuple[list[Diagnosis], str | None]":
    """And for a failed run, the reason that it has on record."""
    from orchestrator.api import logs, state

    if target is not None:
        path = Path(target)
        if target == "-" or (path.exists() and not path.is_dir()):
            return logs.diagnose(target), None
        if target not in state.run_names() and target not in (names := state.all_run_names()):
            hint = "give a log file, or a name from `clusterctl runs`"
            if match := closest(target, names):
                hint = f"did you mean {match}?"
            if path.is_dir():
                raise BadInput(f"{target} is a folder", hint)
            raise BadInput(f"there is no file or run '{target}'", hint)
    from orchestrator.api.runs import get

    run = get(target)
    status = run.status()
    return run.diagnose(), status.reason if status.state == "failed" else None


def diagnoses_json(found: "Sequence[Diagnosis]") -> list[dict[str, Any]]:
    return [asdict(each) for each in found]


def print_diagnoses(found: "Sequence[Diagnosis]", stream: TextIO) -> None:
    """The root cause in full, and the rest in a line each."""
    if not found:
        return
    root = found[0]
    is_warning = root.rank == "warning"
    label = paint("warning:" if is_warning else "cause:", "yellow" if is_warning else "red", stream)
    lines = [
        f"{label} {root.cause} [{root.category}]",
        *([f"  host: {root.host}"] if root.host else []),
        *([f"  peer: {root.peer}"] if root.peer else []),
        f"  line {root.line}: {textwrap.indent(root.evidence, '    ').lstrip()}",
        f"  fix: {root.fix}",
    ]
    if root.rank not in ("warning", "unknown") and root.category != "unknown":
        lines.append(f"  a retry {'may' if root.retryable else 'will not'} help")
    lines += [f"also, line {each.line}: {each.cause} [{each.category}]" for each in found[1:]]
    print("\n".join(lines), file=stream)
