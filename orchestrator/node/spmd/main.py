"""One node of a task that runs a command on each node, with that host's fabric settings.

Applied with plain dstack, it prepares and trains by itself. Under clusterctl it only holds the
container, in which `jobs.py` then starts each attempt.
"""

from __future__ import annotations

import json
import os
import shlex
import signal
import subprocess
import sys

from ..container import PACKAGE_PARENT, STATE, make_state_folder, say, with_python_path
from ..startup import enter

HOLDER = STATE / "holder.json"
SUPERVISED = "CLUSTERCTL_SUPERVISED"
PREPARE, COMMAND = "CLUSTERCTL_PREPARE", "CLUSTERCTL_COMMAND"


def rank_variables(
    rank: int, nodes: int, gpus: int, master: str, port: int = 29500
) -> dict[str, str]:
    values = {"NODE_RANK": rank, "NNODES": nodes, "MASTER_ADDR": master, "MASTER_PORT": port}
    # torchrun takes each of its flags from a PET_ variable too.
    for_torchrun = {f"PET_{name}": value for name, value in values.items()}
    everything = {**values, **for_torchrun, "GPUS_PER_NODE": gpus, "PET_NPROC_PER_NODE": gpus}
    return {name: str(value) for name, value in everything.items()}


def _hold() -> None:
    """Jobs take their environment from this process, so clusterctl writes no secret to a file."""
    make_state_folder()
    addresses = os.environ["DSTACK_NODES_IPS"].split()
    draft = HOLDER.with_suffix(".draft")
    own = addresses[int(os.environ["DSTACK_NODE_RANK"])]
    facts = {"pid": os.getpid(), "address": own, "addresses": sorted(addresses)}
    draft.write_text(json.dumps({**facts, "gpus": int(os.environ["GPUS_PER_NODE"])}))
    draft.replace(HOLDER)
    say("ready for jobs")
    signal.signal(signal.SIGINT, lambda *_: sys.exit(0))
    while True:
        signal.pause()


def main() -> None:
    if sys.argv[1:] == ["--hold"]:
        _hold()
    node = enter()
    # By address and not as dstack deals them, so each host keeps its ranks after a restart.
    ordered = sorted(node.addresses)
    ranks = rank_variables(ordered.index(node.address), len(ordered), node.gpus, ordered[0])
    env = with_python_path([str(PACKAGE_PARENT)], {**os.environ, **ranks})
    if os.environ.get(SUPERVISED):
        os.execve(sys.executable, [sys.executable, "-m", f"{__package__}.main", "--hold"], env)
    if status := subprocess.run(shlex.split(env[PREPARE]), env=env).returncode:
        raise SystemExit(status)
    os.execve("/bin/sh", ["sh", "-c", env[COMMAND]], env)


if __name__ == "__main__":
    main()
