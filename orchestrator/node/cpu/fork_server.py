"""Ray's `py_executable` for the workers of a CPU run, which makes them start quickly.

verl starts some ten workers one after another, and each would spend 10 to 20 seconds importing
torch and verl: most of a small run. Here one server a node imports them, and forks for each
worker. The process that Ray started stays as a proxy: when either one ends, so does the other.
Forking is not safe once a GPU is in use, so GPU runs never come this way.
"""

from __future__ import annotations

import array
import fcntl
import gc
import importlib
import json
import os
import runpy
import socket
import subprocess
import sys
import threading
from pathlib import Path

_SHARED_IMPORTS = ("verl.trainer.ppo.v1", "verl.workers.engine_workers")
_STANDARD_STREAMS = array.array("i", [0, 1, 2])
_IDLE_SECONDS = 10


def _connect(address: str) -> socket.socket:
    """The listener is bound here, so that the first worker can queue while the server imports."""
    with Path(f"{address}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        link = socket.socket(socket.AF_UNIX)
        if link.connect_ex(address) == 0:
            return link
        Path(address).unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            Path(address).chmod(0o600)
            listener.listen()
            subprocess.Popen(
                [sys.executable, "-m", __spec__.name, "--serve", str(listener.fileno())],
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
            link.connect(address)
        return link


def _proxy(argv: list[str]) -> None:
    raylet = next(word.partition("=")[2] for word in argv if word.startswith("--raylet-name="))
    # One server for each job, because verl reads some of a job's settings as it is imported.
    link = _connect(str(Path(raylet).with_name(os.environ.get("RAY_JOB_ID", "job"))))
    link.sendmsg([b"\0"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, _STANDARD_STREAMS)])
    request = {"argv": argv, "env": dict(os.environ), "cwd": str(Path.cwd())}
    link.sendall(json.dumps(request).encode() + b"\n")
    link.recv(1)


def _serve(listener: socket.socket) -> socket.socket:
    """Returns in each forked worker, with the link to its proxy."""
    gc.disable()  # a fifth of the import time goes to collections that find nothing
    for module in _SHARED_IMPORTS:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    listener.settimeout(_IDLE_SECONDS)
    workers: list[int] = []
    while True:
        try:
            link, _ = listener.accept()
        except socket.timeout:
            workers = [pid for pid in workers if os.waitpid(pid, os.WNOHANG)[0] == 0]
            if not workers:
                sys.exit()
            continue
        pid = os.fork()
        if pid == 0:
            listener.close()
            return link
        workers.append(pid)
        link.close()


def _become_worker(link: socket.socket) -> None:
    _, rights, _, _ = link.recvmsg(1, socket.CMSG_LEN(len(bytes(_STANDARD_STREAMS))))
    for target, stream in enumerate(array.array("i", rights[0][2])):
        os.dup2(stream, target)
        os.close(stream)
    request = json.loads(link.makefile("rb").readline())
    os.environ.clear()
    os.environ.update(request["env"])
    os.chdir(request["cwd"])
    sys.argv = request["argv"]

    def end_with_proxy() -> None:
        link.recv(1)
        os._exit(1)

    threading.Thread(target=end_with_proxy, daemon=True).start()
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        _become_worker(_serve(socket.socket(fileno=int(sys.argv[2]))))
    else:
        # Ray may put interpreter flags such as -u before the script.
        script = next(at for at, word in enumerate(sys.argv) if at and word.endswith(".py"))
        _proxy(sys.argv[script:])
