"""Local processes that clusterctl starts, always known by their id, and the ports that they use."""

import contextlib
import functools
import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from orchestrator.models.run_status import ProcessId


def free_port(preferred: int = 0) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def bypass_proxy_for_loopback() -> None:
    """dstack's and Ray's clients would send even a loopback request to HTTP_PROXY."""
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if listed != "*" and "127.0.0.1" not in listed.split(","):
        os.environ["no_proxy"] = f"{listed},127.0.0.1".lstrip(",")


def start_detached(argv: Sequence[str], env: Mapping[str, str], log_file: Path) -> int:
    """The process outlives this command and its terminal."""
    with log_file.open("ab") as log:
        return subprocess.Popen(
            argv,
            env=env,
            cwd=log_file.parent,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ).pid


def _start_time(pid: int) -> float:
    """Counted from boot, so that setting the clock does not change it."""
    return float(psutil.Process(pid).create_time() - psutil.boot_time())


@functools.cache
def _boot_id() -> str | None:
    file = Path("/proc/sys/kernel/random/boot_id")
    return file.read_text().strip() if file.exists() else None


def identify(pid: int) -> ProcessId:
    return ProcessId(pid=pid, started=_start_time(pid), boot=_boot_id())


def is_alive(process: ProcessId | None) -> bool:
    if process is None or process.boot not in (None, _boot_id()):
        return False
    try:
        same = abs(_start_time(process.pid) - process.started) < 1.5
        return same and psutil.Process(process.pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def end_process(process: ProcessId | None) -> None:
    """What it has started goes on, as the embedded dstack server has to."""
    if process and is_alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            kill_all([psutil.Process(process.pid)])


def end_tree(pid: int, grace: float = 10) -> None:
    """Asks a process to end, then kills it and all that it had started."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        family = [process, *process.children(recursive=True)]
        process.terminate()
        psutil.wait_procs([process], timeout=grace)
        kill_all(family)


def kill_all(processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()  # psutil checks that the id still belongs to the same process
    psutil.wait_procs(processes, timeout=5)
