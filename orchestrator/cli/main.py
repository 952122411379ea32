"""The command line's root, and the one place where errors become exit statuses."""

import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from orchestrator import __version__
from orchestrator.cli import (
    checkpoints,
    diagnose,
    doctor,
    fleet,
    housekeeping,
    lint,
    metrics,
    ray,
    rccl_check,
    recipes,
    results,
    runs,
    stacks,
    submit,
)
from orchestrator.cli.output import ProgressHandler, print_json, print_problems
from orchestrator.errors import BadInput, ClusterctlError

_SECTIONS = {
    "Hosts": ("fleet", "connect", "doctor", "rccl-check", "usage", "ray", "dstack"),
    "Training": ("submit", "recipes", "runs", "status", "logs", "stop", "resume", "rm"),
    "Results": ("export", "download", "samples", "metrics", "report", "checkpoints", "ui"),
    "Troubleshooting": ("diagnose", "stacks", "shell", "lint"),
}


class _ByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                rows = [(f"{n:11}", self.commands[n].get_short_help_str(120)) for n in names]
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_ByJob,
    help="From SSH access on AMD Instinct servers to a verified training run.\n\n\b\n"
    "  clusterctl fleet up gpu-1 gpu-2\n  clusterctl rccl-check\n  clusterctl submit ppo-gsm8k",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_CHANGES_NOTHING = {"--dry-run", "--help", "-h"}
_USUALLY_REMOTE = {"runs", "status", "logs", "stop", "checkpoints", "samples", "stacks", "usage"}
_PASSES_WORDS_ON = {"ignore_unknown_options": True, "allow_interspersed_args": False}

app.command()(doctor.doctor)
app.command()(fleet.connect)
app.command("rccl-check")(rccl_check.rccl_check)
for _command in (
    submit.submit,
    runs.runs,
    runs.status,
    runs.logs,
    runs.stop,
    submit.resume,
    checkpoints.checkpoints,
    metrics.metrics,
    metrics.report,
    runs.ui,
    diagnose.diagnose,
    stacks.stacks,
    lint.lint,
    results.export,
    results.download,
    results.samples,
    housekeeping.shell,
    housekeeping.usage,
    housekeeping.rm,
):
    app.command()(_command)
app.command(context_settings=_PASSES_WORDS_ON, add_help_option=False)(fleet.dstack)
app.add_typer(fleet.app, name="fleet")
app.add_typer(ray.app, name="ray")
app.add_typer(recipes.app, name="recipes")


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(f"clusterctl {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())
    elif not _CHANGES_NOTHING & set(context.obj):
        from orchestrator.api.state import adopt_orphans, open_early

        if context.invoked_subcommand in _USUALLY_REMOTE:
            open_early()
        adopt_orphans()


def run(argv: Sequence[str]) -> int:
    # At Python's usual threshold, the collector goes over a large fleet's facts again and again.
    gc.set_threshold(100_000)
    logger = logging.getLogger("orchestrator")
    logger.handlers, logger.propagate = [ProgressHandler()], False
    logger.setLevel(logging.INFO)
    try:
        return int(
            app(args=list(argv), prog_name="clusterctl", standalone_mode=False, obj=argv) or 0
        )
    except ClusterctlError as error:
        refusal = error
    except typer.TyperException as error:
        usage = getattr(error, "ctx", None)
        message = getattr(error, "format_message", error.__str__)()
        refusal = BadInput(message, f"{usage.command_path if usage else 'clusterctl'} --help")
    except OSError as error:
        if error.filename is None:
            raise
        refusal = BadInput.from_os_error(error)
    print_problems(refusal.problems)
    result: dict[str, object] = {"error": {"message": str(refusal), "hint": refusal.hint}}
    if refusal.log:
        from orchestrator.diagnosis.causes import diagnose_text

        found = diagnose_text(refusal.log)
        diagnose.print_diagnoses(found, sys.stderr)
        result["findings"] = diagnose.diagnoses_json(found)
    if "--json" in argv:
        print_json(result)
    return refusal.exit_status


def main() -> None:
    # A closed terminal or a `kill` is treated like Ctrl-C, so that tunnels are closed.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a log's text must not crash an ASCII terminal
        sys.stdout.reconfigure(errors="replace")
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 128 + signal.SIGPIPE
    gc.freeze()  # collecting on the way out would take a tenth of a dry run's time
    sys.exit(status)
