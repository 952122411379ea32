"""Hosts that share a host name and differ by port.

dstack creates such a fleet, and a job's record has its port. In all else it goes by host name: an
instance shows no port, an update sees only the last host of each name, and a name can be in only
one fleet.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from orchestrator.errors import BadInput
from orchestrator.models.cluster import Fleet, Host, Login, shared_hostnames
from orchestrator.provision.inspection import logins_of
from orchestrator.render.fleet import host_entries

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack, Instance

_Item = TypeVar("_Item")


def _grouped(items: Iterable[_Item], hostname: Callable[[_Item], object]) -> dict[str, list[_Item]]:
    groups: dict[str, list[_Item]] = defaultdict(list)
    for item in items:
        groups[str(hostname(item))].append(item)
    return groups


def instances_by_host(
    listed: Sequence["Instance"], hosts: Sequence[Host]
) -> dict[str, "Instance | None"]:
    """`hosts` are all of the fleet's. Behind a gateway, instances are in the order of the ports."""
    logins = logins_of(hosts)
    instances = _grouped(listed, lambda each: each.hostname)
    by_port = sorted(logins, key=lambda name: logins[name].port)
    found: dict[str, Instance] = {}
    for hostname, names in _grouped(by_port, lambda name: logins[name].hostname).items():
        own = instances[hostname]
        if len(names) == 1:
            own = [each for each in own if each.status != "terminated"][-1:]
        if len(own) == len(names):
            found |= {n: i for n, i in zip(names, own, strict=True) if i.status != "terminated"}
    return {name: found.get(name) for name in logins}


def out_of_date(
    dstack: "Dstack", fleet_name: str, hosts: Sequence[Host], without_agent: Collection[str] = ()
) -> list[str]:
    """The gateways whose hosts an update in place would leave as they are, or refuse to change."""
    applied = dstack.ssh_hosts(fleet_name)
    if not applied:
        return []
    logins = logins_of(hosts)
    entries = host_entries(list(logins.values()), [host.address for host in hosts])
    old, new = (_grouped(each, lambda entry: entry["hostname"]) for each in (applied, entries))
    instances = _grouped(dstack.instances(fleet_name) or [], lambda each: each.hostname)
    to_reinstall = {logins[name].hostname for name in without_agent}
    return [
        name
        for name, wanted in new.items()
        if max(len(wanted), len(old[name]), len(instances[name])) > 1
        and (wanted != old[name] or len(wanted) != len(instances[name]) or name in to_reinstall)
    ]


def require_unshared(logins: Mapping[str, Login], other_fleets: Sequence[Fleet]) -> None:
    hostnames = {login.hostname for login in logins.values()}
    for fleet in other_fleets:
        for name, login in logins_of(fleet.hosts).items():
            if login.hostname in hostnames:
                raise BadInput(
                    f"{name} of the fleet {fleet.name} is behind {login.hostname} too, and dstack "
                    "allows a host name in only one fleet",
                    "name that fleet's hosts as well, to add these to it; for a second fleet, "
                    "call the gateway by another name or by its address; if only the port has "
                    f"changed, first: clusterctl fleet down --fleet {fleet.name}",
                )


def require_distinct_machines(hosts: Sequence[Host]) -> None:
    """Two ports may lead to one sshd. Containers share a boot id, and clones their addresses."""
    first: dict[tuple[object, ...], str] = {}
    for host in hosts:
        addresses = sorted(cidr for each in host.facts.interfaces for cidr in each.addresses)
        machine = (host.login and host.login.hostname, host.facts.boot_id, *addresses)
        if (earlier := first.setdefault(machine, host.name)) != host.name:
            raise BadInput(f"{earlier} and {host.name} are the same machine", "name each host once")


def mark(hosts: Sequence[Host]) -> None:
    """Tasks pick these by their internal address, which must then be no other's host name."""
    logins = logins_of(hosts)
    shared = shared_hostnames(logins.values())
    for host in hosts:
        host.is_behind_gateway = logins[host.name].hostname in shared
    for host in (each for each in hosts if each.is_behind_gateway):
        for name, login in logins.items():
            if login.hostname == host.address and name != host.name:
                raise BadInput(
                    f"{name} is reached through {host.address}, which is {host.name}'s own "
                    "address, so dstack could take one for the other",
                    "call the gateway by a name, or name each host by its own address, with "
                    f"--jump {host.address}",
                )
