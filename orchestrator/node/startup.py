"""The first thing that each of clusterctl's tasks does in its container."""

from __future__ import annotations

import os
import resource
import socket
from dataclasses import dataclass
from pathlib import Path

from .container import stop
from .job_env import apply_fabric

MISSING_GPUS_MESSAGE = "GPUs that dstack counted"


@dataclass
class Node:
    rank: int
    addresses: list[str]
    gpus: int
    interface: str
    subnet: str

    @property
    def address(self) -> str:
        return self.addresses[self.rank]


def _raise_open_file_limit() -> None:
    """Docker 29 allows 1,024, which Ray runs out of on a host with some 230 CPU threads."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def require_gpus(devices: Path = Path("/dev")) -> None:
    """dstack gives a whole host's job the GPUs that its shim has free, even if that is none."""
    counted = int(os.environ["DSTACK_GPUS_PER_NODE"])
    present = len(list(devices.glob("dri/renderD*"))) if (devices / "kfd").exists() else 0
    if present < counted:
        raise stop(
            f"this container has {present} of the {counted} {MISSING_GPUS_MESSAGE} on "
            f"{socket.gethostname()}: an earlier container still held them, or dstack's shim "
            "started before the GPU driver"
        )


def enter() -> Node:
    """Readies this process, and so all that it starts, for the job."""
    require_gpus()
    _raise_open_file_limit()
    rank, addresses = int(os.environ["DSTACK_NODE_RANK"]), os.environ["DSTACK_NODES_IPS"].split()
    interface, subnet = apply_fabric()
    return Node(rank, addresses, int(os.environ["DSTACK_GPUS_PER_NODE"]), interface, subnet)
