"""What shows only when hosts are taken together, such as the odd one out."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from orchestrator.models.cluster import Host
from orchestrator.models.finding import Finding, Severity, unknown
from orchestrator.node.host.fabric import LINK_LOCAL, USER
from orchestrator.node.variables import variable_forcing_tcp

_MAX_SKEW_SECONDS = 2.0
# AMD's design, and its acceptance test, for hosts of MI300X and later.
_GBPS_PER_GPU = 400
# These name a host's own devices.
_OF_ONE_HOST = ("NCCL_IB_HCA", "NCCL_SOCKET_IFNAME", "NCCL_IB_GID_INDEX")
_ALIKE = "bring it in line with the other hosts"


class _Trait(NamedTuple):
    check: str
    name: str
    # None where it could not be read, and empty where the host has no such part.
    of: Callable[[Host], str | None]
    severity: Severity = "warning"
    fix: str = _ALIKE
    how_to_see: str = ""
    # For an error. Parts go missing and slow down; they do not appear. So less is the odd one.
    merit: Callable[[Host], float] = lambda _: 0


def _driver(host: Host) -> str | None:
    health = host.health
    return (health.amdgpu_version or "the kernel's own") if health.amdgpu_loaded else ""


def _nic_firmware(host: Host) -> str | None:
    known = [host.health.nics.get(nic.name) for nic in host.fabric.rails]
    versions = {nic.firmware if nic else None for nic in known}
    return None if None in versions else " and ".join(sorted(filter(None, versions)))


def _top_rate(host: Host) -> float:
    return max((nic.rate_gbps for nic in host.fabric.live_rails), default=0)


def _site_settings(host: Host) -> str:
    env = host.facts.site.env
    shared = [f"{name}={env[name].value}" for name in sorted(env) if name not in _OF_ONE_HOST]
    return " ".join(shared) or "none"


_TRAITS = (
    _Trait(
        "same-gpus",
        "set of GPUs",
        lambda host: host.gpu_summary,
        "error",
        "fix the odd host or leave it out, or make a fleet of each kind with --name",
        merit=lambda host: len(host.gpus),
    ),
    _Trait(
        "rdma-count",
        "count of back-end NICs",
        lambda host: str(host.fabric.rail_count),
        "error",
        "compare `lspci` and `rdma link` with another host's, or leave the host out",
        merit=lambda host: host.fabric.rail_count,
    ),
    _Trait(
        "rdma-rate",
        "NIC rate",
        lambda host: f"{_top_rate(host):g} Gb/s" if _top_rate(host) else "",
        "error",
        "check its cables and switch ports",
        merit=_top_rate,
    ),
    _Trait(
        "rdma-gid",
        "kind of rail address",
        lambda host: host.fabric.address_kind or "",
        "error",
        "give its rails addresses like the other hosts'",
        merit=lambda host: host.fabric.address_kind != LINK_LOCAL,
    ),
    _Trait("same-site-settings", "set of site settings", _site_settings),
    _Trait("same-driver", "amdgpu driver", _driver),
    _Trait("same-kernel", "kernel", lambda host: host.health.kernel, how_to_see="uname -r"),
    _Trait(
        "same-gpu-firmware",
        "GPU firmware",
        lambda host: " and ".join(sorted(set(host.health.gpu_firmware.values()))) or None,
        how_to_see="amd-smi static --vbios",
    ),
    _Trait("same-nic-firmware", "NIC firmware", _nic_firmware, how_to_see="ibv_devinfo"),
)


def check(hosts: Sequence[Host], env: Mapping[str, str]) -> Iterator[tuple[str, Finding]]:
    """Findings, each with its host's name."""
    if len(hosts) > 1:
        for trait in _TRAITS:
            yield from _odd_ones(hosts, trait)
        yield from _over_tcp(hosts, env)
    yield from _slow_rails(hosts)
    yield from _clocks(hosts)


def _over_tcp(hosts: Sequence[Host], env: Mapping[str, str]) -> Iterator[tuple[str, Finding]]:
    others_use_rdma = any(host.fabric.uses_rdma(env) for host in hosts)
    effect = "traffic between the hosts goes over TCP, which can make training many times slower"
    for host in hosts:
        variable = variable_forcing_tcp({**host.fabric.env, **env})
        if variable is None:
            if host.fabric.rail_count and not host.fabric.live_rails:
                message = f"no RDMA: none of its back-end NICs works, so {effect}"
                yield host.name, Finding("rdma-none", "warning", message, "fix those NICs")
        elif host.fabric.rail_count:
            setting = host.fabric.settings(env)[variable]
            where = "is set" if setting.source == USER else f"is set in {setting.source}"
            message = f"no RDMA: {variable}={setting.value} {where}, so {effect}"
            severity: Severity = "error" if others_use_rdma else "warning"
            yield host.name, Finding("rdma-off", severity, message, "to use the rails, remove it")
        elif not others_use_rdma:
            message = f"no RDMA: no back-end NIC was found, so {effect}"
            fix = "if the hosts should have some, compare `lspci` and `rdma link`"
            yield host.name, Finding("rdma-none", "warning", message, fix)


def _slow_rails(hosts: Sequence[Host]) -> Iterator[tuple[str, Finding]]:
    """Where all are equally slow, none is the odd one, and the threshold falls with them."""
    best = max(map(_top_rate, hosts), default=0)
    for host in hosts:
        models, rate = host.gpu_models, _top_rate(host)
        if not (models and models[0].comes_in_eights and 0 < rate == best < _GBPS_PER_GPU):
            continue
        if rate * host.fabric.rail_count < _GBPS_PER_GPU * len(models):
            message = (
                f"its rails run at {rate:g} Gb/s, where AMD's design has {_GBPS_PER_GPU}, "
                "so the fabric check expects less"
            )
            fix = "if the NICs can do more, check the speed of their cables and switch ports"
            yield host.name, Finding("rdma-speed", "warning", message, fix)


def _odd_ones(hosts: Sequence[Host], trait: _Trait) -> Iterator[tuple[str, Finding]]:
    values = {host.name: trait.of(host) for host in hosts}
    counts = Counter(filter(None, values.values()))
    example = {value: name for name, value in reversed(values.items())}
    if trait.severity == "error":
        merits = {values[host.name]: trait.merit(host) for host in hosts}
        ranked = sorted(counts, key=lambda value: (-merits[value], -counts[value]))
        usual = ranked[:1]
    else:
        usual = [value for value, count in counts.items() if count == max(counts.values())]
    for name, value in values.items():
        if value is None:
            yield name, unknown(trait.check, f"the {trait.name}", trait.how_to_see)
        elif value and (other := next((each for each in usual if each != value), None)):
            who = f"{counts[other]} hosts have" if counts[other] > 1 else f"{example[other]} has"
            message = f"its {trait.name} is {value}, while {who} {other}"
            yield name, Finding(trait.check, trait.severity, message, trait.fix)


def _clocks(hosts: Sequence[Host]) -> Iterator[tuple[str, Finding]]:
    """Against the middle one of the hosts and this machine, which may be wrong itself."""
    lives = {host.name: host.live for host in hosts if host.live}
    offsets = [0, *((v.clock_ahead_at_least + v.clock_ahead_at_most) / 2 for v in lives.values())]
    middle = min(statistics.median_low(offsets), statistics.median_high(offsets), key=abs)
    for name, live in lives.items():
        ahead, behind = live.clock_ahead_at_least - middle, middle - live.clock_ahead_at_most
        if max(ahead, behind) > _MAX_SKEW_SECONDS:
            skew = f"{ahead:.0f} s ahead of" if ahead > 0 else f"{behind:.0f} s behind"
            message = f"its clock is {skew} the others, which puts logs out of order"
            yield name, Finding("clock", "warning", message, "sudo timedatectl set-ntp true")
