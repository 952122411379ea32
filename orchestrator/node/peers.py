"""Runs commands in the other nodes' containers, over the SSH that dstack sets up between them."""

from __future__ import annotations

import shlex
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

# Where the sshd in each of dstack's containers listens.
JOB_SSH_PORT = 10022
# dstack appends the first three to ~/.ssh/config, where an image's own `Host *` would come first.
SSH_OPTIONS = (
    *(f"-oPort={JOB_SSH_PORT}", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"),
    *("-oBatchMode=yes", "-oConnectTimeout=10", "-oLogLevel=ERROR"),
)
SSH = ("ssh", *SSH_OPTIONS, "-oServerAliveInterval=5")


def on_peers(addresses: list[str], argv: list[str], patience: float) -> list[str | None]:
    """Repeats a command in each peer's container until it succeeds; None where it never does."""
    deadline = time.monotonic() + patience

    def output(address: str) -> str | None:
        while True:
            done = subprocess.run(
                ["timeout", "30", *SSH, address, shlex.join(argv)],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            if done.returncode == 0:
                return done.stdout
            if time.monotonic() > deadline:
                return None
            time.sleep(0.5)

    with ThreadPoolExecutor(max_workers=64) as pool:
        return list(pool.map(output, addresses))
