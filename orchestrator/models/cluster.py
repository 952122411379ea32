"""The hosts that clusterctl knows, and the part of them that one task uses."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from pydantic import BaseModel, PrivateAttr
from pydantic_core import to_json

from orchestrator.models.gpus import GpuModel, gpu_by_pci_id, unlisted_gpu
from orchestrator.models.slot import Slot
from orchestrator.node.host.fabric import HOST_MOUNT, Fabric, plan_fabric
from orchestrator.node.host.health import Health
from orchestrator.node.host.probe import PROVIDER_DIRS, HostFacts, RdmaNic
from orchestrator.node.host.runtime import RuntimeFacts

DEFAULT_FLEET_NAME = "amd-fleet"
DEFAULT_CHECKPOINT_DIR = "/checkpoints"
DEFAULT_CACHE_DIR = "/var/cache/clusterctl"
# Marks the tasks that clusterctl made, with a digest of their settings.
CONFIG_HASH_TAG = "clusterctl_fit"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class SshAddress(NamedTuple):
    """What tells hosts apart. Those behind one gateway share its host name."""

    hostname: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.hostname}]" if ":" in self.hostname else self.hostname
        return f"{host}:{self.port}"


class Login(BaseModel, frozen=True):
    hostname: str
    port: int
    user: str
    # The keys to try. After a login, only the one that worked.
    identity_files: tuple[str, ...]
    jump: "Login | None" = None

    @property
    def ssh_address(self) -> SshAddress:
        return SshAddress(self.hostname, self.port)

    def __str__(self) -> str:
        return f"{self.user}@{self.ssh_address}"


def shared_hostnames(logins: Iterable[Login]) -> set[str]:
    """Those of gateways. dstack matches a task's hosts without regard to case."""
    hostnames = [login.hostname for login in logins]
    uses = Counter(map(str.lower, hostnames))
    return {hostname for hostname in hostnames if uses[hostname.lower()] > 1}


class HostName(BaseModel):
    """The little of a `Host` that the queue needs."""

    name: str
    login: Login | None = None
    address: str | None = None


def names_by_alias(hosts: "Sequence[Host | HostName]") -> dict[str | None, str]:
    """By all that a user may call a host. A gateway's own name means none of those behind it."""
    logins = {host.name: host.login for host in hosts if host.login}
    shared = shared_hostnames(logins.values())
    aliases: dict[str | None, str] = {host.address: host.name for host in hosts if host.address}
    aliases |= {each.hostname: name for name, each in logins.items() if each.hostname not in shared}
    aliases |= {str(each.ssh_address): name for name, each in logins.items()}
    return aliases | {host.name: host.name for host in hosts}


class Host(BaseModel):
    name: str
    login: Login | None = None
    facts: HostFacts
    health: Health = Health()
    # None for a copy of a host's files.
    live: RuntimeFacts | None = None
    # What the other nodes call it.
    address: str | None = None
    # Another host of its fleet has the same host name, on another port.
    is_behind_gateway: bool = False

    _fabric: dict[str | None, Fabric] = PrivateAttr(default_factory=dict)

    @property
    def fabric(self) -> Fabric:
        """Kept by address, the one thing about a host that is chosen after its facts are read."""
        if self.address not in self._fabric:
            self._fabric[self.address] = plan_fabric(self.facts, self.address)
        return self._fabric[self.address]

    @property
    def selector(self) -> str | None:
        """Picks it in a task's `instances`, where dstack takes an internal address but no port."""
        if self.is_behind_gateway:
            return self.address
        return self.login.hostname if self.login else None

    @property
    def rails_in_order(self) -> list[RdmaNic]:
        """By PCI address, which follows the GPUs: equal places on two hosts are one rail."""
        return sorted(self.fabric.rails, key=lambda nic: nic.pci.address)

    @property
    def gpus(self) -> dict[str, GpuModel]:
        """The Instinct GPUs, by PCI address."""
        targets = self.facts.gpu_targets
        found = {
            gpu.address: gpu_by_pci_id(gpu.device)
            or unlisted_gpu(gpu.device, targets.get(gpu.device), gpu.is_accelerator)
            for gpu in self.facts.gpus
        }
        return {address: model for address, model in found.items() if model}

    @property
    def gpu_models(self) -> list[GpuModel]:
        """One entry for each Instinct GPU."""
        return list(self.gpus.values())

    @property
    def gpu_summary(self) -> str:
        return f"{len(self.gpu_models)} x {self.gpu_models[0].name}" if self.gpu_models else ""

    @property
    def fingerprint(self) -> str:
        """Changes with a reboot, and with anything that the fabric's speed is known to rest on."""
        facts = self.facts
        parts = (facts.boot_id, self.address, len(self.gpu_models), self.fabric, facts.site.digest)
        return digest(to_json(parts).decode())


def names_in_logs(hosts: Sequence[Host]) -> dict[str | None, str]:
    """From what a log may call a host to the user's name for it. RCCL prints the first label."""
    names: dict[str | None, str] = {}
    for host in hosts:
        cidrs = [cidr for interface in host.facts.interfaces for cidr in interface.addresses]
        own = host.facts.hostname
        for alias in (*(cidr.split("/")[0] for cidr in cidrs), own, own.partition(".")[0]):
            # Hosts may share a default host name, or a Docker bridge's address.
            names[alias] = host.name if names.get(alias, host.name) == host.name else alias
    return names


class Server(BaseModel):
    """The dstack server that holds a fleet. Its token is kept elsewhere."""

    embedded: bool
    url: str
    project: str


class Fleet(BaseModel):
    version: Literal[1] = 1
    name: str
    hosts: list[Host]
    server: Server
    checkpoint_dir: str
    checkpoints_shared: bool
    cache_dir: str
    env: dict[str, str] = {}
    # dstack matches tasks by its own name for the GPU, which it takes from amd-smi.
    dstack_gpu_name: str | None = None
    # None for a fleet of the first release.
    created: datetime | None = None

    @property
    def host_names(self) -> dict[str | None, str]:
        return names_by_alias(self.hosts)


@dataclass(frozen=True)
class ClusterSpec:
    """What a task is rendered for. A dry run with no fleet has the shape but no hosts."""

    fleet_name: str
    nodes: int
    gpu: GpuModel
    gpus_per_node: int
    hosts: list[Host] = field(default_factory=list)
    is_whole_fleet: bool = True
    checkpoint_dir: str = DEFAULT_CHECKPOINT_DIR
    cache_dir: str = DEFAULT_CACHE_DIR
    env: Mapping[str, str] = field(default_factory=dict)
    dstack_gpu_name: str | None = None
    slot_number: int = 1

    @property
    def slot(self) -> Slot:
        return Slot(self.fleet_name, self.slot_number)

    @property
    def total_gpus(self) -> int:
        return self.nodes * self.gpus_per_node

    @property
    def uses_rdma(self) -> bool:
        return any(host.fabric.uses_rdma(self.env) for host in self.hosts)

    @property
    def provider_dirs(self) -> list[str]:
        """The host folders that hold the provider libraries, and the files that they link to."""
        if not self.hosts:
            return [PROVIDER_DIRS[0]]
        providers = [host.fabric.provider for host in self.hosts]
        paths = [path for found in providers if found for path in (found.path, found.real_path)]
        return outermost({str(PurePosixPath(path).parent) for path in paths})

    @property
    def fabric_volumes(self) -> list[str]:
        """What each container needs of its host for the fabric, as dstack's HOST:CONTAINER."""
        paths = {*self.provider_dirs, *_mountable([host.facts.site.files for host in self.hosts])}
        libraries = {host.facts.verbs_library for host in self.hosts}
        if len(libraries) == 1 and any(host.fabric.provider for host in self.hosts):
            paths |= libraries - {""}
        # RCCL looks for this one at its own path.
        configs = {host.facts.kernel_config for host in self.hosts}
        settings = [{**host.fabric.env, **self.env} for host in self.hosts]
        if len(configs) > 1:
            needed = any(each.get("NCCL_DMABUF_ENABLE") == "1" for each in settings)
            configs = {"/boot"} if needed else set()
        return [
            *(f"{path}:{HOST_MOUNT}{path}" for path in outermost(paths)),
            *(f"{path}:{path}" for path in configs if path),
        ]

    def __str__(self) -> str:
        hosts = "1 host" if self.nodes == 1 else f"{self.nodes} hosts"
        return f"{hosts} with {self.gpus_per_node} x {self.gpu.name}"


def _mountable(files_by_host: Sequence[Sequence[str]]) -> set[str]:
    """dstack makes a folder of a missing path, so of a file that a host lacks, take the folder."""
    paths = {
        path if all(path in own for own in files_by_host) else str(PurePosixPath(path).parent)
        for files in files_by_host
        for path in files
    }
    return paths - {"/"}


def outermost(folders: set[str]) -> list[str]:
    """Leaves out each folder that lies inside another."""
    return sorted(
        folder
        for folder in folders
        if not any(str(parent) in folders for parent in PurePosixPath(folder).parents)
    )
