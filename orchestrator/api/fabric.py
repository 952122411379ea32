"""The fabric check: on a fleet, on a saved log, and its history."""

from dataclasses import replace
from pathlib import Path

from pydantic import PositiveInt
from typing_extensions import Unpack

from orchestrator.api import arguments
from orchestrator.api.arguments import PlacementOptions, adopting, checked
from orchestrator.api.logs import open_log
from orchestrator.commands import rccl_check as command
from orchestrator.controller import session, transfer
from orchestrator.errors import BadInput, refuse_together
from orchestrator.planning import check_task, placement
from orchestrator.planning.check_task import CheckOptions
from orchestrator.provision.preflight import FabricCheckFailed
from orchestrator.rccl.report import CheckReport
from orchestrator.store.checks import CheckRecord, recent_checks
from orchestrator.store.controller import load_link
from orchestrator.store.fleets import require_fleet
from orchestrator.store.generated import sealed
from orchestrator.util.text import decode

__all__ = ["FabricCheckFailed", "check_history", "plan_check", "rccl_check"]
_FOR_FLEETS = ("image", "binary", "nodes", "env", "deep", "exclude", "time_limit", "fleet")


class RcclCheckOptions(PlacementOptions, total=False):
    from_log: str | Path | None
    allow_tcp: bool
    min_busbw: float | None
    image: str | None
    binary: str | None
    deep: bool
    time_limit: PositiveInt | None
    html: Path | None
    force: bool


@adopting
def rccl_check(**options: Unpack[RcclCheckOptions]) -> CheckReport:
    """Measures all_reduce over every GPU, or judges a saved log. A bad verdict raises nothing."""
    settings, where = _settings(options), arguments.placement(options)
    if html := options.get("html"):
        arguments.require_writable(html)
    if (file := options.get("from_log")) is not None:
        report = _judge_log(file, settings, options)
    else:
        link, force = load_link(), options.get("force", False)
        report = transfer.generating(link, command.check_fleet, where, settings, force)
        if link and report.log_file:
            report = replace(report, log_file=link.shown(report.log_file))
    if html:
        from orchestrator.reports.fabric import check_page

        arguments.write_page(html, check_page(report))
    return report


@checked
def plan_check(**options: Unpack[RcclCheckOptions]) -> dict[str, str]:
    """The files that `rccl_check` would apply, by path."""
    refuse_together("--dry-run", {"--from-log": options.get("from_log")})
    settings = _settings(options)
    cluster = placement.place_for_dry_run(arguments.placement(options))
    return sealed(check_task.render(cluster, settings).files)


@checked
def check_history(fleet: str | None = None) -> list[CheckRecord]:
    """Newest first."""
    link = load_link()
    found = session.call(link, _history, fleet)
    for check, log_file in found:
        check.log_elsewhere = link.shown(log_file) if link else None
    return [check for check, _ in found]


def _history(fleet: str | None) -> list[tuple[CheckRecord, Path]]:
    return [(each, each.log_file) for each in recent_checks(fleet or require_fleet(None).name)]


def _settings(options: RcclCheckOptions) -> CheckOptions:
    if options.get("allow_tcp") and options.get("from_log") is None:
        raise BadInput("--allow-tcp goes with --from-log", "on a fleet: --env NCCL_IB_DISABLE=1")
    return CheckOptions(
        min_busbw=options.get("min_busbw"),
        image=options.get("image"),
        binary=options.get("binary"),
        time_limit=options.get("time_limit"),
        deep=options.get("deep", False),
    )


def _judge_log(file: str | Path, settings: CheckOptions, options: RcclCheckOptions) -> CheckReport:
    refuse_together("--from-log", {arguments.flag(key): options.get(key) for key in _FOR_FLEETS})
    with open_log(file) as log:
        text = decode(log.read())
    html = options.get("html")
    if html and file != "-" and html.exists() and html.samefile(file):
        raise BadInput("--html would overwrite the log", "name another file")
    tcp = options.get("allow_tcp", False)
    return command.judge_log(text, str(file), options.get("gpu"), settings, tcp)
