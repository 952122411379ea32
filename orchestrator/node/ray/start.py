"""Starts Ray on one node of a dstack task, with that host's fabric settings.

Ray's workers inherit the environment of `ray start`, so it has to be right before then.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import socket
import time
from importlib import metadata

from ..container import PACKAGE_PARENT, make_state_folder, say, stop, with_python_path
from ..startup import enter

_FIRST_RAY_WITH_TOKENS = (2, 52)
_HEAD_WAIT_SECONDS = 3600  # the head may still be pulling the image


def has_token_auth(ray_version: str) -> bool:
    return tuple(int(part) for part in re.findall(r"\d+", ray_version)[:2]) >= (
        _FIRST_RAY_WITH_TOKENS
    )


def _wait_for_head(address: str, port: int) -> None:
    deadline = time.monotonic() + _HEAD_WAIT_SECONDS
    while time.monotonic() < deadline:
        try:
            socket.create_connection((address, port), timeout=5).close()
            return
        except OSError:
            time.sleep(0.5)
    raise stop(f"cannot reach the Ray head at {address}:{port}; is there a firewall between hosts?")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--dashboard-host", required=True)
    parser.add_argument("--dashboard-port", type=int, required=True)
    options, ray_arguments = parser.parse_known_args()
    ray = shutil.which("ray")
    if ray is None:
        raise stop("this image has no `ray` command; name one that does with --image")
    node = enter()
    make_state_folder()
    if has_token_auth(metadata.version("ray")):
        os.environ["RAY_AUTH_MODE"] = "token"
    os.environ.update(with_python_path([str(PACKAGE_PARENT)], os.environ))
    command = [
        *(ray, "start", *ray_arguments),
        f"--node-ip-address={node.address}",
        # Left to count for itself, Ray finds no GPU on some ROCm images.
        f"--num-gpus={node.gpus}",
        # Ray's default range holds dstack's ports 10022, 10998 and 10999.
        *("--min-worker-port=11000", "--max-worker-port=19999"),
    ]
    if node.rank == 0:
        command += [
            *("--head", f"--port={options.port}"),
            f"--dashboard-host={options.dashboard_host}",
            f"--dashboard-port={options.dashboard_port}",
        ]
    else:
        _wait_for_head(node.addresses[0], options.port)
        command.append(f"--address={node.addresses[0]}:{options.port}")
    say(" ".join(command))
    os.execv(ray, command)


if __name__ == "__main__":
    main()
