"""What RCCL's debug lines say about the network: the transport, and where GPUDirect is off."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

Transport = Literal["rdma", "socket", "unknown"]

_NO_RDMA_DEVICE = re.compile(r"NET/IB : No device found|Failed to open libibverbs")
_CHANNEL = re.compile(r"via NET/(?P<network>[^/]+)/(?P<nic>\d{0,4})")
_ENDS = re.compile(r"\b(\d{1,7})\[\w+\] -> (\d{1,7})\[\w+\] \[(send|receive)\]")
_NIC = re.compile(r"\[(\d{1,4})\]([^\s:\[]+):")
_GPUDIRECT_REASON = re.compile(r"GDRDMA not enabled.*|GPU Direct RDMA Disabled for .*")
_DISTANCE = re.compile(r"\(distance (\d{1,4})")
# UCX and libfabric can run over TCP too, so they count only with GPUDirect.
_RDMA_NETWORK = re.compile(r"^IB|ROCM-IB|ANP")


@dataclass(frozen=True)
class Channel:
    host: str
    rank: int | None
    network: str
    # RCCL's number for it, on that host.
    nic: str
    gpudirect: bool


@dataclass(frozen=True)
class GpuDirectOff:
    host: str
    # Empty when it is off on all of the host's NICs.
    nics: tuple[str, ...]
    # In RCCL's words, where its log has any.
    reason: str | None

    @property
    def fix(self) -> str:
        if self.reason is None:
            return (
                "unset NCCL_NET_GDR_LEVEL and see `clusterctl doctor`; "
                "NCCL_DEBUG=INFO with NCCL_DEBUG_SUBSYS=INIT,NET shows RCCL's reason"
            )
        if _DISTANCE.search(self.reason):
            return (
                "RCCL takes the NIC to be too far from its GPU: unset NCCL_NET_GDR_LEVEL, and in a "
                "virtual machine give the provider's topology file as NCCL_TOPO_FILE"
            )
        return (
            "the NIC cannot reach GPU memory: rebuild amdgpu with DKMS after the NIC's driver and "
            "reboot, or, with RCCL 2.27 or later, set NCCL_DMABUF_ENABLE=1"
        )


def describe_gpudirect_off(found: list[GpuDirectOff]) -> str:
    """Gives one reason, since each host's differs from the next in its device numbers."""
    places = ", ".join(
        f"{each.host} ({', '.join(each.nics)})" if each.nics else each.host for each in found
    )
    message = f"GPUDirect is off on {places}, so RDMA traffic is copied through host memory"
    explained = next((each for each in found if each.reason), None)
    if explained is None:
        return message
    where = f" on {explained.host}" if len(found) > 1 else ""
    return f"{message}; RCCL says{where}: {explained.reason}"


@dataclass
class NetworkLog:
    hosts: set[str] = field(default_factory=set)
    hosts_without_rdma: set[str] = field(default_factory=set)
    stated_nodes: int = 0
    # The channels show what was used. "Using network" shows only what was chosen.
    channels: set[Channel] = field(default_factory=set)
    chosen_networks: set[str] = field(default_factory=set)
    nic_names: dict[tuple[str, str], str] = field(default_factory=dict)
    gpudirect_reasons: dict[str, set[str]] = field(default_factory=dict)

    def read(self, host: str, line: str) -> None:
        """`host` is empty where the line does not show it."""
        if host:
            self.hosts.add(host)
            if _NO_RDMA_DEVICE.search(line):
                self.hosts_without_rdma.add(host)
        if channel := _CHANNEL.search(line):
            network, nic = channel.groups()
            self.channels.add(Channel(host, _own_rank(line), network, nic, "/GDRDMA" in line))
        elif chosen := re.search(r"Using network (.+)", line):
            self.chosen_networks.add(chosen[1].strip())
        elif nodes := re.search(r"\bnNodes (\d{1,7})", line):
            self.stated_nodes = max(self.stated_nodes, int(nodes[1]))
        elif reason := _GPUDIRECT_REASON.search(line):
            self.gpudirect_reasons.setdefault(host, set()).add(reason[0].strip())
        elif "NET/IB : Using" in line:
            self.nic_names.update({(host, number): name for number, name in _NIC.findall(line)})

    @property
    def transport(self) -> Transport:
        networks = {each.network for each in self.channels} or self.chosen_networks
        if any("socket" in name.lower() for name in networks):
            return "socket"
        direct = {each.network for each in self.channels if each.gpudirect}
        if networks and all(name in direct or _RDMA_NETWORK.search(name) for name in networks):
            return "rdma"
        return "unknown"

    def gpudirect_off(self, name_of: Callable[[Channel], str]) -> list[GpuDirectOff]:
        """Goes by the channels: a healthy host logs reasons too, for each NIC that is far off.

        A GPU may also borrow another's NIC without GPUDirect, so one channel with it clears a NIC.
        """
        if self.transport != "rdma":
            return []
        by_host = defaultdict(list)
        for channel in self.channels:
            by_host[name_of(channel)].append(channel)
        # In a log that names its hosts, a line without one has been torn by another.
        if len(by_host) > 1:
            by_host.pop("", None)
        found = []
        for name, channels in sorted(by_host.items()):
            host = channels[0].host
            direct = {each.nic for each in channels if each.gpudirect}
            staged = sorted({each.nic for each in channels} - direct)
            if staged:
                nics = [self.nic_names.get((host, nic), f"NIC {nic}") for nic in staged if direct]
                reason = self._reason(host, staged)
                found.append(GpuDirectOff(name or "a host", tuple(nics), reason))
        return found

    def _reason(self, host: str, nics: list[str]) -> str | None:
        """Missing support explains more than a distance, and the shortest distance the most."""
        reasons = sorted(self.gpudirect_reasons.get(host, ()))
        for opening in ("GDRDMA not enabled", *(f"Disabled for HCA {nic} " for nic in nics)):
            for reason in reasons:
                if opening in reason:
                    return reason
        distances = [(int(far[1]), each) for each in reasons if (far := _DISTANCE.search(each))]
        return min(distances)[1] if distances else None


def _own_rank(line: str) -> int | None:
    ends = _ENDS.search(line)
    if ends is None:
        return None
    sender, receiver, direction = ends.groups()
    return int(sender if direction == "send" else receiver)
