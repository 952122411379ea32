"""What the programs in a container share: its folders, and how they report."""

from __future__ import annotations

import os
import socket
from pathlib import Path
from typing import Callable, Mapping, Sequence

# With either one set, verl and Ray refuse to start or pick the wrong GPU.
FORBIDDEN_VARIABLES = ("ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
STATE = Path("/run/clusterctl")  # the shell scripts know this path too
PACKAGE_PARENT = Path(__file__).resolve().parent.parent


def say(message: str) -> None:
    print(f"clusterctl: {message}", flush=True)


def stop(message: str) -> SystemExit:
    return SystemExit(f"clusterctl: error: {message}")


def problem_with(work: Callable[[], None]) -> str | None:
    """What went wrong on this host, in one line."""
    try:
        work()
    except Exception as error:  # the hub and arrow libraries share no base class
        cause = " ".join(str(error).split()) or type(error).__name__
        return f"{socket.gethostname()}: {cause}"
    return None


def with_python_path(folders: Sequence[str], env: Mapping[str, str]) -> dict[str, str]:
    return {**env, "PYTHONPATH": os.pathsep.join(filter(None, [*folders, env.get("PYTHONPATH")]))}
