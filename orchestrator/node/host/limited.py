"""Runs commands and reads with a time limit: on a sick host, any of them may never return."""

from __future__ import annotations

import contextlib
import subprocess
import threading
import time
from typing import Callable, Mapping, TypeVar

COMMAND_SECONDS = 10
_Result = TypeVar("_Result")


def run(*argv: str, seconds: float = COMMAND_SECONDS) -> subprocess.CompletedProcess[bytes]:
    """A command that is missing or takes too long has the status 127."""
    try:
        process = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
    except OSError as error:
        return subprocess.CompletedProcess(argv, 127, b"", str(error).encode())
    try:
        output, complaint = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        # subprocess.run would now wait for it, but one that is stuck in a driver never ends.
        with contextlib.suppress(PermissionError):
            process.kill()
        return subprocess.CompletedProcess(argv, 127, b"", f"no answer in {seconds:g} s".encode())
    return subprocess.CompletedProcess(argv, process.returncode, output, complaint)


def run_as_root(*argv: str) -> subprocess.CompletedProcess[bytes]:
    """Only root can end root's process, so `timeout` does that, just after we have given up."""
    return run("sudo", "-n", "timeout", "-k", "5", str(COMMAND_SECONDS + 1), *argv)


def output_as_root(*argv: str) -> str | None:
    done = run_as_root(*argv)
    return None if done.returncode else done.stdout.decode(errors="replace")


def run_together(
    functions: Mapping[str, Callable[[], _Result]], seconds: float
) -> dict[str, _Result]:
    """The results of those that return in time. The others are left behind."""
    results: dict[str, _Result] = {}

    def call(key: str) -> None:
        results[key] = functions[key]()

    threads = [threading.Thread(target=call, args=(key,), daemon=True) for key in functions]
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    return dict(results)
