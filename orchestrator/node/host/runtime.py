"""What can be learnt of a host only by running on it. Nothing here changes the host."""

from __future__ import annotations

import functools
import re
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from .health import Health, counts_errors, rdma_error_counters, read_health
from .kernel_log import KernelEvent, read_kernel_log
from .limited import output_as_root, run, run_as_root, run_together
from .probe import HostFacts, read_facts
from .qos import Qos, read_qos
from .rails import find_rails
from .sysfs import read_bytes

_IPV4_AND_ICMP_HEADERS, _IPV6_AND_ICMP_HEADERS = 28, 48
_DISK_SECONDS = 10
_SETTLE_SECONDS = 5


@dataclass
class Disk:
    folder: str
    # Equal for folders on one file system.
    device: int
    free_bytes: int


@dataclass
class RuntimeFacts:
    """What dstack needs of the login, the disks and the clock. An empty text means no problem."""

    sudo_problem: str
    docker_problem: str
    has_curl: bool
    disks: dict[str, Disk | None]
    # The host's clock when the probe began and ended.
    began: float
    ended: float
    # These can only be seen from the other end of the connection.
    login_noise: str = ""
    allows_forwarding: bool = True
    clock_ahead_at_least: float = 0
    clock_ahead_at_most: float = 0
    # The names of dstack's running containers, by id. None here and below stands for unknown.
    dstack_containers: dict[str, str] | None = None
    # The ids of those among them that belong to a fleet of this user's.
    own_containers: list[str] = field(default_factory=list)
    kernel_events: list[KernelEvent] | None = None
    qos: Qos | None = None


def _problem(done: subprocess.CompletedProcess[bytes]) -> str:
    complaint = done.stderr.decode(errors="replace").strip()
    return complaint or (f"exit status {done.returncode}" if done.returncode else "")


def _read_with_sudo(paths: list[Path]) -> list[bytes]:
    try:
        sizes = [path.stat().st_size for path in paths]
    except OSError:
        return read_bytes(paths)
    joined = run_as_root("cat", *map(str, paths)).stdout
    if len(joined) != sum(sizes):
        return read_bytes(paths)
    return [joined[sum(sizes[:n]) :][:size] for n, size in enumerate(sizes)]


def _disk(folder: str) -> Disk | None:
    """For a folder that is not there yet, the disk that it would be made on."""
    path = Path(folder)
    for place in (path, *path.parents) if path.is_absolute() else ():
        try:
            return Disk(folder, place.stat().st_dev, shutil.disk_usage(place).free)
        except (FileNotFoundError, PermissionError):
            continue
        except OSError:
            break
    return None


def _dstack_containers() -> dict[str, str] | None:
    flags = ("--no-trunc", "--filter", "label=ai.dstack.shim.is-task")
    listing = output_as_root("docker", "ps", *flags, "--format", "{{.ID}} {{.Names}}")
    return None if listing is None else dict(re.findall(r"^(\w+) (\S+)$", listing, re.MULTILINE))


def _settled_health(facts: HostFacts) -> Health:
    """A job that has just been stopped must not count as a GPU in use."""
    health = read_health(Path("/"), facts, _read_with_sudo)
    if not any(state.has_orphaned_memory for state in health.gpus.values()):
        return health
    time.sleep(_SETTLE_SECONDS)
    return read_health(Path("/"), facts, _read_with_sudo)


def survey(
    folders: dict[str, str], ask_niccli: bool = False
) -> tuple[HostFacts, Health, RuntimeFacts]:
    """`folders` are those whose free space matters, by purpose."""
    began = time.time()
    # A mere warning from sudo counts: dstack takes any output of its install steps for a failure.
    sudo_problem = _problem(run("sudo", "-n", "true"))
    facts = read_facts(Path("/"), read_as_root=_read_with_sudo)
    rails = find_rails(facts).nics
    # Side by side, so that tools that hang cost one time limit and not one each.
    with ThreadPoolExecutor(max_workers=4) as pool:
        asked_docker = pool.submit(run_as_root, "docker", "info", "--format", "{{.DockerRootDir}}")
        events = pool.submit(read_kernel_log, [nic.netdev for nic in rails])
        qos = pool.submit(read_qos, rails, ask_niccli)
        # Before the GPUs are read, so that a container that ends meanwhile is still known.
        containers = _dstack_containers()
        health = _settled_health(facts)
    docker = asked_docker.result()
    docker_root = docker.stdout.decode(errors="replace").strip()
    works = docker.returncode == 0 and docker_root
    folders = {"images": docker_root, **folders}
    # A network file system whose server is gone never answers.
    asks = {use: functools.partial(_disk, folder) for use, folder in folders.items()}
    disks = run_together(asks, _DISK_SECONDS)
    live = RuntimeFacts(
        sudo_problem=sudo_problem,
        docker_problem="" if works or sudo_problem else _problem(docker) or "it does not answer",
        has_curl=shutil.which("curl") is not None,
        disks={use: disks.get(use) for use in folders},
        began=began,
        ended=time.time(),
        dstack_containers=containers,
        kernel_events=events.result(),
        qos=qos.result(),
    )
    return facts, health, live


def parse_ethtool_statistics(text: str) -> dict[str, int]:
    rows = re.findall(r"^\s*(\S.*): ([0-9]{1,20})$", text, re.MULTILINE)
    return {name: int(count) for name, count in rows if counts_errors(name)}


def error_counters(netdevs: dict[str, str]) -> dict[str, dict[str, int]]:
    """Those of each RDMA device and its netdev. `netdevs` and the answer are by RDMA device."""

    def of_rail(name: str) -> dict[str, int]:
        statistics = output_as_root("ethtool", "-S", netdevs[name]) or ""
        return {**parse_ethtool_statistics(statistics), **rdma_error_counters(Path("/"), name)}

    with ThreadPoolExecutor(max_workers=16) as pool:
        return dict(zip(netdevs, pool.map(of_rail, netdevs)))


def problem_reaching(address: str, port: int) -> str:
    try:
        socket.create_connection((address, port), timeout=4).close()
    except ConnectionRefusedError:
        pass  # nothing listens there yet, but the packet got through
    except OSError as error:
        return error.strerror or "no answer"
    return ""


def _ping(netdev: str, source: str, target: str, mtu: int) -> str:
    # By device and by address, as RoCE routes: each rail may have a routing table of its own.
    route = ["-I", netdev, "-I", source]
    if target.startswith("fe80:"):
        route, target = [], f"{target}%{netdev}"

    def answers(payload: int) -> bool | None:
        flags = ("-n", "-q", "-c", "2", "-i", "0.2", "-W", "1", "-M", "do", "-s", str(payload))
        done = run("ping", *route, *flags, target)
        if done.returncode == 127 or b"not permitted" in done.stderr:
            return None
        return not done.returncode

    headers = _IPV6_AND_ICMP_HEADERS if ":" in target else _IPV4_AND_ICMP_HEADERS
    full = answers(mtu - headers)
    if full is None:
        return "unknown"
    return "full" if full else "small" if answers(56) else "none"


def ping_rails(paths: list[tuple[str, str, str, int]]) -> list[str]:
    """Which packets get through on each path: full, small, none or unknown."""
    with ThreadPoolExecutor(max_workers=16) as pool:
        return list(pool.map(lambda path: _ping(*path), paths))
