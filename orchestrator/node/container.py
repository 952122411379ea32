"""What the programs in a container share: its folders, and how they report."""

from __future__ import annotations

import os
import socket
import sys
from pathlib import Path
from typing import Callable, Mapping, Sequence

# With either one set, verl and Ray refuse to start or pick the wrong GPU.
FORBIDDEN_VARIABLES = ("ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
STATE = Path("/run/clusterctl")  # the shell scripts know this path too
# In the log of a command on each node, starts each line from a node other than the first.
OTHER_NODE_PREFIX = "(node"
MESSAGE_PREFIX = "clusterctl: "
PACKAGE_PARENT = Path(__file__).resolve().parent.parent


def make_state_folder() -> None:
    """A caller that arrives through ssh finds the image's Python by this."""
    STATE.mkdir(parents=True, exist_ok=True)
    (STATE / "python").write_text(sys.executable)


def say(message: str) -> None:
    print(MESSAGE_PREFIX + message, flush=True)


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
