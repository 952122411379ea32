"""Reads the state of a host's parts, for `doctor`. None stands for what could not be read."""

from __future__ import annotations

import re
import struct
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from .gpu_state import GpuState, read_gpu_states
from .probe import HostFacts, PciDevice, RdmaNic, kfd_nodes
from .sysfs import (
    ReadFiles,
    children,
    leading_number,
    read,
    read_bytes,
    read_properties,
    resolve,
    whole_number,
)

_ERROR_COUNTER = re.compile(r"err|crc|fcs|discard|drop|downed|nak|retrans|retry|timeout|out_of_seq")
# Forward error correction repairs bits all the time on a healthy 400G link.
_CORRECTED_COUNTER = re.compile(r"(?<!un)correct|err_lane|fec_.*bin|symbol_err_phy")
_ACS_CAPABILITY, _ACS_SOURCE_VALIDATION = 0x000D, 0x1
_FIRST_EXTENDED_CAPABILITY = 0x100


@dataclass
class PcieLink:
    """A link on the way to a device, as it is and as both of its ends could have it."""

    address: str
    speed: float
    width: int
    best_speed: float
    best_width: int


@dataclass
class NicHealth:
    state: str | None = None
    firmware: str | None = None
    mtu: int | None = None
    error_counters: dict[str, int] = field(default_factory=dict)
    physical_state: str | None = None


@dataclass
class PcieErrors:
    """Uncorrected ones, since the host started."""

    fatal: int
    nonfatal: int


@dataclass
class Health:
    kernel: str | None = None
    command_line: str | None = None
    numa_balancing: bool | None = None
    is_virtual: bool = False
    amdgpu_loaded: bool | None = None
    # Empty for the kernel's own driver, which has no version.
    amdgpu_version: str = ""
    has_kfd_device: bool | None = None
    # By PCI address. A GPU that the driver did not take has 0 partitions.
    partitions: dict[str, int] | None = None
    partition_modes: dict[str, str] = field(default_factory=dict)
    gpu_firmware: dict[str, str] = field(default_factory=dict)
    pcie_links: dict[str, list[PcieLink]] = field(default_factory=dict)
    bridges_with_acs: list[str] | None = None
    peer_memory: bool | None = None
    nics: dict[str, NicHealth] = field(default_factory=dict)
    # Peer memory is known to be in use, where `peer_memory` may only mean that the kernel has it.
    amdgpu_is_memory_peer: bool = False
    # The files in /dev/infiniband.
    verbs_devices: list[str] | None = None
    # By PCI address.
    gpus: dict[str, GpuState] = field(default_factory=dict)
    pcie_errors: dict[str, PcieErrors] = field(default_factory=dict)


def read_health(root: Path, facts: HostFacts, read_as_root: ReadFiles = read_bytes) -> Health:
    balancing = whole_number(read(root / "proc/sys/kernel/numa_balancing"))
    nodes = Counter(node.address for node in kfd_nodes(root))
    has_topology = bool(children(root / "sys/class/kfd/kfd/topology/nodes"))
    modules = [path.name for path in children(root / "sys/module")]
    device_files = [path.name for path in children(root / "dev")]
    devices = [*facts.gpus, *(nic.pci for nic in facts.rdma_nics)]

    verbs_devices = [path.name for path in children(root / "dev/infiniband")]
    gpus = read_gpu_states(root, {gpu.address: _folder(root, gpu.address) for gpu in facts.gpus})
    is_memory_peer = _is_memory_peer(root)

    def of_gpus(name: str) -> dict[str, str]:
        answering = [address for address, state in gpus.items() if state.answers]
        values = {address: read(_folder(root, address) / name) for address in answering}
        return {address: value for address, value in values.items() if value}

    return Health(
        kernel=read(root / "proc/sys/kernel/osrelease") or None,
        command_line=read(root / "proc/cmdline") or None,
        numa_balancing=None if balancing is None else bool(balancing),
        is_virtual=_contains(root / "proc/cpuinfo", b" hypervisor") is True,
        amdgpu_loaded=True if nodes else ("amdgpu" in modules if modules else None),
        amdgpu_version=read(root / "sys/module/amdgpu/version"),
        has_kfd_device="kfd" in device_files if device_files else None,
        partitions={gpu.address: nodes[gpu.address[:-1] + "0"] for gpu in facts.gpus}
        if has_topology
        else None,
        partition_modes=of_gpus("current_compute_partition"),
        gpu_firmware=of_gpus("vbios_version"),
        pcie_links={device.address: _links(root, device) for device in devices},
        bridges_with_acs=_bridges_with_acs(root, devices, read_as_root),
        peer_memory=is_memory_peer
        or _contains(root / "proc/kallsyms", b"ib_register_peer_memory_client"),
        nics={nic.name: _nic_health(root, nic) for nic in facts.rdma_nics},
        amdgpu_is_memory_peer=is_memory_peer,
        verbs_devices=verbs_devices if device_files else None,
        gpus=gpus,
        pcie_errors=_pcie_errors(root, devices),
    )


def _folder(root: Path, address: str) -> Path:
    return resolve(root, root / "sys/bus/pci/devices" / address)


def _contains(path: Path, text: bytes) -> bool | None:
    content = read_bytes([path])[0]
    return text in content if content else None


def _path_to(root: Path, device: PciDevice) -> list[Path]:
    """From the device up to its root port."""
    folder = _folder(root, device.address)
    return [folder, *folder.parents][: max(len(device.ancestors), 1)]


def _least(ends: list[Path], name: str) -> float:
    """The lowest number that these ends of a link have in that file; 0 where none has one."""
    return min(filter(None, (leading_number(read(end / name)) for end in ends)), default=0)


def _links(root: Path, device: PciDevice) -> list[PcieLink]:
    """An Instinct GPU sits behind bridges of its own, so its slot's link is further up."""
    path, links = _path_to(root, device), []
    for at in range(0, len(path), 2):
        ends = path[at : at + 2]
        speed = _least(ends[:1], "current_link_speed")
        width = _least(ends[:1], "current_link_width")
        best_speed, best_width = _least(ends, "max_link_speed"), _least(ends, "max_link_width")
        if speed and width and best_speed and best_width:
            links.append(PcieLink(ends[0].name, speed, int(width), best_speed, int(best_width)))
    return links


def _bridges_with_acs(
    root: Path, devices: list[PciDevice], read_as_root: ReadFiles
) -> list[str] | None:
    bridges = sorted({bridge for device in devices for bridge in _path_to(root, device)[1:]})
    spaces = read_as_root([bridge / "config" for bridge in bridges])
    # Without root the kernel hands out the first 64 bytes only.
    if not bridges or any(len(space) < _FIRST_EXTENDED_CAPABILITY for space in spaces):
        return None
    return [bridge.name for bridge, space in zip(bridges, spaces) if _validates_source(space)]


def _validates_source(config_space: bytes) -> bool:
    """What `lspci -vvv` prints as SrcValid+ on the ACSCtl line."""
    offset = _FIRST_EXTENDED_CAPABILITY
    for _ in range(512):  # bounds a list that loops
        if not _FIRST_EXTENDED_CAPABILITY <= offset <= len(config_space) - 8:
            break
        header, _, control = struct.unpack_from("<IHH", config_space, offset)
        if header & 0xFFFF == _ACS_CAPABILITY:
            return bool(control & _ACS_SOURCE_VALIDATION)
        offset = header >> 20 & 0xFFC
    return False


def _pcie_errors(root: Path, devices: list[PciDevice]) -> dict[str, PcieErrors]:
    found = {}
    for device in devices:
        folder = _folder(root, device.address)
        fatal = read_properties(folder / "aer_dev_fatal").get("TOTAL_ERR_FATAL")
        nonfatal = read_properties(folder / "aer_dev_nonfatal").get("TOTAL_ERR_NONFATAL")
        if fatal is not None and nonfatal is not None:
            found[device.address] = PcieErrors(fatal, nonfatal)
    return found


def _is_memory_peer(root: Path) -> bool:
    """Where RCCL looks, before it falls back on the kernel's symbols."""
    parents = ("sys/kernel/mm", "sys/kernel", "sys")
    return any(children(root / parent / "memory_peers/amdkfd") for parent in parents)


def counts_errors(counter: str) -> bool:
    name = counter.lower()
    return bool(_ERROR_COUNTER.search(name)) and not _CORRECTED_COUNTER.search(name)


def rdma_error_counters(root: Path, name: str) -> dict[str, int]:
    port = resolve(root, root / "sys/class/infiniband" / name) / "ports/1"
    counters = {
        file.name: whole_number(read(file))
        for folder in ("counters", "hw_counters")
        for file in children(port / folder)
        if counts_errors(file.name)
    }
    return {name: count for name, count in counters.items() if count is not None}


def _nic_health(root: Path, nic: RdmaNic) -> NicHealth:
    device = resolve(root, root / "sys/class/infiniband" / nic.name)
    mtu = read(resolve(root, root / "sys/class/net" / nic.netdev) / "mtu") if nic.netdev else ""
    return NicHealth(
        state=read(device / "ports/1/state") or None,
        firmware=read(device / "fw_ver") or None,
        mtu=whole_number(mtu),
        error_counters=rdma_error_counters(root, nic.name),
        physical_state=read(device / "ports/1/phys_state") or None,
    )
