"""One host has two logins: this machine's, and the controller's with its own key."""

import contextlib
from collections.abc import Iterator, Mapping

from orchestrator.clients.ssh.config import resolve_login
from orchestrator.commands.fleet import BY_FORCE
from orchestrator.controller import session
from orchestrator.hosts.inventory import HostSpec
from orchestrator.models.cluster import Login
from orchestrator.node.host.controller_setup import KEY_COMMENT
from orchestrator.provision import controller_key, inspection, ownership
from orchestrator.store import controller, fleets
from orchestrator.store.controller import Link
from orchestrator.store.home import identity


def is_at(one: Login, other: Login) -> bool:
    return one.ssh_address == other.ssh_address


def own(link: Link, name: str, theirs: Login) -> Login:
    if name in link.logins and link.logins[name].port == theirs.port:
        return link.logins[name]
    # A host behind a gateway is named gateway:2201.
    alias = name.removesuffix(f":{theirs.port}").strip("[]")
    by_name = resolve_login(HostSpec(alias, theirs.user, theirs.port))
    if by_name.hostname == theirs.hostname:
        return by_name
    jump = HostSpec(via.hostname, via.user, via.port) if (via := theirs.jump) else None
    return resolve_login(HostSpec(theirs.hostname, theirs.user, theirs.port, jump=jump))


def for_controller(link: Link, login: Login) -> Login:
    jump = login.jump if login.jump and not is_at(login.jump, link.login) else None
    key = {"identity_files": (str(controller.KEY_FILE),)}
    return login.model_copy(update=key | {"jump": jump and jump.model_copy(update=key)})


def _working(logins: Mapping[str, Login]) -> dict[str, Login]:
    hosts = [host for fleet in fleets.all_fleets() for host in fleet.hosts]
    known = inspection.logins_of(hosts).items()
    same = {name: each for name, each in known if name in logins and is_at(each, logins[name])}
    with inspection.connected_where_possible(same) as (connections, _):
        return {name: same[name] for name in connections}


def _require_way(logins: Mapping[str, Login]) -> None:
    with inspection.connected(logins):
        pass


@contextlib.contextmanager
def authorized(link: Link, logins: Mapping[str, Login], force: bool) -> Iterator[dict[str, Login]]:
    """Gives the controller's key to the hosts that lack it, and yields its logins for all.

    The key is taken back if the controller is left with no fleet.
    """
    working = session.call(link, _working, logins)
    new = {name: each for name, each in logins.items() if name not in working}
    theirs = {name: for_controller(link, each) for name, each in new.items()}
    jumps = {str(each.jump): each.jump for n, each in new.items() if each.jump and theirs[n].jump}
    key, there = session.call(link, controller_key.public_key), session.call(link, identity)
    with inspection.connected({**jumps, **new}) as connections:
        marks = ownership.foreign_among(ownership.read_marks({n: connections[n] for n in new}))
        foreign = {name: mark for name, mark in marks.items() if mark.home != there}
        if not force:
            ownership.refuse(foreign, BY_FORCE)
        try:
            controller_key.edit(connections, add=key, remove="")
            session.call(link, _require_way, theirs)
            yield {name: (working | theirs)[name] for name in logins}
        except BaseException:
            with contextlib.suppress(session.ControllerAway):
                if not session.call(link, fleets.fleet_names):
                    controller_key.edit(connections, add="", remove=key)
            raise
        if replaced := [name for name, mark in foreign.items() if mark.controller]:
            hosts = {name: connections[name] for name in (*replaced, *jumps)}
            controller_key.edit(hosts, add=key, remove=KEY_COMMENT)
