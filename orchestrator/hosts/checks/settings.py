"""The RCCL settings that a job on a host would get, held against that host."""

from collections.abc import Iterator, Mapping

from orchestrator.models.cluster import Host
from orchestrator.models.finding import Finding, unknown
from orchestrator.node.host.fabric import IPV6, USER, gid_slots
from orchestrator.node.host.probe import NIC_DRIVERS
from orchestrator.node.host.site_settings import CONF_FILES, Setting
from orchestrator.node.variables import selects_nic

Settings = Mapping[str, Setting]

# The two low bits of a traffic class are ECN's, and the rest are the DSCP.
_CLASSES_PER_DSCP = 4
_HOW_TO_SET = f"in {CONF_FILES[0]} on each host, or with --env"


def check(host: Host, env: Mapping[str, str]) -> Iterator[Finding]:
    for problem in host.facts.site.problems:
        fix = "correct the file, in UTF-8 with NAME=VALUE on each line; that part has no effect"
        yield Finding("site-settings", "warning", problem, fix)
    if not (host.fabric.uses_rdma(env) and host.fabric.live_rails):
        return
    settings = host.fabric.settings(env)
    yield from _nic_list(host, settings["NCCL_IB_HCA"])
    yield from _gid_index(host, settings)
    yield from _traffic_class(host, settings)
    yield from _topology(host, settings)
    yield from _gpudirect(host, settings)
    yield from _plugin(settings)


def _named(name: str, setting: Setting) -> str:
    source = "your" if setting.source == USER else f"{setting.source}'s"
    return f"{source} {name}={setting.value}"


def _nic_list(host: Host, setting: Setting) -> Iterator[Finding]:
    if "NCCL_IB_HCA" not in host.facts.site.env and setting.source != USER:
        if host.fabric.doubtful:
            yield Finding(
                "rdma-choice",
                "warning",
                f"{', '.join(host.fabric.doubtful)} looks just like the rails, and is left out as "
                "one too many; if it is a rail, a storage NIC has taken its place",
                f"name the rails in NCCL_IB_HCA, in {CONF_FILES[0]} on this host",
            )
        return
    rails = {nic.name for nic in host.fabric.live_rails}
    active = [nic.name for nic in host.facts.rdma_nics if nic.active]
    chosen = {name for name in active if selects_nic(setting.value, name)}
    named, fix = _named("NCCL_IB_HCA", setting), "correct it, or remove it to use the rails"
    if not chosen:
        yield Finding("rdma-choice", "error", f"{named} names no working NIC here", fix)
    elif setting.source != USER and not host.fabric.doubtful and chosen != rails:
        differences = (("leaves out", rails - chosen), ("also takes", chosen - rails))
        how = " and ".join(
            f"{verb} {', '.join(sorted(nics))}" for verb, nics in differences if nics
        )
        yield Finding("rdma-choice", "warning", f"{named} {how}", fix)


def _gid_index(host: Host, settings: Settings) -> Iterator[Finding]:
    setting, kind = settings.get("NCCL_IB_GID_INDEX"), host.fabric.address_kind
    if not (setting and kind and setting.value.isdecimal()):
        return
    tables = [gid_slots(nic) for nic in host.fabric.live_rails]
    # A rail with no address at all has a finding of its own.
    usable = [
        {str(slot) for of_kind in {kind, IPV6} for slot in table[of_kind]}
        for table in tables
        if table[kind]
    ]
    if any(setting.value not in slots for slots in usable):
        message = (
            f"{_named('NCCL_IB_GID_INDEX', setting)} is not the RoCE v2 slot of "
            f"the rails' {kind} addresses, so RCCL may hang"
        )
        yield Finding("rdma-gid", "warning", message, "remove it, and the right one is found")


def _traffic_class(host: Host, settings: Settings) -> Iterator[Finding]:
    first = host.fabric.live_rails[0]
    if first.link_layer == "InfiniBand":
        return
    qos, setting = host.live and host.live.qos, settings.get("NCCL_IB_TC")
    is_pollara = NIC_DRIVERS[first.pci.vendor] == "ionic"
    if qos and not qos.has_lossless_class:
        yield Finding(
            "rdma-lossless",
            "warning",
            "the rails have no lossless class (PFC), so congestion drops RoCE's packets",
            "set up PFC on the NICs and switches, unless the provider runs the fabric without it",
        )
    elif qos and qos.lossless_dscps:
        value = setting.value if setting else "0"
        dscp = int(value[:9]) // _CLASSES_PER_DSCP if value.isdecimal() else None
        if dscp not in qos.lossless_dscps:
            named = _named("NCCL_IB_TC", setting) if setting else "RCCL's default traffic class"
            lossless = qos.lossless_dscps[0]
            yield Finding(
                "rdma-lossless",
                "warning",
                f"{named} is outside the rails' lossless class, which takes DSCP {lossless}",
                f"set NCCL_IB_TC={lossless * _CLASSES_PER_DSCP} {_HOW_TO_SET}",
            )
    elif is_pollara and not setting:
        yield Finding(
            "rdma-lossless",
            "warning",
            "no traffic class is set, so RCCL's packets may be outside the lossless class",
            f"set the provider's NCCL_IB_TC and NCCL_IB_FIFO_TC {_HOW_TO_SET}",
        )
    elif host.live and not qos:
        tool = "sudo nicctl show qos" if is_pollara else f"dcb pfc show dev {first.netdev}"
        yield unknown("rdma-lossless", "whether the rails have a lossless class", tool)


def _topology(host: Host, settings: Settings) -> Iterator[Finding]:
    hidden = host.health.is_virtual or all(len(gpu.ancestors) < 2 for gpu in host.facts.gpus)
    ports = {tuple(gpu.ancestors[:2]) for gpu in host.facts.gpus}
    beside = any(
        len(nic.pci.ancestors) > 1 and tuple(nic.pci.ancestors[:2]) in ports
        for nic in host.fabric.rails
    )
    if hidden and not beside and "NCCL_TOPO_FILE" not in settings:
        yield Finding(
            "rdma-topology",
            "warning",
            "the PCI tree does not show which NIC is beside which GPU, and there is no topology "
            "file, so RCCL may use few channels and no GPUDirect",
            f"get the provider's file, and name it as NCCL_TOPO_FILE in {CONF_FILES[0]}",
        )


def _gpudirect(host: Host, settings: Settings) -> Iterator[Finding]:
    facts, health = host.facts, host.health
    dma_buf = settings.get("NCCL_DMABUF_ENABLE")
    if dma_buf and dma_buf.value == "1":
        if facts.supports_dma_buf:
            return
        if not facts.kernel_config:
            yield Finding(
                "rdma-dma-buf",
                "warning",
                f"{_named('NCCL_DMABUF_ENABLE', dma_buf)} makes RCCL read "
                f"/boot/config-{health.kernel}, which is missing; older releases then crash",
                "put the kernel's config there, or set NCCL_DMABUF_ENABLE=0",
            )
    if health.amdgpu_is_memory_peer:
        return
    other_way = ", or set NCCL_DMABUF_ENABLE=1" if facts.supports_dma_buf else ""
    if health.peer_memory is None:
        yield unknown("rdma-peer-memory", "peer memory", "grep peer_memory_client /proc/kallsyms")
    elif not health.peer_memory:
        yield Finding(
            "rdma-peer-memory",
            "warning",
            "the kernel shows no peer memory support, so GPUDirect may be off",
            f"install the NIC vendor's driver, then rebuild amdgpu with DKMS and reboot{other_way}",
        )
    elif health.amdgpu_loaded and not health.amdgpu_version:
        yield Finding(
            "rdma-peer-memory",
            "warning",
            "the kernel has peer memory, but its own amdgpu driver does not register with it, "
            "so GPUDirect may be off",
            f"install amdgpu-dkms and reboot{other_way}",
        )


def _plugin(settings: Settings) -> Iterator[Finding]:
    setting = settings.get("NCCL_NET_PLUGIN")
    if setting and setting.source != USER and setting.value.lower() not in ("", "none"):
        yield Finding(
            "site-settings",
            "warning",
            f"{_named('NCCL_NET_PLUGIN', setting)} names a library, and containers do not get "
            "the host's",
            "use images that have it, or --env NCCL_NET_PLUGIN=none",
        )
