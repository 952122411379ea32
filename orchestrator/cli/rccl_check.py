"""`rccl-check`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from orchestrator.cli import dry_runs, options
from orchestrator.cli.diagnose import diagnoses_json, print_diagnoses
from orchestrator.cli.ignored_flags import warn_ignored
from orchestrator.cli.output import paint, print_json, print_table
from orchestrator.errors import refuse_together

if TYPE_CHECKING:
    from orchestrator.rccl.report import CheckReport

_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow"}


def rccl_check(
    from_log: Annotated[
        str | None, Option("--from-log", metavar="FILE", help="Judge saved output; - is stdin.")
    ] = None,
    gpu: options.Gpu = None,
    min_busbw: options.MinBusbw = None,
    allow_tcp: Annotated[
        bool, Option("--allow-tcp", help="With --from-log: the hosts have no RDMA.")
    ] = False,
    image: Annotated[
        str | None, Option("--image", help="An image that has all_reduce_perf built in.")
    ] = None,
    binary: Annotated[
        str | None, Option("--binary", metavar="PATH", help="all_reduce_perf in the container.")
    ] = None,
    deep: Annotated[
        bool, Option("--deep", help="Measure hosts, pairs and rails even after a pass.")
    ] = False,
    time_limit: Annotated[
        int | None, Option("--time-limit", metavar="SECONDS", min=1, help="For each measurement.")
    ] = None,
    html: Annotated[
        Path | None, Option("--html", metavar="FILE", help="Also write the result as one page.")
    ] = None,
    history: Annotated[bool, Option("--history", help="List the earlier checks.")] = False,
    fleet: options.FleetName = None,
    nodes: options.Nodes = None,
    exclude: options.Exclude = None,
    env: options.Env = None,
    force: options.Overwrite = False,
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Measure all_reduce over every GPU, give a verdict, and name what is at fault."""
    from orchestrator.api import fabric

    if history:
        others = {
            "--image": image,
            "--binary": binary,
            "--nodes": nodes,
            "--env": env,
            "--deep": deep,
            "--exclude": exclude,
            "--time-limit": time_limit,
            "--dry-run": dry_run,
            "--from-log": from_log,
            "--html": html,
        }
        refuse_together("--history", others)
        judging = {"--gpu": gpu, "--min-busbw": min_busbw, "--allow-tcp": allow_tcp}
        warn_ignored("with --history", {**judging, "--force": force})
        _print_history(fleet, json)
        return
    if dry_run:
        warn_ignored("with --dry-run", {"--html": html})
    elif from_log is not None:
        warn_ignored("with --from-log", {"--force": force})
    given: fabric.RcclCheckOptions = {
        "from_log": from_log,
        "allow_tcp": allow_tcp,
        "gpu": gpu,
        "min_busbw": min_busbw,
        "image": image,
        "binary": binary,
        "deep": deep,
        "time_limit": time_limit,
        "html": html,
        "fleet": fleet,
        "nodes": nodes,
        "exclude": exclude,
        "force": force,
        "env": options.env(env),
    }
    if dry_run:
        dry_runs.print_files(fabric.plan_check(**given), json)
        return
    report = fabric.rccl_check(**given)
    if json:
        print_json(report_json(report))
    else:
        print_report(report)
        if report.log_file:
            print(f"next: {_next_step(report)}")
    raise typer.Exit(0 if report.judgement.verdict == "pass" else 1)


def _next_step(report: "CheckReport") -> str:
    bad = report.judgement.bad_hosts
    if report.judgement.verdict == "pass":
        return "clusterctl submit ppo-gsm8k"
    if 0 < len(bad) < len(report.hosts):
        without = " ".join(f"--exclude {name}" for name in bad)
        return (
            f"fix that and check again, or train without it: clusterctl submit ppo-gsm8k {without}"
        )
    return f"clusterctl doctor; read {report.log_file}"


def _print_history(fleet: str | None, as_json: bool) -> None:
    from orchestrator.api.fabric import check_history

    checks = check_history(fleet)
    if as_json:
        shown = {"time", "verdict", "busbw", "reasons", "bad_hosts"}
        each = [
            c.model_dump(mode="json", include=shown)
            | {"hosts": list(c.hosts), "log": str(c.log_file)}
            for c in checks
        ]
        print_json({"checks": each})
    elif not checks:
        print("there are no checks yet")
    else:
        print_table(
            ("TIME", "VERDICT", "GB/S", "HOSTS", "BAD HOSTS"),
            [
                (
                    f"{c.time.astimezone():%Y-%m-%d %H:%M}",
                    c.verdict,
                    c.busbw,
                    len(c.hosts),
                    ", ".join(c.bad_hosts) or None,
                )
                for c in checks
            ],
        )


def report_json(report: "CheckReport") -> dict[str, Any]:
    judgement = report.judgement
    rows = [
        {
            "size_bytes": row.size_bytes,
            "busbw": row.out_of_place and row.out_of_place.busbw,
            "inplace_busbw": row.in_place and row.in_place.busbw,
            "wrong": row.wrong,
        }
        for row in judgement.rows
    ]
    out_of_place = [row.out_of_place.busbw for row in judgement.rows if row.out_of_place]
    return {
        "verdict": judgement.verdict,
        "reasons": judgement.reasons,
        "warnings": judgement.warnings,
        "rows": rows,
        "peak_busbw": max(out_of_place, default=None),
        "judged_busbw": judgement.busbw,
        "threshold": judgement.threshold and judgement.threshold.busbw,
        "threshold_source": judgement.threshold and judgement.threshold.source,
        "gpu": judgement.gpu and judgement.gpu.name,
        "ranks": judgement.ranks,
        "nodes": judgement.nodes,
        "transport": judgement.transport,
        "gpudirect_off": [{**asdict(each), "fix": each.fix} for each in judgement.gpudirect_off],
        "bad_hosts": judgement.bad_hosts,
        "culprits": [asdict(each) for each in report.isolation.culprits],
        "measurements": [
            {**asdict(each.trial), "busbw": each.busbw, "fault": each.fault}
            for each in report.isolation.results
        ],
        "earlier_busbw": report.earlier_busbw,
        "findings": diagnoses_json(report.diagnoses),
        "log": report.log_file and str(report.log_file),
    }


def print_report(report: "CheckReport") -> None:
    from orchestrator.rccl.verdict import format_size

    judgement = report.judgement
    label = judgement.verdict.upper()
    warning = paint("warning:", "yellow")
    lines = [
        f"{warning} {reason}"
        if reason in judgement.warnings and not judgement.only_slow
        else reason
        for reason in judgement.reasons
    ]
    if judgement.threshold:
        lines.append(f"threshold: {judgement.threshold.busbw:g} GB/s, {judgement.threshold.source}")
    facts = {
        "GPU": judgement.gpu and judgement.gpu.name,
        "ranks": judgement.ranks,
        "hosts": judgement.nodes,
        "transport": judgement.transport if judgement.nodes != 1 else None,
    }
    lines.append(", ".join(f"{name}: {value}" for name, value in facts.items() if value))
    indent = "\n" + " " * (len(label) + 2)
    print(f"{paint(label, _COLOURS[judgement.verdict])}  {indent.join(lines)}")
    if judgement.rows:
        print()
        print_table(
            ("size", "busbw GB/s", "in place", "wrong"),
            [
                (
                    format_size(row.size_bytes),
                    row.out_of_place and f"{row.out_of_place.busbw:.2f}",
                    row.in_place and f"{row.in_place.busbw:.2f}",
                    "unchecked" if row.wrong is None else row.wrong,
                )
                for row in judgement.rows
            ],
            right=True,
        )
    _print_fixes(report)
    print_diagnoses(report.diagnoses, sys.stdout)


def _print_fixes(report: "CheckReport") -> None:
    fixes = [(each.fix, each.host) for each in report.isolation.culprits]
    fixes += [(each.fix, each.host) for each in report.judgement.gpudirect_off]
    hosts_by_fix: dict[str, list[str]] = {}
    for fix, host in dict.fromkeys(fixes):
        hosts_by_fix.setdefault(fix, []).append(host)
    for fix, hosts in hosts_by_fix.items():
        print(f"fix: {', '.join(hosts)}: {fix}")
