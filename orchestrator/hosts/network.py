"""Chooses the address by which each host is known to the others."""

import ipaddress
import re
from collections import Counter
from collections.abc import Sequence
from ipaddress import IPv4Interface, IPv4Network

from orchestrator.errors import BadInput, Failed
from orchestrator.node.host.probe import HostFacts, Interface
from orchestrator.node.host.rails import find_rails

# Bridges and tunnels that container and VM tools make; they lead to no other host of ours.
_LOCAL_ONLY = re.compile(r"docker|br-[0-9a-f]{12}|veth|virbr|cni|flannel|cali|lxc|lxd|podman")

_Candidate = tuple[Interface, IPv4Interface]


def parse_network(text: str) -> IPv4Network:
    try:
        network = IPv4Network(text, strict=False)
    except ValueError as error:
        raise BadInput(f"'{text}' is not an IPv4 network", "--network 10.0.0.0/24") from error
    if not network.is_private:
        raise BadInput(f"dstack accepts only a private network, and {text} is public", "omit it")
    return network


def is_private(address: str) -> bool:
    return ipaddress.ip_address(address).is_private


def public_addresses(facts: HostFacts) -> list[str]:
    return [str(address.ip) for _, address in _addresses(facts) if address.ip.is_global]


def _addresses(facts: HostFacts) -> list[_Candidate]:
    return [(each, IPv4Interface(cidr)) for each in facts.interfaces for cidr in each.addresses]


def _leads_elsewhere(candidate: _Candidate) -> bool:
    return not _LOCAL_ONLY.match(candidate[0].name) and not candidate[1].ip.is_link_local


def choose_addresses(
    hosts: dict[str, HostFacts], given: dict[str, str], network: IPv4Network | None
) -> dict[str, str]:
    """Prefers the user's choice, then a private network that all share, then the default route."""
    uses = Counter(address.ip for facts in hosts.values() for _, address in _addresses(facts))
    usable = {
        name: [c for c in _addresses(facts) if _leads_elsewhere(c) and uses[c[1].ip] == 1]
        for name, facts in hosts.items()
    }
    ranked = {name: _best_first(usable[name], facts) for name, facts in hosts.items()}
    shared = network or _shared_network(list(ranked.values()), list(hosts.values()))
    chosen = {}
    for name, facts in hosts.items():
        own = [address.ip for _, address in _addresses(facts)]
        if name in given:
            matches = [ip for ip in own if str(ip) == given[name] and ip.is_private]
            wanted = f"the private address {given[name]}"
        elif shared:
            matches, wanted = [ip for ip in own if ip in shared], f"an address in {shared}"
        else:
            matches, wanted = [address.ip for _, address in ranked[name]], "an IPv4 address"
        if not matches:
            raise BadInput(
                f"{name} does not have {wanted}; it has {', '.join(map(str, own)) or 'none'}",
                "choose a network that every host is on, with --network",
            )
        chosen[name] = str(matches[0])
    if all(map(is_private, chosen.values())):
        return chosen
    return {name: _dstacks_own_choice(name, facts, usable[name]) for name, facts in hosts.items()}


def _best_first(candidates: list[_Candidate], facts: HostFacts) -> list[_Candidate]:
    rails = _rail_interfaces(facts)
    return sorted(
        candidates,
        key=lambda c: (c[0].name in rails, not c[0].default_route, -(c[0].speed_mbps or 0)),
    )


def _rail_interfaces(facts: HostFacts) -> set[str]:
    rails = find_rails(facts)
    return {nic.netdev for nic in rails.nics} | {card.netdev for card in rails.undriven}


def _shared_network(
    ranked: Sequence[list[_Candidate]], hosts: Sequence[HostFacts]
) -> IPv4Network | None:
    """A rail's subnet will do only where the alternative is a public address."""
    networks = [{address.network for _, address in candidates} for candidates in ranked]
    common = set.intersection(*networks)
    rails = _rail_interfaces(hosts[0])
    has_private_route = all(c and c[0][1].ip.is_private for c in ranked)
    for interface, address in ranked[0]:
        if address.network in common and address.ip.is_private:
            return None if interface.name in rails and has_private_route else address.network
    return None


def _dstacks_own_choice(name: str, facts: HostFacts, usable: list[_Candidate]) -> str:
    """dstack cannot be given a public address. Left alone, it takes a host's first one."""
    interface, address = first = _addresses(facts)[0]
    point_to_point = interface.name in _rail_interfaces(facts) and address.network.prefixlen >= 30
    if first not in usable or point_to_point:
        raise Failed(
            f"the hosts share no private network, so dstack would use {name}'s first address, "
            f"{address.ip} on {interface.name}, which the others may not reach",
            "attach the hosts to a private network (a VPC), or name a routed one with --network",
        )
    return str(address.ip)
