"""A host's back-end NICs, and the libraries that they need."""

from collections.abc import Iterator

from orchestrator.hosts.checks.gpus import pcie_errors, pcie_links
from orchestrator.models.cluster import Host
from orchestrator.models.finding import Finding, unknown
from orchestrator.models.gpus import CABLE_FIX
from orchestrator.node.host import fabric
from orchestrator.node.host.health import NicHealth
from orchestrator.node.host.probe import NIC_DRIVERS, PROVIDER_DIRS, RdmaNic

# RoCE's largest packet, 4096 bytes, with its headers.
MTU_FOR_FULL_PACKETS = 4200
_RDMA_MODULES = {"bnxt_re": "bnxt_re", "ionic": "ionic_rdma", "mlx5": "mlx5_ib"}


def label(nic: RdmaNic) -> str:
    return f"{nic.name} ({nic.netdev})" if nic.netdev else nic.name


def check(host: Host) -> Iterator[Finding]:
    rails = host.fabric.rails
    yield from _undriven(host)
    if not rails:
        return
    for nic in rails:
        yield from _rail(nic, host.health.nics.get(nic.name, NicHealth()), host.fabric)
    labels = {nic.pci.address: label(nic) for nic in rails}
    yield from pcie_links(host, "rdma-pcie", labels)
    yield from pcie_errors(host, "rdma-pcie-errors", labels)
    yield from _device_files(host)
    yield from _provider(host)
    if host.fabric.address_kind == fabric.LINK_LOCAL:
        yield Finding(
            "rdma-gid",
            "warning",
            "the rails have only link-local addresses, which reach no host beyond a router",
            "give each rail the address that the provider assigns it, if it assigns any",
        )


def _undriven(host: Host) -> Iterator[Finding]:
    cards = host.fabric.undriven
    if cards:
        driver = NIC_DRIVERS[cards[0].vendor]
        yield Finding(
            "rdma-driver",
            "error",
            f"the NICs at {', '.join(card.address for card in cards)} have no RDMA device, "
            "so jobs cannot use them",
            f"sudo modprobe {_RDMA_MODULES[driver]}, or install the vendor's {driver} driver; "
            "then check `rdma link`",
        )


def _device_files(host: Host) -> Iterator[Finding]:
    """Only with that folder does dstack give a container the NICs, and let it lock memory."""
    files = host.health.verbs_devices
    if files is None:
        return  # all of /dev is unknown, which the check of /dev/kfd reports
    lost = [nic for nic in host.fabric.rails if nic.verbs_device and nic.verbs_device not in files]
    if not any(name.startswith("uverbs") for name in files):
        message = "/dev/infiniband is missing or has no uverbs file, so containers get no RDMA NIC"
    elif lost:
        names = ", ".join(nic.name for nic in lost)
        message = f"/dev/infiniband has no file for {names}, so containers cannot use it"
    else:
        return
    fix = "sudo modprobe ib_uverbs, and install rdma-core, which loads it at each boot"
    yield Finding("rdma-device-files", "error", message, fix)


def _port(nic: RdmaNic, health: NicHealth) -> Finding:
    name = label(nic)
    if health.state is None:
        return unknown("rdma-port", f"the port state of {name}", "rdma link")
    if nic.link_layer == "InfiniBand" and "LinkUp" in (health.physical_state or ""):
        message = f"the port of {name} has a link, but no subnet manager has set it up"
        fix = "start a subnet manager, such as opensm, on the fabric, or ask the provider to"
    elif nic.link_layer == "InfiniBand" or not nic.netdev:
        message, fix = f"the port of {name} is down", CABLE_FIX
    else:
        message = f"the port of {name} is down"
        fix = f"sudo ip link set {nic.netdev} up; if it stays down, {CABLE_FIX}"
    return Finding("rdma-port", "error", message, fix, nic.name)


def _rail(nic: RdmaNic, health: NicHealth, planned: fabric.Fabric) -> Iterator[Finding]:
    name = label(nic)
    if not nic.active:
        yield _port(nic, health)
        return
    best = max(other.rate_gbps for other in planned.live_rails)
    if not nic.rate_gbps:
        yield unknown("rdma-rate", f"the rate of {name}", f"ethtool {nic.netdev}")
    elif nic.rate_gbps < best:
        message = f"{name} runs at {nic.rate_gbps:g} Gb/s, its neighbours at {best:g}"
        yield Finding("rdma-rate", "error", message, CABLE_FIX, nic.name)
    if nic.link_layer == "InfiniBand":
        return
    if health.mtu is None:
        yield unknown("rdma-mtu", f"the MTU of {name}", f"ip link show {nic.netdev}")
    elif health.mtu < MTU_FOR_FULL_PACKETS:
        yield Finding(
            "rdma-mtu",
            "warning",
            f"{name} has an MTU of {health.mtu}, too small for RoCE's full packets",
            f"sudo ip link set {nic.netdev} mtu 9000, and the same on its switch port",
            nic.name,
        )
    kind = planned.address_kind
    if not (kind and fabric.gid_slots(nic)[kind]):
        like = f" for an {kind} address, as the other rails have"
        if kind in (None, fabric.LINK_LOCAL):
            kind, like = fabric.IPV4, ""
        message = f"{name} has no RoCE v2 GID{like}"
        yield Finding(
            "rdma-gid", "error", message, f"give {nic.netdev} an {kind} address", nic.name
        )


def _provider(host: Host) -> Iterator[Finding]:
    rails, provider = host.fabric.rails, host.fabric.provider
    driver = NIC_DRIVERS[rails[0].pci.vendor]
    if driver not in fabric.PRELOADED_DRIVERS:
        return
    if provider is None:
        upstream = fabric.uses_upstream_driver(rails[0])
        yield Finding(
            "rdma-provider",
            "warning" if upstream else "error",
            f"the provider library is missing: no lib{driver}-rdmav*.so for this kernel driver is "
            f"in {PROVIDER_DIRS[0]} or the distribution's folders, so jobs could fall back to TCP",
            "install ibverbs-providers"
            if upstream
            else "install the user-space library from the NIC vendor's driver package",
        )
    elif (
        driver == "bnxt_re"
        and (rails[0].kernel_abi or 1) > 1
        and not fabric.is_makers_build(provider)
    ):
        yield Finding(
            "rdma-provider",
            "warning",
            f"the kernel runs Broadcom's driver (ABI {rails[0].kernel_abi}), but "
            f"{provider.path} is where the distribution keeps its own, for ABI 1",
            "check that `ibv_devinfo` lists the NICs; if not, install Broadcom's libbnxt_re",
        )
