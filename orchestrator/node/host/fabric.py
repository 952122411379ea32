"""From a host's facts to its RCCL settings.

`doctor` and every job call the same functions, so what is shown is what a job gets.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Mapping

from ..variables import variable_forcing_tcp
from .probe import NIC_DRIVERS, HostFacts, Interface, PciDevice, Provider, RdmaNic
from .rails import find_rails
from .site_settings import FILE_VARIABLES, Setting

# Containers see the host's libraries and settings under this path.
HOST_MOUNT = "/mnt/host"
DISCOVERY, USER = "discovery", "user"
IPV4, IPV6, LINK_LOCAL = "IPv4", "IPv6", "link-local"
# Their kernel ABI follows the vendor's driver release, so an image's own provider rarely fits.
PRELOADED_DRIVERS = ("bnxt_re", "ionic")
_UPSTREAM_BNXT_ABI = 1


@dataclass
class Fabric:
    # The back-end NICs, with any whose link is down.
    rails: list[RdmaNic]
    provider: Provider | None
    # The site's settings over discovery's, and where each came from.
    env: dict[str, str]
    sources: dict[str, str] = field(default_factory=dict)
    # Back-end NICs that have no RDMA device.
    undriven: list[PciDevice] = field(default_factory=list)
    # NICs that were left out, though nothing tells them from a rail for certain.
    doubtful: list[str] = field(default_factory=list)
    # Which kind of RoCE v2 address the rails use.
    address_kind: str | None = None

    @property
    def rail_count(self) -> int:
        """Whatever their state."""
        return len(self.rails) + len(self.undriven)

    @property
    def live_rails(self) -> list[RdmaNic]:
        return [nic for nic in self.rails if nic.active]

    def uses_rdma(self, user_env: Mapping[str, str]) -> bool:
        """Also where every rail is broken: that is a fault, and no reason to expect TCP."""
        return bool(self.rail_count) and not variable_forcing_tcp({**self.env, **user_env})

    def settings(self, user_env: Mapping[str, str]) -> dict[str, Setting]:
        """What a job gets."""
        settings = {name: Setting(value, self.sources[name]) for name, value in self.env.items()}
        for name, value in user_env.items():
            if name == "LD_PRELOAD" and name in self.env and not replaces_provider(value):
                settings[name] = Setting(f"{self.env[name]} {value}", USER)
            else:
                settings[name] = Setting(value, USER)
        return settings


def replaces_provider(preload: str) -> bool:
    """Someone who preloads an allocator, say, still needs the NIC's provider."""
    return not preload or "-rdmav" in preload


def plan_fabric(facts: HostFacts, address: str | None = None) -> Fabric:
    """`address` is the one that the other nodes use for this host."""
    found = find_rails(facts)
    provider = _choose_provider(facts.providers, found.nics)
    fabric = Fabric(found.nics, provider, {}, undriven=found.undriven, doubtful=found.doubtful)
    live = fabric.live_rails
    fabric.address_kind = _address_kind(live)
    env = {"HSA_NO_SCRATCH_RECLAIM": "1", **_socket_env(facts, address)}
    env["NCCL_IB_DISABLE"] = "0" if fabric.rail_count else "1"
    if live:
        env["NCCL_IB_HCA"] = "=" + ",".join(nic.name for nic in live)
        env["NCCL_CROSS_NIC"] = "0"
        # Traffic then stays on its rail, and PXN takes it over xGMI to that rail's GPU. RCCL has
        # PXN off by default, so all-to-all would use a far NIC, out of GPUDirect's reach.
        env["NCCL_PXN_DISABLE"] = "0"
    if fabric.address_kind:
        env.update(_gid_env(live, fabric.address_kind))
    if provider:
        env["LD_PRELOAD"] = HOST_MOUNT + provider.real_path
    fabric.env, fabric.sources = env, dict.fromkeys(env, DISCOVERY)
    for name, setting in facts.site.env.items():
        fabric.env[name] = HOST_MOUNT + setting.value if name in FILE_VARIABLES else setting.value
        fabric.sources[name] = setting.source
    return fabric


def cluster_interface(facts: HostFacts, address: str | None) -> Interface | None:
    for interface in facts.interfaces:
        if any(cidr.split("/")[0] == address for cidr in interface.addresses):
            return interface
    return next((interface for interface in facts.interfaces if interface.default_route), None)


def _socket_env(facts: HostFacts, address: str | None) -> dict[str, str]:
    interface = cluster_interface(facts, address)
    if not interface:
        return {}
    # A leading "=" makes RCCL match whole names: as a prefix, bnxt_re1 also takes bnxt_re10.
    ambiguous = any(
        other.name != interface.name and other.name.startswith(interface.name)
        for other in facts.interfaces
    )
    return {
        "NCCL_SOCKET_IFNAME": ("=" if ambiguous else "") + interface.name,
        "GLOO_SOCKET_IFNAME": interface.name,
    }


def gid_slots(nic: RdmaNic) -> dict[str, list[int]]:
    """The NIC's RoCE v2 slots, by kind of address."""
    return {
        IPV4: nic.roce_v2_ipv4_gids,
        IPV6: nic.roce_v2_ipv6_gids,
        LINK_LOCAL: nic.roce_v2_link_local_gids,
    }


def _address_kind(live: list[RdmaNic]) -> str | None:
    """Every NIC has a link-local address, so one with no other beside routed ones is not set up."""
    if not live or any(nic.link_layer == "InfiniBand" for nic in live):
        return None
    counts = {kind: sum(bool(gid_slots(nic)[kind]) for nic in live) for kind in (IPV4, IPV6)}
    if any(counts.values()):
        return IPV4 if counts[IPV4] >= counts[IPV6] else IPV6
    return LINK_LOCAL if any(nic.roce_v2_link_local_gids for nic in live) else None


def _gid_env(live: list[RdmaNic], kind: str) -> dict[str, str]:
    # Where the NICs disagree, RCCL 2.21 and later choose a slot for each one, but look only at
    # IPv4 unless they are told otherwise.
    env = {"NCCL_IB_ADDR_FAMILY": "AF_INET6"} if kind == IPV6 else {}
    common = set.intersection(*(set(gid_slots(nic)[kind]) for nic in live))
    if common:
        env["NCCL_IB_GID_INDEX"] = str(min(common))
    return env


def is_makers_build(provider: Provider) -> bool:
    return provider.path.startswith("/usr/local/")


def _choose_provider(providers: list[Provider], rails: list[RdmaNic]) -> Provider | None:
    driver = NIC_DRIVERS[rails[0].pci.vendor] if rails else None
    if driver not in PRELOADED_DRIVERS:
        return None
    candidates = [provider for provider in providers if provider.driver == driver]
    if uses_upstream_driver(rails[0]):
        # Broadcom's own build refuses the kernel's driver, just as the reverse fails.
        candidates = [provider for provider in candidates if not is_makers_build(provider)]
    return candidates[0] if candidates else None


def uses_upstream_driver(nic: RdmaNic) -> bool:
    return NIC_DRIVERS[nic.pci.vendor] == "bnxt_re" and nic.kernel_abi == _UPSTREAM_BNXT_ABI
