"""Reads a host's GPUs, NICs, RDMA libraries and RCCL settings, and changes nothing."""

from __future__ import annotations

import ipaddress
import re
import socket
import struct
from dataclasses import dataclass, field
from pathlib import Path

from .site_settings import SiteSettings, read_site
from .sysfs import (
    ReadFiles,
    children,
    is_file,
    leading_number,
    read,
    read_bytes,
    read_hex,
    read_properties,
    resolve,
    whole_number,
)

AMD_VENDOR = "1002"
NIC_DRIVERS = {"14e4": "bnxt_re", "1dd8": "ionic", "15b3": "mlx5"}
# NIC vendors install their provider under /usr/local; distributions ship theirs elsewhere.
PROVIDER_DIRS = (
    "/usr/local/lib",
    "/usr/local/lib/x86_64-linux-gnu",
    "/usr/local/lib64",
    "/usr/lib/x86_64-linux-gnu/libibverbs",
    "/usr/lib64/libibverbs",
)
_VERBS_DIRS = ("/usr/lib/x86_64-linux-gnu", "/usr/lib64")
_ACCELERATOR_CLASS = "1200"
_GPU_CLASSES = ("0380", _ACCELERATOR_CLASS)
_DMA_BUF_OPTIONS = {"CONFIG_DMABUF_MOVE_NOTIFY=y", "CONFIG_PCI_P2PDMA=y"}
# Older kernels report any faster Ethernet port as this.
_CAPPED_GBPS = 100
_PCI_STEP = re.compile(r"pci[0-9a-f]{4,}:[0-9a-f]{2}|[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_IPV4_GID = re.compile(r"(0000:){5}ffff:(?!0000:0000)")
_ROUTED_IPV6_GID = re.compile(r"[23]|f[cd]")


@dataclass
class PciDevice:
    address: str
    vendor: str
    device: str
    # The host bridge, the root port and any switches, from the top down.
    ancestors: list[str] = field(default_factory=list)
    is_accelerator: bool = False
    netdev: str = ""
    # For a virtual function, unless that is outside the virtual machine.
    physical_function: str | None = None


@dataclass
class KfdNode:
    """A GPU as the driver offers it: a partitioned card appears once for each partition."""

    folder: Path
    address: str
    device: str
    properties: dict[str, int]


@dataclass
class RdmaNic:
    name: str
    pci: PciDevice
    netdev: str = ""
    active: bool = False
    rate_gbps: float = 0.0
    link_layer: str = ""
    roce_v2_ipv4_gids: list[int] = field(default_factory=list)
    has_roce_v2_ipv6_gid: bool = False
    kernel_abi: int | None = None
    roce_v2_ipv6_gids: list[int] = field(default_factory=list)
    roce_v2_link_local_gids: list[int] = field(default_factory=list)
    # Its file in /dev/infiniband.
    verbs_device: str = ""

    @property
    def has_routed_gid(self) -> bool:
        return bool(self.roce_v2_ipv4_gids) or self.has_roce_v2_ipv6_gid


@dataclass
class Interface:
    name: str
    addresses: list[str] = field(default_factory=list)
    speed_mbps: int | None = None
    default_route: bool = False
    # The bond, bridge or VLAN devices stacked on this one.
    uppers: list[str] = field(default_factory=list)
    ipv6_addresses: list[str] = field(default_factory=list)


@dataclass
class Provider:
    driver: str
    path: str
    # Where the file really is, when `path` is a symbolic link.
    real_path: str


@dataclass
class HostFacts:
    hostname: str = ""
    boot_id: str = ""
    gpus: list[PciDevice] = field(default_factory=list)
    network_cards: list[PciDevice] = field(default_factory=list)
    rdma_nics: list[RdmaNic] = field(default_factory=list)
    interfaces: list[Interface] = field(default_factory=list)
    providers: list[Provider] = field(default_factory=list)
    # The host's own libibverbs.
    verbs_library: str = ""
    # Such as gfx942, by PCI device id.
    gpu_targets: dict[str, str] = field(default_factory=dict)
    site: SiteSettings = field(default_factory=SiteSettings)
    # RCCL reads this file to learn whether the kernel can do dma-buf.
    kernel_config: str = ""
    supports_dma_buf: bool = False


def read_facts(
    root: Path, library_root: Path | None = None, read_as_root: ReadFiles = read_bytes
) -> HostFacts:
    """`root` holds sys and proc. A container sees the host's own files under `library_root`."""
    host_root = library_root or root
    gpus, cards = [], []
    for folder in children(root / "sys/bus/pci/devices"):
        vendor, kind = read_hex(resolve(root, folder) / "vendor"), read_hex(folder / "class")
        if vendor == AMD_VENDOR and (not kind or kind.startswith(_GPU_CLASSES)):
            gpus.append(_pci_device(root, folder))
        elif vendor in NIC_DRIVERS and kind.startswith("02"):
            cards.append(_pci_device(root, folder))
    nodes = kfd_nodes(root)
    if not gpus:  # a copy of /sys may have no PCI tree
        devices = {node.address: node.device for node in nodes}
        gpus = [PciDevice(address, AMD_VENDOR, device) for address, device in devices.items()]
    kernel_config = f"/boot/config-{read(root / 'proc/sys/kernel/osrelease')}"
    config_file = resolve(root, root / kernel_config[1:])
    has_config = is_file(config_file)
    return HostFacts(
        hostname=read(root / "proc/sys/kernel/hostname"),
        boot_id=read(root / "proc/sys/kernel/random/boot_id"),
        gpus=gpus,
        network_cards=cards,
        rdma_nics=_rdma_nics(root),
        interfaces=_interfaces(root, _live_addresses() if root == Path("/") else {}),
        providers=_providers(host_root),
        verbs_library=_verbs_library(host_root),
        gpu_targets=_gpu_targets(nodes),
        site=read_site(host_root, {gpu.device for gpu in gpus}, read_as_root),
        kernel_config=kernel_config if has_config else "",
        supports_dma_buf=has_config and _DMA_BUF_OPTIONS.issubset(read(config_file).split()),
    )


def _pci_device(root: Path, link: Path) -> PciDevice:
    folder = resolve(root, link)
    steps = [part for part in folder.relative_to(root).parts if _PCI_STEP.fullmatch(part)]
    netdevs, parent = children(folder / "net"), resolve(root, folder / "physfn").name
    return PciDevice(
        address=steps[-1] if steps else "",
        vendor=read_hex(folder / "vendor"),
        device=read_hex(folder / "device"),
        ancestors=steps[:-1],
        is_accelerator=read_hex(folder / "class").startswith(_ACCELERATOR_CLASS),
        netdev=netdevs[0].name if netdevs else "",
        physical_function=parent if _PCI_STEP.fullmatch(parent) else None,
    )


def kfd_nodes(root: Path) -> list[KfdNode]:
    found = []
    for node in children(root / "sys/class/kfd/kfd/topology/nodes"):
        values = read_properties(node / "properties")
        if not values.get("simd_count"):
            continue
        # The partitions of one card differ only in the low three bits.
        bus, slot = divmod(values.get("location_id", 0) >> 3, 32)
        address = f"{values.get('domain', 0):04x}:{bus:02x}:{slot:02x}.0"
        found.append(KfdNode(node, address, f"{values.get('device_id', 0):04x}", values))
    return found


def _gpu_targets(nodes: list[KfdNode]) -> dict[str, str]:
    """The driver writes gfx90a as 90010: the major, minor and stepping, in decimal."""
    targets = {}
    for node in nodes:
        version = node.properties.get("gfx_target_version")
        if version:
            targets[node.device] = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
    return targets


def _rdma_nics(root: Path) -> list[RdmaNic]:
    verbs_folders = {
        read(verbs / "ibdev"): verbs
        for verbs in (resolve(root, v) for v in children(root / "sys/class/infiniband_verbs"))
    }
    nics = []
    for link in children(root / "sys/class/infiniband"):
        port = resolve(root, link / "ports/1")
        gids = {
            int(slot.name): read(slot).lower()
            for slot in children(port / "gids")
            if whole_number(slot.name) is not None
            and read(port / "gid_attrs/types" / slot.name) == "RoCE v2"
        }
        pci = _pci_device(root, link / "device")
        netdev = pci.netdev or read(port / "gid_attrs/ndevs/0")
        ipv6_gids = [slot for slot, gid in gids.items() if _ROUTED_IPV6_GID.match(gid)]
        verbs = verbs_folders.get(link.name)
        nics.append(
            RdmaNic(
                name=link.name,
                pci=pci,
                netdev=netdev,
                active="ACTIVE" in read(port / "state"),
                rate_gbps=_rate(root, port, netdev),
                link_layer=read(port / "link_layer"),
                roce_v2_ipv4_gids=[slot for slot, gid in gids.items() if _IPV4_GID.match(gid)],
                has_roce_v2_ipv6_gid=bool(ipv6_gids),
                kernel_abi=whole_number(read(verbs / "abi_version")) if verbs else None,
                roce_v2_ipv6_gids=ipv6_gids,
                roce_v2_link_local_gids=[slot for slot, gid in gids.items() if gid[:4] == "fe80"],
                verbs_device=verbs.name if verbs else "",
            )
        )
    return nics


def _rate(root: Path, port: Path, netdev: str) -> float:
    """In Gb/s. An Ethernet port's rate is derived from its netdev's speed, and not always well."""
    rate = leading_number(read(port / "rate")) or 0.0
    if not netdev or read(port / "link_layer") != "Ethernet":
        return rate
    mbps = leading_number(read(resolve(root, root / "sys/class/net" / netdev) / "speed"))
    if mbps and (rate == _CAPPED_GBPS or mbps / 1000 < rate):
        return mbps / 1000
    return rate


def _interfaces(root: Path, addresses: dict[str, list[str]]) -> list[Interface]:
    # /proc/net/route is the main table alone; each RoCE rail may have its own default elsewhere.
    routes = [line.split() for line in read(root / "proc/net/route").splitlines()]
    defaults = [
        r
        for r in routes
        if len(r) > 7 and r[1] == r[7] == "00000000" and whole_number(r[6]) is not None
    ]
    default = min(defaults, key=lambda route: int(route[6]))[0] if defaults else None
    # Kernel order comes first, because dstack falls back on the first address in that order.
    names = [*addresses, *(path.name for path in children(root / "sys/class/net")), default]
    ipv6_addresses = _ipv6_addresses(root)
    interfaces = []
    for name in dict.fromkeys(names):
        if name is None or name == "lo":
            continue
        folder = resolve(root, root / "sys/class/net" / name)
        speed = leading_number(read(folder / "speed"))
        interfaces.append(
            Interface(
                name=name,
                addresses=addresses.get(name, []),
                speed_mbps=int(speed) if speed else None,
                default_route=name == default,
                uppers=[p.name[6:] for p in children(folder) if p.name.startswith("upper_")],
                ipv6_addresses=ipv6_addresses.get(name, []),
            )
        )
    return interfaces


def _ipv6_addresses(root: Path) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    row = r"^([0-9a-f]{32}) [0-9a-f]+ ([0-7][0-9a-f]|80) [0-9a-f]+ [0-9a-f]+ +(\S+)$"
    for digits, prefix, name in re.findall(row, read(root / "proc/net/if_inet6"), re.MULTILINE):
        address = ipaddress.IPv6Address(int(digits, 16))
        found.setdefault(name, []).append(f"{address}/{int(prefix, 16)}")
    return found


def _live_addresses() -> dict[str, list[str]]:
    """Every IPv4 address as CIDR, by interface. Asks netlink, since images often lack `ip`."""
    rtm_newaddr, rtm_getaddr, dump_request, ifa_local = 20, 22, 0x301, 2
    found: dict[str, list[str]] = {}
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as link:
        link.send(struct.pack("=IHHIIB7x", 24, rtm_getaddr, dump_request, 1, 0, socket.AF_INET))
        while True:
            reply = link.recv(1 << 16)
            while reply:
                length, kind = struct.unpack_from("=IH", reply)
                if kind != rtm_newaddr:
                    return found
                prefix, index = struct.unpack_from("=xB2xI", reply, 16)
                offset = 24
                while offset < length:
                    size, attribute = struct.unpack_from("=HH", reply, offset)
                    if attribute == ifa_local:
                        address = socket.inet_ntoa(reply[offset + 4 : offset + 8])
                        name = socket.if_indextoname(index)
                        found.setdefault(name, []).append(f"{address}/{prefix}")
                    offset += (size + 3) & ~3
                reply = reply[(length + 3) & ~3 :]


def _verbs_library(root: Path) -> str:
    for folder in _VERBS_DIRS:
        for entry in children(resolve(root, root / folder[1:])):
            if re.fullmatch(r"libibverbs\.so\.1\.[0-9.]+", entry.name):
                return f"{folder}/{entry.name}"
    return ""


def _providers(root: Path) -> list[Provider]:
    providers = []
    for folder in PROVIDER_DIRS:
        for entry in children(resolve(root, root / folder[1:])):
            match = re.fullmatch(r"lib(\w+)-rdmav\d+\.so", entry.name)
            if not match or match[1] not in NIC_DRIVERS.values():
                continue
            real = resolve(root, entry)
            if real.is_file():
                real_path = f"/{real.relative_to(root)}"
                providers.append(Provider(match[1], f"{folder}/{entry.name}", real_path))
    return providers
