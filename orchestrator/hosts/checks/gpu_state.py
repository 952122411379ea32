"""GPUs that a container could start on, but that are in use or faulty."""

from collections import Counter
from collections.abc import Iterator, Mapping

from orchestrator.models.cluster import Host
from orchestrator.models.finding import Finding, unknown
from orchestrator.node.host.gpu_state import MAX_IDLE_BYTES, READ_SECONDS, GpuProcess, GpuState

_MAX_PROCESSES_NAMED = 3
_REBOOT = "reboot the host; if it happens again, have the provider replace the GPU"

States = Mapping[str, GpuState]


def check(host: Host) -> Iterator[Finding]:
    if host.health.amdgpu_loaded is False:
        return
    states = {address: host.health.gpus.get(address, GpuState()) for address in host.gpus}
    for address, state in states.items():
        if not state.answers:
            message = f"the driver did not answer for GPU {address} in {READ_SECONDS} s"
            yield Finding("gpu-hung", "error", message, _REBOOT, address)
    states = {address: state for address, state in states.items() if state.answers}
    yield from _in_use(host, states)
    yield from _ecc(states)
    yield from _bad_pages(states)
    yield from _xgmi(host)


def _in_use(host: Host, states: States) -> Iterator[Finding]:
    if any(state.vram_used_bytes is None for state in states.values()):
        yield unknown("gpu-busy", "whether the GPUs are in use", "amd-smi process")
    own = host.live.own_containers if host.live else []
    taken: dict[str, int] = {}
    holders: dict[int, GpuProcess] = {}
    for address, state in states.items():
        # While our job runs, only memory that is known to be someone else's counts.
        foreign = [
            each for each in state.processes if not own or each.container not in (*own, None)
        ]
        used = sum(each.vram_bytes for each in foreign)
        if not own:
            used = max(used, state.vram_used_bytes or 0)
        if used > MAX_IDLE_BYTES:
            taken[address] = used
            holders |= {each.pid: each for each in foreign}
    if not taken:
        return
    first, most = next(iter(taken)), max(taken.values()) / 2**30
    message = f"GPU {first} has {most:.0f} GiB of memory in use"
    if len(taken) > 1:
        message = f"{len(taken)} GPUs have up to {most:.0f} GiB of memory in use"
    fix = "see by whom with `sudo amd-smi process`; if no process holds it, reboot the host"
    if holders:
        largest = sorted(holders.values(), key=lambda each: -each.vram_bytes)
        named = [_describe(host, each) for each in largest[:_MAX_PROCESSES_NAMED]]
        more = f" and {len(largest) - len(named)} more" if len(largest) > len(named) else ""
        message += f", by {', '.join(named)}{more}"
        fix = "end that job, or wait for it"
    yield Finding("gpu-busy", "error", message, fix, first)


def _describe(host: Host, process: GpuProcess) -> str:
    where = f"process {process.pid}"
    if process.container:
        names = (host.live and host.live.dstack_containers) or {}
        where += f" in the container {names.get(process.container, process.container[:12])}"
    return f"{process.name} ({where})" if process.name else where


def _ecc(states: States) -> Iterator[Finding]:
    if any(state.uncorrectable_errors is None for state in states.values()):
        yield unknown("gpu-ecc", "the GPUs' ECC errors", "amd-smi metric --ecc")
    for address, state in states.items():
        errors = {block: n for block, n in (state.uncorrectable_errors or {}).items() if n}
        if errors:
            counts = ", ".join(f"{count} in {block}" for block, count in errors.items())
            message = f"GPU {address} has had uncorrectable ECC errors: {counts}"
            yield Finding("gpu-ecc", "error", message, _REBOOT, address)
        elif state.deferred_errors:
            message = (
                f"GPU {address} has deferred ECC errors ({state.deferred_errors}), "
                "which end a job that reads that memory"
            )
            yield Finding("gpu-ecc", "warning", message, _REBOOT, address)


def _bad_pages(states: States) -> Iterator[Finding]:
    if any(state.unretirable_pages is None for state in states.values()):
        yield unknown("gpu-bad-pages", "the GPUs' bad pages", "amd-smi bad-pages")
    for address, state in states.items():
        start = f"GPU {address} has bad pages of memory that"
        if state.unretirable_pages:
            message = f"{start} cannot be retired ({state.unretirable_pages})"
            yield Finding("gpu-bad-pages", "error", message, _REBOOT, address)
        elif state.pending_pages:
            message = f"{start} are not retired yet ({state.pending_pages})"
            yield Finding("gpu-bad-pages", "warning", message, _REBOOT, address)


def _xgmi(host: Host) -> Iterator[Finding]:
    """On one baseboard, each GPU has a link to each of the others."""
    # Missing and partitioned GPUs have findings of their own.
    partitions = host.health.partitions or dict.fromkeys(host.gpus, 1)
    whole = [address for address in host.gpus if partitions.get(address) == 1]
    if len(whole) < 2 or not host.gpus[whole[0]].comes_in_eights:
        return
    states = {address: host.health.gpus.get(address, GpuState()) for address in whole}
    look = "amd-smi topology"
    if any(state.xgmi_peers is None for state in states.values()):
        yield unknown("gpu-xgmi", "the xGMI links between the GPUs", look)
        return
    if not any(state.xgmi_peers for state in states.values()):
        # A hypervisor may hide them, so the fabric check has to decide.
        message = "the driver shows no xGMI link between the GPUs, so RCCL may use PCIe"
        fix = f"compare with `{look}`, and ask the provider for a host with xGMI"
        yield Finding("gpu-xgmi", "warning", message, fix)
        return
    hive = Counter(state.hive_id for state in states.values()).most_common(1)[0][0]
    missing = {
        (one, other)
        for one in whole
        for other in whole
        if one != other and other not in (states[one].xgmi_peers or [])
    }
    links = sorted({tuple(sorted(pair)) for pair in missing})
    strays = [address for address, state in states.items() if state.hive_id != hive]
    if links:
        worst = Counter(end for link in links for end in link).most_common(1)[0][0]
        peers = [end for link in links if worst in link for end in link if end != worst]
        message = f"GPU {worst} has no xGMI link to {', '.join(peers)}"
        if len(links) > len(peers):
            message += f", and {len(links)} links are missing in all"
        yield Finding("gpu-xgmi", "error", message, _REBOOT, worst)
    elif strays:
        message = f"GPU {', '.join(strays)} is in another xGMI hive than the rest"
        yield Finding("gpu-xgmi", "error", message, _REBOOT, strays[0])
