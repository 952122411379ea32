"""`fleet up --controller` and `connect`."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from orchestrator.clients.ssh.config import resolve_login
from orchestrator.commands import fleet as command
from orchestrator.commands.fleet import FleetRequest
from orchestrator.controller import install, logins, moving, session, transfer
from orchestrator.errors import BadInput
from orchestrator.hosts.inventory import HostSpec
from orchestrator.models.cluster import Fleet, Login
from orchestrator.provision import inspection
from orchestrator.store import controller, fleets
from orchestrator.store.controller import Link

log = logging.getLogger(__name__)


def _logged_in_once(spec: HostSpec, earlier: Link | None) -> Link:
    """The login finds the key that works, and puts the host's own on file."""
    with inspection.connected({spec.name: resolve_login(spec)}) as connections:
        login = connections[spec.name].login
    return Link(name=spec.name, login=login, logins=earlier.logins if earlier else {})


def refresh(link: Link) -> Link:
    link = link.model_copy(update={"fleets": session.call(link, fleets.all_fleets)})
    controller.save_link(link)
    return link


def connect(spec: HostSpec) -> Link:
    if own := fleets.fleet_names():
        raise BadInput(
            f"this machine keeps the fleet {own[0]} itself",
            f"move it with `clusterctl fleet up --controller {spec.name}`, or set CLUSTERCTL_HOME "
            "to another folder for the controller's",
        )
    return refresh(_logged_in_once(spec, controller.load_link()))


def up(request: FleetRequest, spec: HostSpec | None) -> str:
    """With no hosts it upgrades the controller, or moves the fleet. Returns the fleet's name."""
    earlier = controller.load_link()
    before = moving.fleet_to_move(request)
    if not (before or (spec and earlier and earlier.fleets)):
        command.require_hosts(request.inventory)
    link = _logged_in_once(spec, earlier) if spec else earlier
    assert link
    if earlier and earlier.fleets and not logins.is_at(earlier.login, link.login):
        before = _left_by(earlier, link, request)
    if spec:
        with transfer.logged_in(link) as connection:
            install.install(connection, link.name)
        session.close_all()
    if not (before or request.inventory.hosts):
        kept = refresh(link).fleets
        return request.inventory.name or fleets.required(next(iter(kept), None)).name
    moving.require_free_names(link, before)
    request, own_logins = _completed(request, before)
    with logins.authorized(link, own_logins, request.force) as theirs:
        link = link.model_copy(update={"logins": link.logins | own_logins})
        if before:
            moving.move(link, before)
        # From here on it may have a fleet, which `fleet down` has to find.
        controller.save_link(link)
        request = replace(request, logins=theirs)
        name = transfer.generating(link, _up_here, request, _named_variables(request))
    controller.forget_moving_fleet()
    if any(logins.is_at(each, link.login) for each in own_logins.values()):
        log.warning(
            "the controller %s is one of the GPU hosts: while it is away, no fault is recovered "
            "and no queued run starts. A host without GPUs is safer",
            link.name,
        )
    refresh(link)
    return name


def dry_run(request: FleetRequest, spec: HostSpec | None) -> dict[str, str]:
    earlier = controller.load_link()
    link = Link(name=spec.name, login=resolve_login(spec)) if spec else earlier
    assert link
    known = earlier.fleets if earlier else fleets.all_fleets()
    before = next((each for each in known if moving.is_meant(each, request)), None)
    if before and earlier:
        before = _with_own_logins(before, earlier)
    request, own_logins = _completed(request, before)
    theirs = {name: logins.for_controller(link, each) for name, each in own_logins.items()}
    return command.dry_run(replace(request, logins=theirs))


def _with_own_logins(fleet: Fleet, link: Link) -> Fleet:
    hosts = [
        host.model_copy(update={"login": logins.own(link, host.name, host.login)})
        for host in fleet.hosts
        if host.login
    ]
    return fleet.model_copy(update={"hosts": hosts})


def _left_by(lost: Link, link: Link, request: FleetRequest) -> Fleet | None:
    """The fleet of a controller that is being replaced, without that host if it was one."""
    if not request.force:
        raise BadInput(
            f"the controller of {lost.fleets[0].name} is {lost.name}",
            f"if that is lost for good, --force has {link.name} take the hosts and their runs over",
        )
    fleet = next((f for f in lost.fleets if request.inventory.name in (None, f.name)), None)
    if fleet is None:
        return None
    fleet = _with_own_logins(fleet, lost)
    fleet.hosts = [h for h in fleet.hosts if h.login and not logins.is_at(h.login, lost.login)]
    return fleet


def _named_variables(request: FleetRequest) -> dict[str, str]:
    """dstack fills a bare name in a fleet file's env from the shell that applies it."""
    listed = request.inventory.passed_on.get("env")
    names = listed if isinstance(listed, list) else []
    return {name: os.environ[name] for name in names if name in os.environ}


def _up_here(request: FleetRequest, variables: Mapping[str, str]) -> str:
    os.environ.update(variables)
    return command.up(request).name


def _completed(
    request: FleetRequest, before: Fleet | None
) -> tuple[FleetRequest, dict[str, Login]]:
    """What is not given is as the fleet had it, which this controller has never seen."""
    inventory, source = request.inventory, request.source_file
    own_logins = inspection.resolve_logins(inventory.hosts)
    if before and not inventory.hosts:
        own_logins = inspection.logins_of(before.hosts)
        specs = [HostSpec(host.name, internal_ip=host.address) for host in before.hosts]
        inventory = replace(inventory, hosts=specs)
    if before:
        request = replace(
            request,
            checkpoint_dir=request.checkpoint_dir or before.checkpoint_dir,
            cache_dir=request.cache_dir or before.cache_dir,
            env=request.env or before.env,
        )
        inventory = replace(inventory, name=before.name)
    if source and source.resolve().is_relative_to(Path.cwd()):
        source = source.resolve().relative_to(Path.cwd())
    return replace(request, inventory=inventory, source_file=source), own_logins
