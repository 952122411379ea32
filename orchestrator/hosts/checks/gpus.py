"""A host's GPUs and their driver."""

from collections.abc import Iterator

from orchestrator.models.cluster import Host
from orchestrator.models.finding import Finding, unknown
from orchestrator.models.gpus import gpu_by_pci_id

_RESEAT = "power-cycle the host; if that does not help, have the provider reseat or replace it"
_NOT_SPLIT = ("SPX", "UNKNOWN")


def check(host: Host) -> Iterator[Finding]:
    yield from _count(host)
    addresses = list(host.gpus)
    if addresses:
        yield from _driver(host, addresses)
        labels = {address: f"GPU {address}" for address in addresses}
        yield from pcie_links(host, "gpu-pcie", labels)
        yield from pcie_errors(host, "gpu-pcie-errors", labels)


def _count(host: Host) -> Iterator[Finding]:
    names = sorted({model.name for model in host.gpu_models})
    if not names:
        others = sorted({f"{gpu.vendor}:{gpu.device}" for gpu in host.facts.gpus})
        seen = f" (unknown AMD devices: {', '.join(others)})" if others else ""
        message = f"no AMD Instinct GPU was found{seen}"
        fix = "compare with: lspci -nn -d 1002:"
        if others:
            fix += "; a newer Instinct is accepted once the amdgpu driver has taken it"
        yield Finding("gpu", "error", message, fix)
    elif len(names) > 1:
        message = f"it mixes GPU models: {', '.join(names)}"
        yield Finding("gpu", "error", message, "use hosts with one model of GPU")
    elif host.gpu_models[0].comes_in_eights and len(host.gpu_models) in (3, 5, 6, 7):
        message = f"a GPU is missing: the PCI bus has {len(host.gpu_models)} of 8 {names[0]}"
        yield Finding("gpu-missing", "error", message, _RESEAT)
    elif not gpu_by_pci_id(host.gpu_models[0].pci_ids[0]):
        model = host.gpu_models[0]
        message = (
            f"clusterctl does not know the GPU 1002:{model.pci_ids[0]}, and takes it for "
            f"an Instinct with the target {model.target}, as its driver says"
        )
        fix = "give --min-busbw, since no acceptance mark is known for it"
        yield Finding("gpu-model", "warning", message, fix)


def _driver(host: Host, addresses: list[str]) -> Iterator[Finding]:
    health = host.health
    if health.amdgpu_loaded is None:
        yield unknown("amdgpu", "the amdgpu driver", "lsmod | grep amdgpu")
    elif not health.amdgpu_loaded:
        fix = "sudo modprobe amdgpu; if there is no such module, install amdgpu-dkms"
        yield Finding("amdgpu", "error", "the amdgpu driver is not loaded", fix)
        return
    if health.has_kfd_device is None:
        yield unknown("kfd", "/dev/kfd", "ls -l /dev/kfd")
    elif not health.has_kfd_device:
        message = "/dev/kfd is missing, so no container can use the GPUs"
        yield Finding("kfd", "error", message, "see why in: sudo dmesg | grep -e amdgpu -e kfd")
    if health.partitions is None:
        yield unknown("gpu-partition", "the GPUs that the driver offers", "amd-smi list")
    partitions = health.partitions or {}
    for address in addresses:
        if partitions.get(address) == 0:
            message = f"GPU {address} is on the PCI bus, but missing from the driver's list"
            yield Finding("gpu-missing", "error", message, _RESEAT, address)
    # The driver says UNKNOWN where it has no mode to report; its list of GPUs then decides.
    modes = {at: mode for at, mode in health.partition_modes.items() if mode not in _NOT_SPLIT}
    split = [address for address in addresses if partitions.get(address, 1) > 1 or address in modes]
    if split:
        how = modes.get(split[0]) or f"{partitions[split[0]]} parts"
        yield Finding(
            "gpu-partition",
            "error",
            f"GPU {', '.join(split)} is partitioned ({how}), and training needs whole GPUs",
            "sudo amd-smi set --gpu all --compute-partition SPX",
            split[0],
        )


def pcie_links(host: Host, check: str, labels: dict[str, str]) -> Iterator[Finding]:
    """`labels` says what to call each device, by its PCI address."""
    unread = [label for at, label in labels.items() if not host.health.pcie_links.get(at)]
    if unread:
        yield unknown(
            check, f"the PCIe link of {', '.join(unread)}", "sudo lspci -vv | grep LnkSta"
        )
    for address, label in labels.items():
        for link in host.health.pcie_links.get(address, []):
            if link.speed < link.best_speed or link.width < link.best_width:
                where = "" if link.address == address else f" at {link.address}"
                # An idle GPU may lower its speed to save power, so this cannot be an error.
                yield Finding(
                    check,
                    "warning",
                    f"the PCIe link of {label} is degraded{where}: {link.speed:g} GT/s "
                    f"x{link.width}, not {link.best_speed:g} GT/s x{link.best_width}",
                    f"if it stays so under load, {_RESEAT}",
                    address,
                )


def pcie_errors(host: Host, check: str, labels: dict[str, str]) -> Iterator[Finding]:
    counted = host.health.pcie_errors
    # A virtual machine leaves error reporting to its hypervisor.
    if not (host.health.is_virtual or labels.keys() <= counted.keys()):
        yield unknown(check, "the count of PCIe errors", "sudo lspci -vv | grep DevSta")
    for address, label in labels.items():
        errors = counted.get(address)
        if errors and (errors.fatal or errors.nonfatal):
            yield Finding(
                check,
                "error" if errors.fatal else "warning",
                f"{label} has had uncorrected PCIe errors since the host started: "
                f"{errors.fatal} fatal, {errors.nonfatal} non-fatal",
                _RESEAT,
                address,
            )
