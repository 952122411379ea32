"""Builds the /sys, /proc and library folders of a GPU host, laid out as the kernel does."""

import os
import struct
from dataclasses import dataclass, field
from pathlib import Path

NIC_IDS = {"bnxt_re": ("14e4", "1760"), "ionic": ("1dd8", "1002"), "mlx5": ("15b3", "1021")}
EMPTY_GID = ":".join(["0000"] * 8)
# KFD's gfx_target_version, by the first digits of a GPU's device id.
GFX_VERSIONS = {"738": 90008, "740": 90010, "741": 90010, "74": 90402, "75": 90500}
IDLE_VRAM = 285 * 10**6


@dataclass
class Nic:
    name: str
    netdev: str
    # The index of the GPU under the same PCIe switch; None for a NIC on a root port of its own.
    beside: int | None
    driver: str = "bnxt_re"
    device_id: str | None = None
    rate: int = 400
    active: bool = True
    gid_index: int | None = 3
    link_layer: str = "Ethernet"
    abi: int = 8
    has_rdma_device: bool = True
    mtu: int = 9000
    firmware: str = "232.0.148.0"
    # The first groups of the address at `gid_index`. These make it an IPv4 one.
    gid_prefix: str = "0000:0000:0000:0000:0000:ffff"


@dataclass
class Machine:
    name: str = "gpu-1"
    gpus: int = 8
    gpu_id: str = "74a5"
    nics: list[Nic] = field(default_factory=list)
    front_end: str = "ens41np0"
    providers: tuple[str, ...] = ("/usr/local/lib/libbnxt_re-rdmav34.so",)
    # A virtual machine shows every device on one bus.
    flat_pci: bool = False
    kernel: str = "6.8.0-60-generic"
    amdgpu: str = "6.12.12"
    virtual: bool = False

    @property
    def rails(self):
        return [nic.name for nic in self.nics if nic.beside is not None]


def broadcom_host(name="gpu-1", gpus=8, prefix="bnxt_re", front_end="ens41np0", front_index=6):
    """As on a real MI325X host, one NIC in the middle of the numbering is the front end."""
    front_index = min(front_index, gpus)
    numbers = [number for number in range(gpus + 1) if number != front_index]
    nics = [Nic(f"{prefix}{n}", f"ens{n + 1}np0", gpu) for gpu, n in enumerate(reversed(numbers))]
    nics.append(Nic(f"{prefix}{front_index}", front_end, None))
    return Machine(name, gpus, nics=nics, front_end=front_end)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def _pci_device(root, machine, bus, slot, vendor, device, kind):
    if machine.flat_pci:
        steps = ["pci0000:00", f"0000:00:{bus // 16 * 2 + slot:02x}.0"]
    else:
        switch = [
            f"0000:{bus:02x}:01.1",
            f"0000:{bus + 1:02x}:00.0",
            f"0000:{bus + 2:02x}:0{slot}.0",
        ]
        steps = [f"pci0000:{bus:02x}", *switch, f"0000:{bus + 3 + slot:02x}:00.0"]
    folder = root.joinpath("sys/devices", *steps)
    for name, value in (("vendor", vendor), ("device", device), ("class", kind)):
        write(folder / name, f"0x{value}")
    for device in [folder, *folder.parents][: len(steps) - 1]:
        for state in ("current", "max"):
            write(device / f"{state}_link_speed", "32.0 GT/s PCIe")
            write(device / f"{state}_link_width", 16)
        (device / "config").write_bytes(config_space(acs=False))
    for kind in ("fatal", "nonfatal"):
        write(folder / f"aer_dev_{kind}", f"Undefined 0\nDLP 0\nTOTAL_ERR_{kind.upper()} 0")
    link(root / "sys/bus/pci/devices" / steps[-1], folder)
    return folder


def config_space(acs):
    """An extended capability for error reporting, and then the one for ACS."""
    first = struct.pack("<I", 0x148 << 20 | 0x1_0001).ljust(0x48, b"\0")
    second = struct.pack("<IHH", 0x1_000D, 0x5F, 0x1D if acs else 0)
    return (bytes(0x100) + first + second).ljust(4096, b"\0")


def kfd_node(root, number, address, gpu_id="74a5", partition=0):
    bus, slot = (int(part, 16) for part in address[5:10].split(":"))
    values = {"simd_count": 1216, "device_id": int(gpu_id, 16), "domain": 0}
    values["location_id"] = bus * 256 + slot * 8 + partition
    versions = (version for start, version in GFX_VERSIONS.items() if gpu_id.startswith(start))
    values["gfx_target_version"] = next(versions, 0)
    text = "\n".join(f"{key} {value}" for key, value in values.items())
    write(root / f"sys/class/kfd/kfd/topology/nodes/{number}/properties", text)
    write(root / f"sys/class/kfd/kfd/topology/nodes/{number}/gpu_id", 1000 + number)


def _gpu(root, machine, gpu):
    card = _pci_device(root, machine, gpu * 16, 0, "1002", machine.gpu_id, "120000")
    write(card / "current_compute_partition", "SPX")
    write(card / "vbios_version", "113-M3250101-100")
    write(card / "mem_info_vram_used", IDLE_VRAM)
    write(card / "ras/aca_umc", "ue: 0\nce: 0\nde: 0")
    (card / "ras/gpu_vram_bad_pages").touch()
    for name, minor in ((f"card{gpu}", gpu), (f"renderD{128 + gpu}", 128 + gpu)):
        write(card / "drm" / name / "dev", f"226:{minor}")
        link(card / "drm" / name / "device", card)
        link(root / "sys/class/drm" / name, card / "drm" / name)
    write(root / f"dev/dri/renderD{128 + gpu}", "")
    # Nodes 0 and 1 are the CPUs. Type 2 is PCIe, and 11 is xGMI.
    node = gpu + 2
    kfd_node(root, node, card.name, machine.gpu_id)
    peers = [(11, other + 2) for other in range(machine.gpus) if other != gpu]
    for number, (kind, peer) in enumerate([(2, 0), *peers]):
        path = root / f"sys/class/kfd/kfd/topology/nodes/{node}/io_links/{number}/properties"
        write(path, f"type {kind}\nnode_from {node}\nnode_to {peer}")


def _rdma_device(root, card, nic, number):
    device = card / "infiniband" / nic.name
    port = device / "ports/1"
    write(port / "state", "4: ACTIVE" if nic.active else "1: DOWN")
    write(port / "phys_state", "5: LinkUp" if nic.active else "3: Disabled")
    write(port / "rate", f"{nic.rate} Gb/sec (4X NDR)")
    write(device / "fw_ver", nic.firmware)
    for counter in ("rx_roce_errors", "to_retransmits", "rx_pkts"):
        write(port / "hw_counters" / counter, 7)
    write(port / "link_layer", nic.link_layer)
    address = f"{nic.gid_prefix}:0a{number:02x}:0001"
    table = {0: ("fe80:0000:0000:0000:0000:00ff:fe00:0001", "IB/RoCE v1")}
    if nic.gid_index is not None:
        table[1] = (table[0][0], "RoCE v2")
        table[nic.gid_index - 1] = (address, "IB/RoCE v1")
        table[nic.gid_index] = (address, "RoCE v2")
    for index in range(12):
        write(port / "gids" / str(index), table.get(index, (EMPTY_GID,))[0])
        if index in table:
            write(port / "gid_attrs/types" / str(index), table[index][1])
            write(port / "gid_attrs/ndevs" / str(index), nic.netdev)
    link(device / "device", card)
    link(root / "sys/class/infiniband" / nic.name, device)
    write(root / f"sys/class/infiniband_verbs/uverbs{number}/ibdev", nic.name)
    write(root / f"sys/class/infiniband_verbs/uverbs{number}/abi_version", nic.abi)
    write(root / f"dev/infiniband/uverbs{number}", "")


def build_sysroot(root: Path, machine: Machine) -> Path:
    for gpu in range(machine.gpus):
        _gpu(root, machine, gpu)
    (root / "sys/class/kfd/kfd/proc").mkdir(parents=True, exist_ok=True)
    write(root / "sys/module/amdgpu/version", machine.amdgpu)
    write(root / "sys/kernel/mm/memory_peers/amdkfd/version", "1.0")
    write(root / "dev/kfd", "")
    write(root / "dev/null", "")
    write(root / "proc/cmdline", "BOOT_IMAGE=/vmlinuz ro iommu=pt pci=realloc=off")
    write(root / "proc/cpuinfo", f"flags\t\t: fpu{' hypervisor' * machine.virtual}")
    write(root / "proc/sys/kernel/numa_balancing", 0)
    write(root / "proc/sys/kernel/osrelease", machine.kernel)
    for number, nic in enumerate(machine.nics):
        vendor, device = NIC_IDS[nic.driver]
        earlier = sum(other.beside == nic.beside for other in machine.nics[:number])
        bus, slot = (
            (0x80 + earlier * 16, 1) if nic.beside is None else (nic.beside * 16, 1 + earlier)
        )
        card = _pci_device(root, machine, bus, slot, vendor, nic.device_id or device, "020000")
        write(card / "net" / nic.netdev / "speed", nic.rate * 1000)
        write(card / "net" / nic.netdev / "mtu", nic.mtu)
        link(root / "sys/class/net" / nic.netdev, card / "net" / nic.netdev)
        if nic.has_rdma_device:
            _rdma_device(root, card, nic, number)
    if not (root / "sys/class/net" / machine.front_end).exists():
        write(root / "sys/class/net" / machine.front_end / "speed", 25000)
    write(root / "proc/sys/kernel/hostname", machine.name)
    write(
        root / "proc/net/route",
        "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\tWindow\tIRTT\n"
        f"{machine.front_end}\t00000000\t0100E70A\t0003\t0\t0\t100\t00000000\t0\t0\t0",
    )
    for provider in machine.providers:
        write(root / provider.lstrip("/"), "")
    return root
