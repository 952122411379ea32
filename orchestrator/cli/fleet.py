"""`fleet` and `dstack`."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from orchestrator.cli import dry_runs, options
from orchestrator.cli.output import print_json, print_table
from orchestrator.cli.ray import run_with
from orchestrator.errors import BadInput, refuse_together

if TYPE_CHECKING:
    from orchestrator.api.fleet import FleetStatus
    from orchestrator.models.cluster import Host

app = typer.Typer(help="Inspect hosts and register them with dstack.")


@app.command()
def up(
    hosts: options.Hosts = None,
    file: options.HostFile = None,
    name: Annotated[str | None, Option("--name", help="The fleet's name.")] = None,
    controller: Annotated[
        str | None,
        Option("--controller", metavar="HOST", help="Keep the fleet and its queue on this host."),
    ] = None,
    user: options.User = None,
    port: options.Port = None,
    key: options.Key = None,
    jump: options.Jump = None,
    network: Annotated[
        str | None, Option("--network", metavar="CIDR", help="The network between the hosts.")
    ] = None,
    checkpoint_dir: options.CheckpointDir = None,
    cache_dir: Annotated[
        str | None, Option("--cache-dir", metavar="DIR", help="For models, data and builds.")
    ] = None,
    env: options.Env = None,
    skip_check: options.SkipCheck = False,
    force: Annotated[
        bool,
        Option("--force", help="Overwrite edited files, and take hosts from another fleet."),
    ] = False,
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Inspect the hosts, write the fleet's YAML and apply it."""
    from orchestrator.api import fleet as api

    given: api.FleetOptions = {
        "file": file,
        "name": name,
        "controller": controller,
        "user": user,
        "port": port,
        "key": key,
        "jump": jump,
        "network": network,
        "checkpoint_dir": checkpoint_dir,
        "cache_dir": cache_dir,
        "skip_check": skip_check,
        "force": force,
        "env": options.env(env),
    }
    if dry_run:
        dry_runs.print_files(api.plan_fleet(hosts or [], **given), json)
        return
    _print_fleet(api.fleet_up(hosts or [], **given), json)
    if not json:
        print("next: clusterctl rccl-check")


@app.command()
def status(fleet_name: options.FleetName = None, json: options.Json = False) -> None:
    """Show each host, and its run, owner or fault."""
    from orchestrator.api.fleet import fleet_status

    _print_fleet(fleet_status(fleet_name), json)


@app.command()
def down(
    fleet_name: options.FleetName = None, force: options.EndJobs = False, json: options.Json = False
) -> None:
    """Stop all that clusterctl started. Checkpoints and caches stay on the hosts."""
    from orchestrator.api.fleet import commands_that_save, fleet_down

    fleet = fleet_down(fleet_name, force=force)
    unsaved = commands_that_save(fleet) if fleet else {}
    if json:
        listed = [{"name": name, "command": command} for name, command in unsaved.items()]
        print_json({"name": fleet and fleet.name, "state": "down", "unsaved": listed})
    elif fleet:
        print(f"{fleet.name} is down; its hosts keep {fleet.checkpoint_dir} and {fleet.cache_dir}")
        if unsaved:
            print("only the hosts have these runs' results; before you give them back:")
            print("\n".join(f"  {command}" for command in unsaved.values()))
    else:
        print("there is no fleet")


def connect(
    host: Annotated[str | None, Argument(metavar="HOST", help="The team's controller.")] = None,
    leave: Annotated[bool, Option("--leave", help="Stop using the controller.")] = False,
    user: options.User = None,
    port: options.Port = None,
    key: options.Key = None,
    jump: options.Jump = None,
    json: options.Json = False,
) -> None:
    """Use a controller's fleets and runs from this machine."""
    from orchestrator.api import fleet as api

    result: dict[str, object]
    if leave:
        login = {"--user": user, "--port": port, "--key": key, "--jump": jump}
        refuse_together("--leave", {"HOST": host, **login})
        left = api.disconnect()
        result, text = {"controller": None}, f"left {left}" if left else "there is no controller"
    elif host is None:
        raise BadInput("no controller was named", "clusterctl connect HOST")
    else:
        names = api.connect(host, user=user, port=port, key=key, jump=jump)
        result = {"controller": host, "fleets": names}
        text = f"connected to {host}, which keeps {', '.join(names) or 'no fleet'}"
    if json:
        print_json(result)
    else:
        print(text)


def describe_rails(host: "Host") -> str:
    from orchestrator.node.host.probe import NIC_DRIVERS

    rails, count = host.fabric.live_rails, host.fabric.rail_count
    if not rails:
        return f"0 of {count} NICs working" if count else "none"
    rates = "/".join(f"{rate:g}" for rate in sorted({nic.rate_gbps for nic in rails}))
    return f"{len(rails)} x {NIC_DRIVERS[rails[0].pci.vendor]}, {rates} Gb/s"


def host_json(host: "Host", overrides: Mapping[str, str]) -> dict[str, Any]:
    models, fabric = host.gpu_models, host.fabric
    settings = fabric.settings(overrides)
    return {
        "name": host.name,
        "address": host.address,
        "gpu": {
            "model": models[0].name if models else None,
            "count": len(models),
            "target": models[0].target if models else None,
        },
        "nics": [
            {
                "name": nic.name,
                "netdev": nic.netdev,
                "pci": nic.pci.address,
                "rate_gbps": nic.rate_gbps,
                "active": nic.active,
                "back_end": nic in fabric.rails,
            }
            for nic in host.facts.rdma_nics
        ],
        "provider": fabric.provider and fabric.provider.path,
        "env": {name: each.value for name, each in settings.items()},
        "env_sources": {name: each.source for name, each in settings.items()},
    }


def _use_json(status: "FleetStatus", host: str) -> dict[str, str | None]:
    hold = status.holders.get(host)
    return {
        "state": status.states[host],
        "run": hold.name if hold and hold.kind == "run" else None,
        "held_by": hold.name if hold and hold.kind != "run" else None,
        "owner": hold.owner if hold else None,
        "fault": status.faults.get(host),
    }


def _print_fleet(status: "FleetStatus", as_json: bool) -> None:
    fleet = status.fleet
    uses = {host.name: _use_json(status, host.name) for host in fleet.hosts}
    if as_json:
        print_json(
            {
                "name": fleet.name,
                "server": fleet.server.model_dump(),
                "checkpoint_dir": fleet.checkpoint_dir,
                "checkpoints_shared": fleet.checkpoints_shared,
                "hosts": [host_json(host, fleet.env) | uses[host.name] for host in fleet.hosts],
                "queued": status.queued,
                "controller": status.controller,
            }
        )
        return
    kind = "the embedded dstack server" if fleet.server.embedded else "the dstack server"
    where = f" of the controller {status.controller}" if status.controller else ""
    print(f"{fleet.name}, on {kind} at {fleet.server.url}{where}")
    more = ["RUN", "OWNER"] if status.holders else []
    rows = []
    for host in fleet.hosts:
        use = uses[host.name]
        state = "out of service" if use["fault"] else use["state"]
        row = [host.name, state, host.gpu_summary or "none", describe_rails(host), host.address]
        rows.append([*row, *[use["run"] or use["held_by"], use["owner"]][: len(more)]])
    print_table(("HOST", "STATE", "GPUS", "RDMA", "ADDRESS", *more), rows)
    for name, fault in status.faults.items():
        print(f"{name} is out of service until `clusterctl doctor` passes it: {fault}")
    if status.queued:
        print(f"queued: {len(status.queued)}, and {status.queued[0]} is next")
    print(status.describe_checkpoints())


def dstack(
    arguments: Annotated[list[str] | None, Argument(metavar="[ARGUMENT]...")] = None,
    fleet_name: options.FleetName = None,
) -> None:
    """Run dstack's own command line against the fleet's server."""
    from orchestrator.api.fleet import dstack_env

    beside_python = Path(sys.executable).with_name("dstack")
    program = str(beside_python) if beside_python.exists() else "dstack"
    with dstack_env(fleet_name) as env:
        status = run_with(env, [program, *(arguments or [])])
    raise typer.Exit(status)
