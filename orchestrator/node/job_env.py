"""Gives a job the fabric settings of the host that it has landed on."""

from __future__ import annotations

import ipaddress
import os
from pathlib import Path

from .container import FORBIDDEN_VARIABLES, say, stop
from .host.fabric import HOST_MOUNT, Fabric, cluster_interface, plan_fabric, replaces_provider
from .host.probe import HostFacts, read_facts
from .host.site_settings import FILE_VARIABLES
from .host.sysfs import is_file, resolve
from .provider_trial import choose_preload
from .variables import KEEP_VARIABLE, variable_forcing_tcp

_OF_OTHER_MACHINES = (
    "NCCL_IB_HCA",
    "NCCL_IB_GID_INDEX",
    "NCCL_IB_ADDR_FAMILY",
    "HSA_OVERRIDE_GFX_VERSION",
)


def apply_fabric() -> tuple[str, str]:
    """Puts this host's fabric settings into the environment, for all that starts after.

    Returns the interface and the subnet by which the other nodes reach this one.
    """
    rank, addresses = int(os.environ["DSTACK_NODE_RANK"]), os.environ["DSTACK_NODES_IPS"].split()
    facts = read_facts(Path("/"), Path(HOST_MOUNT))
    address = addresses[rank]
    interface = cluster_interface(facts, address)
    cidrs = [c for c in (interface.addresses if interface else []) if c.startswith(f"{address}/")]
    if not interface or not cidrs:
        raise stop(
            f"no interface here has the address {address}; the container needs the host's network"
        )
    fabric = plan_fabric(facts, address)
    kept = os.environ.get(KEEP_VARIABLE, "").split(",")
    _set_variables(fabric, kept)
    needs_rdma = len(addresses) > 1 and not variable_forcing_tcp(os.environ)
    is_replaced = "LD_PRELOAD" in kept and replaces_provider(os.environ.get("LD_PRELOAD", ""))
    if not is_replaced and (fabric.provider or (needs_rdma and fabric.live_rails)):
        preload = choose_preload(fabric, facts.verbs_library, needs_rdma)
        if preload:
            os.environ["LD_PRELOAD"] = f"{preload} {os.environ.get('LD_PRELOAD', '')}".strip()
    for warning in _warnings(facts, fabric, len(addresses)):
        say(f"warning: {warning}")
    shown = (f"{name}={os.environ[name]}" for name in fabric.env if name in os.environ)
    say(f"{facts.hostname} is node {rank}: {' '.join(shown)}")
    return interface.name, str(ipaddress.ip_interface(cidrs[0]).network)


def _set_variables(fabric: Fabric, kept: list[str]) -> None:
    # A value baked into the image describes some other machine.
    for name in (*FORBIDDEN_VARIABLES, *_OF_OTHER_MACHINES):
        if name not in kept:
            os.environ.pop(name, None)
    if os.environ.get("NCCL_NET", "").lower() == "socket" and "NCCL_NET" not in kept:
        del os.environ["NCCL_NET"]
    for name, value in fabric.env.items():
        if name not in kept and name != "LD_PRELOAD":
            os.environ[name] = value
    for name in FILE_VARIABLES:
        path = os.environ.get(name, "")
        if path and not is_file(path) and is_file(mounted := _among_hosts_files(path)):
            os.environ[name] = str(mounted)


def _among_hosts_files(path: str) -> Path:
    """A provider's guide gives the path on the host, where it may be an absolute link."""
    mount = Path(HOST_MOUNT)
    return resolve(mount, Path(path if path.startswith(f"{mount}/") else f"{mount}/{path}"))


def _warnings(facts: HostFacts, fabric: Fabric, nodes: int) -> list[str]:
    warnings = [f"on {facts.hostname}, {problem}" for problem in facts.site.problems]
    for name in FILE_VARIABLES:
        if os.environ.get(name) and not is_file(os.environ[name]):
            warnings.append(f"{name} is {os.environ[name]}, which is not in this container")
    if os.environ.get("NCCL_DMABUF_ENABLE") == "1" and not facts.kernel_config:
        warnings.append("NCCL_DMABUF_ENABLE=1 needs the kernel's /boot/config-*, which is not here")
    reason = _why_tcp(fabric) if nodes > 1 else None
    if reason:
        warnings.append(f"no RDMA on {facts.hostname}, so RCCL will use TCP: {reason}")
    return warnings


def _why_tcp(fabric: Fabric) -> str | None:
    variable = variable_forcing_tcp(os.environ)
    if not fabric.rail_count:
        # Someone who turns RDMA on again knows of NICs that discovery does not.
        return "it has no back-end NIC" if variable else None
    if variable:
        return f"{variable}={os.environ[variable]} is set; to use RDMA, remove that"
    if not fabric.live_rails:
        return f"its {fabric.rail_count} back-end NICs are down or have no RDMA driver"
    return None
