"""Hosts: checking them, and making a fleet of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict, Unpack

from orchestrator.api.arguments import adopting, checked
from orchestrator.commands import doctor as doctor_command
from orchestrator.commands import fleet as command
from orchestrator.commands.doctor import Examination
from orchestrator.errors import refuse_together
from orchestrator.hosts.inventory import HostSpec, Inventory, parse_host
from orchestrator.models.cluster import Fleet
from orchestrator.models.validation import check_env
from orchestrator.provision import dstack_server, inspection, registration
from orchestrator.runs.occupancy import Occupancy
from orchestrator.store.fleets import find_fleet, require_fleet
from orchestrator.store.generated import sealed
from orchestrator.store.host_states import Hold

__all__ = [
    "Examination",
    "FleetStatus",
    "doctor",
    "dstack_env",
    "fleet_down",
    "fleet_status",
    "fleet_up",
    "plan_fleet",
]


class LoginOptions(TypedDict, total=False):
    file: Path | None
    user: str | None
    port: Annotated[int, Field(ge=1, le=65535)] | None
    key: str | None
    jump: str | None


class FleetOptions(LoginOptions, total=False):
    name: str | None
    network: str | None
    checkpoint_dir: str | None
    cache_dir: str | None
    env: Mapping[str, str] | None
    skip_check: bool
    force: bool


@dataclass(frozen=True)
class FleetStatus:
    fleet: Fleet
    # Each host's state in dstack, by name.
    states: dict[str, str]
    # The hosts that a run or a command has, and those that are out of service, with the reason.
    holders: dict[str, Hold]
    faults: dict[str, str]
    queued: list[str]

    def describe_checkpoints(self) -> str:
        fleet = self.fleet
        return inspection.describe_checkpoints(
            fleet.checkpoint_dir, fleet.checkpoints_shared, len(fleet.hosts)
        )


@adopting
def doctor(
    hosts: Sequence[str] = (),
    *,
    sysroot: Path | None = None,
    fleet: str | None = None,
    **options: Unpack[LoginOptions],
) -> Examination:
    """Checks these hosts, or else the fleet's, and returns those that pass to service."""
    if sysroot:
        others = {"HOST": list(hosts), "--file": options.get("file"), "--fleet": fleet}
        refuse_together("--sysroot", others)
        return doctor_command.of_sysroot(sysroot)
    if hosts or options.get("file"):
        return doctor_command.of_new_hosts(_inventory(hosts, options))
    return doctor_command.of_fleet(require_fleet(fleet))


@adopting
def fleet_up(hosts: Sequence[str] = (), **options: Unpack[FleetOptions]) -> FleetStatus:
    """Inspects the hosts, writes the fleet's YAML and applies it."""
    return _status(command.up(_request(hosts, options)))


@checked
def plan_fleet(hosts: Sequence[str] = (), **options: Unpack[FleetOptions]) -> dict[str, str]:
    """The file that `fleet_up` would apply, by its path."""
    return sealed(command.dry_run(_request(hosts, options)))


@adopting
def fleet_status(fleet: str | None = None) -> FleetStatus:
    return _status(require_fleet(fleet))


def _status(fleet: Fleet) -> FleetStatus:
    view = Occupancy(fleet.name)
    holders = {host: hold for host in view.hosts if (hold := view.holder_of(host))}
    states = registration.host_states(dstack_server.connect(fleet.server), fleet)
    return FleetStatus(fleet, states, holders, view.faults, view.queued)


@adopting
def fleet_down(fleet: str | None = None, *, force: bool = False) -> Fleet | None:
    """Stops all that clusterctl started. Returns the fleet, if there was one."""
    found = find_fleet(fleet)
    command.down(found, force)
    return found


def commands_that_save(fleet: Fleet) -> dict[str, str]:
    """By run, for those whose only copy is on the fleet's hosts."""
    return {
        each.name: f"clusterctl export {each.name}"
        if each.status.has_unsaved_work
        else f"clusterctl download {each.name}"
        for each in command.unsaved_runs(fleet)
    }


def dstack_env(fleet: str | None) -> Mapping[str, str]:
    """The variables that point dstack's command line at the fleet's server."""
    return dstack_server.credentials_for(require_fleet(fleet).server).env


def _inventory(hosts: Sequence[str], options: LoginOptions) -> Inventory:
    jump = options.get("jump")
    through = parse_host(jump, "--jump: ") if jump else None
    defaults = HostSpec("", options.get("user"), options.get("port"), options.get("key"), through)
    return command.read_inventory(hosts, options.get("file"), defaults)


def _request(hosts: Sequence[str], options: FleetOptions) -> command.FleetRequest:
    inventory = _inventory(hosts, options)
    return command.FleetRequest(
        replace(
            inventory,
            name=options.get("name") or inventory.name,
            network=options.get("network") or inventory.network,
        ),
        source_file=options.get("file"),
        checkpoint_dir=options.get("checkpoint_dir"),
        cache_dir=options.get("cache_dir"),
        env=check_env(dict(options.get("env") or {})),
        force=options.get("force", False),
        skip_check=options.get("skip_check", False),
    )
