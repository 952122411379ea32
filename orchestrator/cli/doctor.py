"""`doctor`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from orchestrator.cli import options
from orchestrator.cli.fleet import describe_rails, host_json
from orchestrator.cli.ignored_flags import warn_ignored
from orchestrator.cli.output import paint, print_json, print_problems
from orchestrator.errors import Problem

if TYPE_CHECKING:
    from orchestrator.api.fleet import Examination


def doctor(
    hosts: options.Hosts = None,
    file: options.HostFile = None,
    sysroot: Annotated[
        Path | None, Option("--sysroot", metavar="DIR", help="Read a copy of a host's files.")
    ] = None,
    fleet_name: options.FleetName = None,
    user: options.User = None,
    port: options.Port = None,
    key: options.Key = None,
    jump: options.Jump = None,
    json: options.Json = False,
) -> None:
    """Check each host, changing nothing, and show the settings that a job there would get."""
    from orchestrator.api import fleet as api

    login = {"--user": user, "--port": port, "--key": key, "--jump": jump}
    if sysroot:
        warn_ignored("with --sysroot", login)
        found = api.doctor(hosts or [], sysroot=sysroot, fleet=fleet_name, file=file)
    elif hosts or file:
        warn_ignored("when hosts are named", {"--fleet": fleet_name})
        found = api.doctor(hosts or [], file=file, user=user, port=port, key=key, jump=jump)
    else:
        warn_ignored("for the fleet, whose logins are on record; name the hosts instead", login)
        found = api.doctor(fleet=fleet_name)
    faulty = [
        name for name, own in found.findings.items() if any(f.severity == "error" for f in own)
    ]
    if json:
        print_json(_as_json(found))
    else:
        _print(found, [*faulty, *found.unreachable])
    print_problems(
        [Problem(f"{name}: {error}", error.hint) for name, error in found.unreachable.items()]
    )
    raise typer.Exit(
        max([int(bool(faulty)), *(error.exit_status for error in found.unreachable.values())])
    )


def _as_json(found: "Examination") -> dict[str, Any]:
    return {
        "hosts": [
            host_json(host, found.env)
            | {"findings": [asdict(f) for f in found.findings[host.name]]}
            for host in found.hosts
        ],
        "unreachable": [
            {"name": name, "message": str(error), "fix": error.hint}
            for name, error in found.unreachable.items()
        ],
    }


def _print(found: "Examination", faulty: list[str]) -> None:
    everything = [finding for own in found.findings.values() for finding in own]
    unknown = sum(finding.unknown for finding in everything)
    warnings = sum(finding.severity == "warning" for finding in everything) - unknown
    verdict = (
        f"{paint('FAIL', 'red')}  errors on {', '.join(faulty)}"
        if faulty
        else f"{paint('PASS', 'green')}  no errors"
    )
    print(f"{verdict}; warnings: {warnings}; unknown: {unknown}")
    for host in found.hosts:
        print(f"\n{host.name}: GPUs {host.gpu_summary or 'none'}; RDMA {describe_rails(host)}")
        for finding in found.findings[host.name]:
            if finding.unknown:
                print(f"  {finding.message} ({finding.fix})")
            else:
                label = paint(
                    f"{finding.severity}:", "red" if finding.severity == "error" else "yellow"
                )
                print(f"  {label} {finding.message}\n    fix: {finding.fix}")
        print("  a job here gets:")
        for name, setting in host.fabric.settings(found.env).items():
            print(f"    {name}={setting.value}  ({setting.source})")
