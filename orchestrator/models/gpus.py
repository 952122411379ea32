"""The AMD Instinct GPUs. Ids are from AMD's GPU operator, marks from its acceptance guide."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.errors import BadInput, choices_hint

GIB = 2**30
CABLE_FIX = "reseat or replace that cable, and check its switch port"


@dataclass(frozen=True)
class GpuModel:
    name: str
    pci_ids: tuple[str, ...]
    target: str
    # AMD's acceptance marks for all_reduce bus bandwidth in GB/s, by the GPUs in a host.
    busbw_marks: Mapping[int, float]
    # As a process sees it, from AMD's table of GPU specifications. An MI250 is two GPUs. The
    # MI300A has none here, since its memory is also the host's.
    memory_gib: int | None = None

    @property
    def comes_in_eights(self) -> bool:
        """Eight are on one baseboard; a virtual machine may get one, two or four of them."""
        return self.name.startswith("MI3") and self.name.endswith("X")


# The physical function comes first, then its virtual function and any other variants.
GPU_MODELS = (
    GpuModel("MI100", ("738c", "738e"), "gfx908", {4: 72}, memory_gib=32),
    GpuModel("MI210", ("740f", "7410"), "gfx90a", {4: 30, 8: 8}, memory_gib=64),
    GpuModel("MI250", ("740c", "7408"), "gfx90a", {8: 125}, memory_gib=64),
    GpuModel("MI300A", ("74a0",), "gfx942", {4: 230}),
    GpuModel("MI300X", ("74a1", "74b5", "74a9", "74bd"), "gfx942", {8: 304}, memory_gib=192),
    GpuModel("MI308X", ("74a2", "74b6", "74a8", "74bc"), "gfx942", {}),
    GpuModel("MI325X", ("74a5", "74b9"), "gfx942", {8: 304}, memory_gib=256),
    GpuModel("MI350P", ("75a8", "75b8"), "gfx950", {}),
    GpuModel("MI350X", ("75a0", "75b0"), "gfx950", {8: 350}, memory_gib=288),
    GpuModel("MI355X", ("75a3", "75b3"), "gfx950", {8: 350}, memory_gib=288),
)
_CDNA_TARGET = re.compile(r"gfx9(08|0a|[4-9].)")
_BY_NAME = {model.name: model for model in GPU_MODELS}
_BY_PCI_ID = {pci_id: model for model in GPU_MODELS for pci_id in model.pci_ids}


def gpu_by_pci_id(pci_id: str) -> GpuModel | None:
    return _BY_PCI_ID.get(pci_id)


def gpu_bytes(name: str | None) -> int | None:
    model = _BY_NAME.get(name or "")
    return model.memory_gib * GIB if model and model.memory_gib else None


def unlisted_gpu(pci_id: str, target: str | None, is_accelerator: bool) -> GpuModel | None:
    """An Instinct that is newer than this table, by what its driver and its PCI class say."""
    if target and (is_accelerator or _CDNA_TARGET.fullmatch(target)):
        return GpuModel(f"Instinct-{pci_id}", (pci_id,), target, {})
    return None


def gpu_named_in(text: str) -> GpuModel | None:
    """Finds the model in a name such as 'AMD Instinct MI300X VF' or 'mi250x'."""
    match = re.search(r"\bMI\d{3}[A-Z]?", text.upper())
    if not match:
        return None
    return _BY_NAME.get(match[0]) or _BY_NAME.get(match[0].removesuffix("X"))


def parse_gpu(spec: str) -> tuple[GpuModel, int | None]:
    """Reads MODEL or MODEL:COUNT."""
    name, colon, count = (part.strip() for part in spec.partition(":"))
    model = gpu_named_in(name)
    if model is None:
        raise BadInput(f"unknown GPU model '{name}'", choices_hint(name.upper(), _BY_NAME))
    if colon and not re.fullmatch(r"[1-9][0-9]?", count):
        raise BadInput(f"'{count}' is not a number of GPUs a host", f"--gpu {model.name}:8")
    return model, int(count) if colon else None


@dataclass(frozen=True)
class GpuUse:
    percent: float
    memory_bytes: int | None
