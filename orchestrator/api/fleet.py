"""Hosts: checking them, and making a fleet of them."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict, Unpack

from orchestrator.api.arguments import adopting, checked
from orchestrator.commands import doctor as doctor_command
from orchestrator.commands import fleet as command
from orchestrator.commands.doctor import Examination
from orchestrator.controller import fleet as controller_fleet
from orchestrator.controller import session, transfer
from orchestrator.errors import refuse_together
from orchestrator.hosts.inventory import HostSpec, Inventory, parse_host
from orchestrator.models.cluster import Fleet
from orchestrator.models.validation import check_env
from orchestrator.planning.training_task import secrets_from_shell
from orchestrator.provision import dstack_server, inspection, registration
from orchestrator.runs.occupancy import Occupancy
from orchestrator.store.controller import forget_link, forget_moving_fleet, load_link
from orchestrator.store.fleets import find_fleet, require_fleet
from orchestrator.store.generated import sealed
from orchestrator.store.host_states import Hold

__all__ = [
    "Examination",
    "FleetStatus",
    "connect",
    "disconnect",
    "doctor",
    "dstack_env",
    "fleet_down",
    "fleet_status",
    "fleet_up",
    "plan_fleet",
]


class SshOptions(TypedDict, total=False):
    user: str | None
    port: Annotated[int, Field(ge=1, le=65535)] | None
    key: str | None
    jump: str | None


class LoginOptions(SshOptions, total=False):
    file: Path | None


class FleetOptions(LoginOptions, total=False):
    name: str | None
    controller: str | None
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
    controller: str | None = None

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
    login = {f"--{key}": options.get(key) for key in SshOptions.__annotations__}
    if sysroot:
        others = {"HOST": list(hosts), "--file": options.get("file"), "--fleet": fleet}
        refuse_together("--sysroot", others | login)
        return doctor_command.of_sysroot(sysroot)
    if hosts or options.get("file"):
        refuse_together("HOST or --file", {"--fleet": fleet})
        return doctor_command.of_new_hosts(_inventory(hosts, options))
    refuse_together("the fleet's hosts", login)
    return session.on_fleet(fleet, doctor_command.of_fleet)


@adopting
def fleet_up(hosts: Sequence[str] = (), **options: Unpack[FleetOptions]) -> FleetStatus:
    """Inspects the hosts, writes the fleet's YAML and applies it."""
    request, spec = _request(hosts, options), _controller(options.get("controller"), options)
    if spec is None and load_link() is None:
        return _status(command.up(request))
    return fleet_status(controller_fleet.up(request, spec))


@checked
def plan_fleet(hosts: Sequence[str] = (), **options: Unpack[FleetOptions]) -> dict[str, str]:
    """The file that `fleet_up` would apply, by its path."""
    request, spec = _request(hosts, options), _controller(options.get("controller"), options)
    if spec is None and load_link() is None:
        return sealed(command.dry_run(request))
    return sealed(controller_fleet.dry_run(request, spec))


@checked
def connect(host: str, **options: Unpack[SshOptions]) -> list[str]:
    """From now on this machine uses that controller. Returns the names of its fleets."""
    spec = _controller(host, options)
    assert spec
    return [fleet.name for fleet in controller_fleet.connect(spec).fleets]


def disconnect() -> str | None:
    """Returns the controller's name, if there was one. Its runs go on."""
    link = load_link()
    session.close_all()
    forget_link()
    return link.name if link else None


@adopting
def fleet_status(fleet: str | None = None) -> FleetStatus:
    link = load_link()
    return replace(session.on_fleet(fleet, _status), controller=link.name if link else None)


def _status(fleet: Fleet) -> FleetStatus:
    view = Occupancy(fleet.name)
    holders = {host: hold for host in view.hosts if (hold := view.holder_of(host))}
    states = registration.host_states(dstack_server.connect(fleet.server), fleet)
    return FleetStatus(fleet, states, holders, view.faults, view.queued)


@adopting
def fleet_down(fleet: str | None = None, *, force: bool = False) -> Fleet | None:
    """Stops all that clusterctl started. Returns the fleet, if there was one."""
    link = load_link()
    found = session.call(link, _down, fleet, force)
    if link:
        controller_fleet.refresh(link)
    forget_moving_fleet()
    return found


def _down(fleet: str | None, force: bool) -> Fleet | None:
    found = find_fleet(fleet)
    command.down(found, force)
    return found


def commands_that_save(fleet: Fleet) -> dict[str, str]:
    """By run, for those whose only copy is on the fleet's hosts."""
    return {
        each.name: f"clusterctl export {each.name}"
        if each.status.has_unsaved_work
        else f"clusterctl download {each.name}"
        for each in session.call(load_link(), command.unsaved_runs, fleet)
    }


def dstack_env(fleet: str | None) -> contextlib.AbstractContextManager[Mapping[str, str]]:
    """The variables that point dstack's command line at the fleet's server."""
    return transfer.forwarded(load_link(), _dstack_env, fleet)


@contextlib.contextmanager
def _dstack_env(fleet: str | None) -> Iterator[Mapping[str, str]]:
    yield dstack_server.credentials_for(require_fleet(fleet).server).env


def _controller(host: str | None, options: SshOptions) -> HostSpec | None:
    if host is None:
        return None
    spec, defaults = parse_host(host, "the controller: "), _defaults(options)
    jump = defaults.jump
    is_jump = jump is not None and jump.name == spec.name and spec.port in (None, jump.port or 22)
    return spec.with_defaults(replace(defaults, jump=None) if is_jump else defaults)


def _defaults(options: SshOptions) -> HostSpec:
    jump = options.get("jump")
    through = parse_host(jump, "--jump: ") if jump else None
    return HostSpec("", options.get("user"), options.get("port"), options.get("key"), through)


def _inventory(hosts: Sequence[str], options: LoginOptions) -> Inventory:
    return command.read_inventory(hosts, options.get("file"), _defaults(options))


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
        # For the runs that it finds on hosts which it takes over.
        secrets=secrets_from_shell([]) if options.get("force") else {},
    )
