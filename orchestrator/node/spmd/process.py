"""One node's part of a job: runs a shell command, and leaves none of its processes behind."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from ..container import PACKAGE_PARENT
from .main import HOLDER

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 10


def _children() -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def run_part() -> int:
    """The command is the first line of the input, and the input's end stops it."""
    # torchrun's workers start sessions of their own; this makes the orphans our children.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    holder = json.loads(HOLDER.read_text())["pid"]
    entries = Path(f"/proc/{holder}/environ").read_bytes().split(b"\0")
    env = dict(entry.split(b"=", 1) for entry in entries if b"=" in entry)
    child = subprocess.Popen(
        ["/bin/sh", "-c", json.loads(sys.stdin.readline())],
        env=env,
        cwd=PACKAGE_PARENT,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )

    def stop_at_end_of_input() -> None:
        while os.read(0, 1024):
            pass
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGTERM)
            time.sleep(_GRACE_SECONDS)
            child.kill()

    threading.Thread(target=stop_at_end_of_input, daemon=True).start()
    status = child.wait()
    while orphans := _children():
        for pid in orphans:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
    return status if status >= 0 else 128 - status
