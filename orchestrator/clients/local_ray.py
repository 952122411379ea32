"""One Ray node on this machine, on loopback alone, with nothing left when it ends."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

from orchestrator.clients.jobs.base import LOG_PIECE_BYTES
from orchestrator.clients.processes import end_tree, free_port, kill_all
from orchestrator.errors import Unreachable

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class LocalFiles:
    """Those of the Ray node that this process has started."""

    def __init__(self, pid: int) -> None:
        self._pid = pid

    def ray_log_folder(self) -> str:
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self._pid).children():
                for word in child.cmdline():
                    if word.startswith("--temp-dir="):
                        return f"{word.partition('=')[2]}/session_latest/logs"
        raise Unreachable("the local Ray node has ended")

    def read(self, path: str, offset: int) -> bytes:
        with contextlib.suppress(FileNotFoundError), Path(path).open("rb") as file:
            file.seek(offset)
            return file.read(LOG_PIECE_BYTES)
        return b""


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


@contextlib.contextmanager
def local_ray(
    dashboard_port: int, token_file: Path, modules: Mapping[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    """Ends every child of this process on leaving, so call it in a process of its own.

    `modules` are source files, by relative path, that jobs can import.
    """
    # Ray's workers start sessions of their own; this makes the orphans our children.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    # Ray keeps Unix sockets here, whose paths may not pass 107 bytes.
    short_parent = None if len(tempfile.gettempdir()) <= 20 else "/tmp"
    with tempfile.TemporaryDirectory(prefix="ccray", dir=short_parent) as scratch:
        for name, text in modules.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_text(text)
        # Without this file in its home folder, the dashboard calls cloud metadata addresses.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}\n")
        command = [
            *(sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block"),
            *("--node-ip-address=127.0.0.1", "--dashboard-host=127.0.0.1"),
            *(f"--port={free_port()}", f"--dashboard-port={dashboard_port}"),
            f"--ray-client-server-port={free_port()}",
            f"--dashboard-agent-listen-port={free_port()}",
            *("--min-worker-port=0", "--max-worker-port=0"),
            # Counts for the scheduler, not hardware: verl reserves a GPU and several CPUs.
            *("--num-gpus=1", "--num-cpus=12", "--object-store-memory=500000000"),
            *(f"--temp-dir={scratch}", "--disable-usage-stats"),
        ]
        head = subprocess.Popen(
            command,
            env=_environment(scratch, token_file),
            cwd=scratch,
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        )
        try:
            yield head
        finally:
            end_tree(head.pid)
            while leftovers := psutil.Process().children(recursive=True):
                kill_all(leftovers)


def _environment(scratch: str, token_file: Path) -> dict[str, str]:
    # Settings for some other Ray cluster, or for GPUs, have no place here.
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("RAY_ADDRESS", "RAY_API", "RAY_AUTH"))
        and not name.endswith("_VISIBLE_DEVICES")
    }
    cache = Path(env.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    defaults = {"HF_HOME": str(cache / "huggingface"), "OMP_NUM_THREADS": "1"}
    return (defaults | env) | {
        "HOME": scratch,
        # `pip install --user` packages are found by way of the real home folder.
        "PYTHONUSERBASE": env.get("PYTHONUSERBASE", str(Path.home() / ".local")),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", "")]),
        "PYTHONPATH": os.pathsep.join(filter(None, [scratch, env.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(token_file),
        "RAY_DEDUP_LOGS": "0",
        # Keeps Ray on loopback, and from looking up the route to a public DNS server.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # Twelve idle workers would only slow a small machine's start.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
    }
