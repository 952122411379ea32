"""Whether each rail reaches the next host's with full packets: what to try, and how to judge."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Interface, IPv6Interface, ip_interface

from orchestrator.hosts.checks.nics import MTU_FOR_FULL_PACKETS, label
from orchestrator.models.cluster import Host
from orchestrator.models.finding import Finding, unknown
from orchestrator.models.gpus import CABLE_FIX
from orchestrator.node.host.fabric import IPV4, IPV6, LINK_LOCAL
from orchestrator.node.host.probe import RdmaNic


@dataclass(frozen=True)
class End:
    host: str
    device: str
    netdev: str
    label: str
    address: IPv4Interface | IPv6Interface
    # What RoCE needs of the path, which may be less than the NIC's own.
    mtu: int


@dataclass(frozen=True)
class RailPath:
    source: End
    target: End


def _kind(address: IPv4Interface | IPv6Interface) -> str:
    if address.version == 4:
        return IPV4
    return LINK_LOCAL if address.is_link_local else IPV6


def _end(host: Host, nic: RdmaNic) -> End | None:
    """With an address of the kind that RCCL will use."""
    health = host.health.nics.get(nic.name)
    addresses = [
        ip_interface(cidr)
        for each in host.facts.interfaces
        if each.name == nic.netdev
        for cidr in (*each.addresses, *each.ipv6_addresses)
    ]
    usable = [each for each in addresses if _kind(each) == (host.fabric.address_kind or IPV4)]
    if not (nic.active and usable and health and health.mtu):
        return None
    mtu = min(health.mtu, MTU_FOR_FULL_PACKETS)
    return End(host.name, nic.name, nic.netdev, label(nic), usable[0], mtu)


def paths_to_try(hosts: Sequence[Host]) -> list[RailPath]:
    """Each host tries the next, so every rail is tried in both directions."""
    ends = [[_end(host, nic) for nic in host.rails_in_order] for host in hosts]
    ends = [own for own in ends if any(own)]
    paths = []
    for own, peers in zip(ends, [*ends[1:], *ends[:1]], strict=True):
        for position, source in enumerate(own if own is not peers else []):
            if source is None:
                continue
            on_subnet = [e for e in peers if e and e.address.network == source.address.network]
            alike = peers[position] if len(peers) == len(own) else None
            target = on_subnet[0] if len(on_subnet) == 1 else alike
            if target and _kind(target.address) == _kind(source.address):
                paths.append(RailPath(source, target))
    return paths


def judge(hosts: Sequence[Host], answers: Mapping[RailPath, str]) -> Iterator[tuple[str, Finding]]:
    """An answer says which packets got through: full, small, none or unknown."""
    # Where nothing at all answers, a filter on ICMP is likelier than every cable being loose.
    filtered = set(answers.values()) <= {"none", "unknown"}
    tried = {path.source.host for path, got in answers.items() if got != "unknown" and not filtered}
    with_roce = [h for h in hosts if any(n.link_layer != "InfiniBand" for n in h.fabric.rails)]
    for host in with_roce if len(with_roce) > 1 else []:
        if host.name not in tried:
            yield (
                host.name,
                unknown(
                    "rdma-reach",
                    "whether the rails reach their peers",
                    "ping -I RAIL -M do -s 4152 PEER",
                ),
            )
    broken = {} if filtered else {p: got for p, got in answers.items() if got in ("small", "none")}
    working = {e for p, got in answers.items() if got == "full" for e in (p.source, p.target)}
    reported: set[End] = set()
    for path, got in broken.items():
        ends = {path.source: path.target, path.target: path.source}
        suspects = [end for end in ends if end not in working] or list(ends)
        if len(suspects) == 2 and path.source.mtu != path.target.mtu:
            suspects = [min(ends, key=lambda end: end.mtu)]
        for end in (end for end in suspects if end not in reported):
            reported.add(end)
            yield end.host, _finding(end, ends[end], got, path.source.mtu, len(suspects) == 1)


def _finding(end: End, peer: End, got: str, mtu: int, is_certain: bool) -> Finding:
    between = f"between {end.label} and {peer.host}'s {peer.label}"
    doubt = "" if is_certain else "; either end may be at fault"
    if got == "small":
        message = f"small packets pass {between}, but not those of {mtu} bytes, which RoCE sends"
        fix = f"set the MTU to at least {mtu} on both NICs and on every switch port between them"
    else:
        message = f"no packet passes {between}"
        fix = f"check the address and routes of {end.netdev}; then {CABLE_FIX}"
    return Finding("rdma-reach", "error", message + doubt, fix, end.device, shared=not is_certain)
