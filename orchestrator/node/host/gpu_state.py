"""Reads who uses each GPU, its memory errors and its xGMI links. None stands for unknown."""

from __future__ import annotations

import functools
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from .limited import run_together
from .probe import KfdNode, kfd_nodes
from .sysfs import children, read, read_properties, whole_number

# The driver asks the GPU's firmware for some of these files.
READ_SECONDS = 15
# An idle GPU has about 285 MB in use. The mark is that of AMD's Primus.
MAX_IDLE_BYTES = 2 * 2**30
_ECC_BLOCKS = ("umc", "gfx", "sdma", "mmhub", "xgmi_wafl")
_XGMI_LINK = 11


@dataclass
class GpuProcess:
    pid: int
    name: str
    vram_bytes: int
    # The id of the container that it runs in, or empty. Unknown once it has ended.
    container: str | None = None


@dataclass
class GpuState:
    answers: bool = True
    vram_used_bytes: int | None = None
    processes: list[GpuProcess] = field(default_factory=list)
    # By block. Corrected errors are left out: they do no harm.
    uncorrectable_errors: dict[str, int] | None = None
    deferred_errors: int = 0
    # Bad pages of memory that are not retired yet, and those that cannot be.
    pending_pages: int | None = None
    unretirable_pages: int | None = None
    # The PCI addresses of the GPUs that it has a direct link to.
    xgmi_peers: list[str] | None = None
    hive_id: int = 0

    @property
    def has_orphaned_memory(self) -> bool:
        """As for some seconds after a job ends, while the driver clears what that held."""
        is_held = any(process.container is not None for process in self.processes)
        return (self.vram_used_bytes or 0) > MAX_IDLE_BYTES and not is_held


def read_gpu_states(root: Path, folders: dict[str, Path]) -> dict[str, GpuState]:
    """`folders` and the answer are by PCI address."""
    reads = {address: functools.partial(_memory, folder) for address, folder in folders.items()}
    answered = run_together(reads, READ_SECONDS)
    states = {address: answered.get(address, GpuState(answers=False)) for address in folders}
    nodes = kfd_nodes(root)
    addresses = {whole_number(node.folder.name): node.address for node in nodes}
    for node in nodes:
        state = states.get(node.address)
        if state:
            state.processes += _processes(root, node)
            state.xgmi_peers = _xgmi_peers(node, addresses)
            state.hive_id = node.properties.get("hive_id", 0)
    return states


def _memory(folder: Path) -> GpuState:
    state = GpuState(vram_used_bytes=whole_number(read(folder / "mem_info_vram_used")))
    uncorrectable = {}
    for block in _ECC_BLOCKS:
        # From MI300 on, the driver may have either file, and both count the same errors.
        files = (folder / f"ras/aca_{block}", folder / f"ras/{block}_err_count")
        counts = [each for each in map(read_properties, files) if "ue" in each]
        if counts:
            uncorrectable[block] = max(each["ue"] for each in counts)
            state.deferred_errors += max(each.get("de", 0) for each in counts)
    state.uncorrectable_errors = uncorrectable or None
    bad_pages = folder / "ras/gpu_vram_bad_pages"
    if os.access(bad_pages, os.R_OK):
        flags = re.findall(r": ([RPF])$", read(bad_pages), re.MULTILINE)
        state.pending_pages, state.unretirable_pages = flags.count("P"), flags.count("F")
    return state


def _processes(root: Path, node: KfdNode) -> list[GpuProcess]:
    """Monitoring daemons are listed too, with no memory, and are left out."""
    gpu_id, found = whole_number(read(node.folder / "gpu_id")), []
    for entry in children(root / "sys/class/kfd/kfd/proc"):
        pid, held = whole_number(entry.name), whole_number(read(entry / f"vram_{gpu_id}"))
        if pid and held:
            name = "".join(filter(str.isprintable, read(root / f"proc/{pid}/comm")))
            found.append(GpuProcess(pid, name, held, _container(root, pid)))
    return found


def _container(root: Path, pid: int) -> str | None:
    groups = read(root / f"proc/{pid}/cgroup")
    ids = re.findall(r"[0-9a-f]{64}", groups)
    return next(iter(ids), "") if groups else None


def _xgmi_peers(node: KfdNode, addresses: dict[int | None, str]) -> list[str] | None:
    links = [read_properties(link / "properties") for link in children(node.folder / "io_links")]
    if not links or not all("type" in link and "node_to" in link for link in links):
        return None
    peers = {addresses.get(link["node_to"]) for link in links if link["type"] == _XGMI_LINK}
    return sorted(peer for peer in peers if peer and peer != node.address)
