"""`fleet up --controller`, `connect`, and the end of a fleet that a controller keeps."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.clients.ssh.config import resolve_login
from orchestrator.commands import fleet as command
from orchestrator.commands import take_down
from orchestrator.commands.fleet import FleetRequest
from orchestrator.controller import install, moving, session, transfer
from orchestrator.errors import BadInput, ClusterctlError
from orchestrator.hosts.inventory import HostSpec
from orchestrator.models.cluster import Fleet, Login
from orchestrator.node.host import controller_setup
from orchestrator.provision import controller_key, inspection, ownership
from orchestrator.store import controller, fleets, run_hosts
from orchestrator.store.controller import Link
from orchestrator.store.home import identity
from orchestrator.store.runs import all_runs

log = logging.getLogger(__name__)


def _logged_in_once(spec: HostSpec) -> Link:
    """The login finds the key that works, and puts the host's own on file."""
    with inspection.connected({spec.name: resolve_login(spec)}) as connections:
        return Link(name=spec.name, login=connections[spec.name].login)


def refresh(link: Link) -> Link:
    link = link.model_copy(update={"fleets": session.call(link, fleets.all_fleets)})
    controller.save_link(link)
    return link


def connect(spec: HostSpec) -> Link:
    earlier = controller.load_link()
    if own := fleets.fleet_names():
        raise BadInput(
            f"this machine keeps the fleet {own[0]} itself",
            f"move it with `clusterctl fleet up --controller {spec.name}`, or set CLUSTERCTL_HOME "
            "to another folder for the controller's",
        )
    link = _logged_in_once(spec)
    return refresh(link.model_copy(update={"logins": earlier.logins if earlier else {}}))


def leave(link: Link) -> None:
    """Once it has no fleet it cannot reach the hosts, so the runs' records come here."""
    try:
        if not session.call(link, fleets.fleet_names):
            known = session.call(link, run_hosts.all_logins)
            moving.to_this_machine(link, {n: _own_login(link, n, at) for n, at in known.items()})
    except ClusterctlError as error:
        log.warning("its runs stay on %s: %s", link.name, error)
    session.close_all()
    controller.forget_link()


def _own_login(link: Link | None, name: str, theirs: Login) -> Login:
    if link and name in link.logins:
        return link.logins[name]
    by_name = resolve_login(HostSpec(name, theirs.user, theirs.port))
    if by_name.hostname == theirs.hostname:
        return by_name
    return resolve_login(HostSpec(theirs.hostname, theirs.user, theirs.port))


def up(request: FleetRequest, spec: HostSpec | None) -> str:
    """With no hosts it upgrades the controller, or moves the fleet. Returns the fleet's name."""
    earlier = controller.load_link()
    own = _fleet_to_move() if earlier is None else None
    if not (spec and (own or (earlier and earlier.fleets))):
        command.require_hosts(request.inventory)
    link = _installed(spec, earlier, request.force) if spec else earlier
    assert link
    kept = session.call(link, fleets.all_fleets)
    if not request.inventory.hosts and kept and not own:
        refresh(link)
        return request.inventory.name or kept[0].name
    before = [own] if own else earlier.fleets if earlier and not kept else []
    request, logins = _completed(request, link, _named(request, before), own)
    theirs = inspection.logins_of([host for fleet in kept for host in fleet.hosts])
    new = {n: each for n, each in logins.items() if n not in theirs or not _is_at(theirs[n], each)}
    with _authorized(link, new, request.force) as given:
        link = link.model_copy(update={"logins": link.logins | new, "fleets": before or kept})
        if own:
            _move(link, own, given)
        for_controller = {name: given.get(name) or theirs[name] for name in logins}
        request = replace(request, logins=for_controller)
        # From here on it may have a fleet, which `fleet down` has to find.
        controller.save_link(link)
        name = transfer.generating(link, _up_here, request, _named_variables(request))
    _warn_if_gpu_host(link, logins)
    refresh(link)
    return name


def dry_run(request: FleetRequest, spec: HostSpec | None) -> dict[str, str]:
    earlier = controller.load_link()
    link = Link(name=spec.name, login=resolve_login(spec)) if spec else earlier
    assert link
    before = _named(request, earlier.fleets if earlier else fleets.all_fleets())
    if request.inventory.hosts and before:
        named = {each.name for each in request.inventory.hosts}
        before = before if named & {host.name for host in before.hosts} else None
    request, logins = _completed(request, earlier or link, before, None if earlier else before)
    theirs = {name: _from_controller(link, each) for name, each in logins.items()}
    return command.dry_run(replace(request, logins=theirs))


def _installed(spec: HostSpec, earlier: Link | None, force: bool) -> Link:
    link = _logged_in_once(spec)
    _require_same(earlier, link, force)
    with transfer.logged_in(link) as connection:
        install.install(connection, link.name)
    session.close_all()
    return link.model_copy(update={"logins": earlier.logins if earlier else {}})


def _named(request: FleetRequest, among: Sequence[Fleet]) -> Fleet | None:
    return next((each for each in among if request.inventory.name in (None, each.name)), None)


def _named_variables(request: FleetRequest) -> dict[str, str]:
    """dstack fills a bare name in a fleet file's env from the shell that applies it."""
    listed = request.inventory.passed_on.get("env")
    names = listed if isinstance(listed, list) else []
    return {name: os.environ[name] for name in names if name in os.environ}


def _up_here(request: FleetRequest, variables: Mapping[str, str]) -> str:
    os.environ.update(variables)
    return command.up(request).name


def _is_at(one: Login, other: Login) -> bool:
    return (one.hostname, one.port) == (other.hostname, other.port)


def _fleet_to_move() -> Fleet | None:
    if len(names := fleets.fleet_names()) > 1:
        raise BadInput(
            f"this machine keeps several fleets, {', '.join(names)}, and can move only one",
            "take the others down first, and bring them up again afterwards",
        )
    fleet = fleets.find_fleet(None)
    if fleet and (runs := take_down.runs_under_way(fleet)):
        listed = " ".join(each.name for each in runs)
        raise BadInput(
            f"{fleet.name} cannot move while runs are under way, since their containers belong to "
            "this machine's dstack server",
            f"clusterctl stop {listed}, and resume each after the move",
        )
    return fleet


def _require_same(earlier: Link | None, link: Link, force: bool) -> None:
    if earlier and earlier.fleets and not _is_at(earlier.login, link.login) and not force:
        raise BadInput(
            f"the controller of {earlier.fleets[0].name} is {earlier.name}",
            f"if that is lost for good, --force has {link.name} take the hosts and their runs over",
        )


def _completed(
    request: FleetRequest, link: Link, before: Fleet | None, own: Fleet | None
) -> tuple[FleetRequest, dict[str, Login]]:
    """What is not given is as the fleet had it, which this controller has never seen."""
    inventory, source = request.inventory, request.source_file
    logins = inspection.resolve_logins(inventory.hosts)
    if before and not inventory.hosts:
        known = inspection.logins_of(before.hosts)
        logins = known if own else {n: _own_login(link, n, each) for n, each in known.items()}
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
    return replace(request, inventory=inventory, source_file=source), logins


def _from_controller(link: Link, login: Login) -> Login:
    jump = login.jump if login.jump and not _is_at(login.jump, link.login) else None
    key = {"identity_files": (str(controller.KEY_FILE),)}
    return login.model_copy(update=key | {"jump": jump and jump.model_copy(update=key)})


@contextlib.contextmanager
def _authorized(link: Link, logins: Mapping[str, Login], force: bool) -> Iterator[dict[str, Login]]:
    """Gives the hosts the controller's key, and takes it back unless they join a fleet."""
    theirs = {name: _from_controller(link, each) for name, each in logins.items()}
    jumps = {
        str(each.jump): each.jump for n, each in logins.items() if each.jump and theirs[n].jump
    }
    key = session.call(link, controller_key.public_key)
    with inspection.connected({**jumps, **logins}) as connections:
        hosts = {name: connections[name] for name in logins}
        if not force:
            marks = ownership.foreign_among(ownership.read_marks(hosts))
            there = session.call(link, identity)
            ownership.refuse({n: m for n, m in marks.items() if m.home != there}, command.BY_FORCE)
        controller_key.edit(connections, add=key, remove="")
        try:
            yield theirs
        except ClusterctlError:
            joined = {host.name for f in session.call(link, fleets.all_fleets) for host in f.hosts}
            controller_key.edit({n: each for n, each in hosts.items() if n not in joined}, "", key)
            raise
        # That of a controller that has been replaced.
        controller_key.edit(hosts, add=key, remove=controller_setup.KEY_COMMENT)


def _require_way(logins: Mapping[str, Login]) -> None:
    with inspection.connected(logins):
        pass


def _move(link: Link, fleet: Fleet, logins: Mapping[str, Login]) -> None:
    """dstack's database holds this machine's key, so it stays, and the hosts are added anew."""
    names = [each.name for each in all_runs() if each.spec.fleet == fleet.name]
    moving.require_free_names(link, names)
    session.call(link, _require_way, logins)
    command.down(fleet, force=False)
    # From here on, the same command goes on with the fleet's settings as the link has them.
    controller.save_link(link)
    moving.to_controller(link, names, fleet.name)


def _warn_if_gpu_host(link: Link, logins: Mapping[str, Login]) -> None:
    if any(_is_at(each, link.login) for each in logins.values()):
        log.warning(
            "the controller %s is one of the GPU hosts: while it is away, no fault is recovered "
            "and no queued run starts. A host without GPUs is safer",
            link.name,
        )
