"""One node of the fabric check: get ready, then measure all nodes (node 0) or wait (the rest)."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
import time
from pathlib import Path

from ..container import STATE, say
from ..peers import on_peers
from ..startup import Node, enter, require_gpus
from ..variables import fabric_env
from . import build
from .measure import READY, measure

MEASURED_MESSAGE = "the run over all nodes ended with status "
# A lease that is not renewed for this long belongs to a clusterctl that has died.
LEASE_SECONDS = 60
_RELEASED = STATE / "released"
READY_WAIT_SECONDS = 3600  # covers another node's image pull and build


def _prepare_ranks(node: Node, binary: str, mpirun: str) -> None:
    env = {name: value for name, value in fabric_env(os.environ).items() if name.isidentifier()}
    env.update(
        ALL_REDUCE_PERF=binary,
        NODE_ADDRESS=node.address,
        NODE_PYTHON=sys.executable,
        OMPI_MCA_btl_tcp_if_include=node.interface,
        NCCL_DEBUG="INFO",
        NCCL_DEBUG_SUBSYS="INIT,NET",
    )
    lines = (f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
    (STATE / "rank.env").write_text("".join(lines))
    draft = READY.with_suffix(".draft")
    draft.write_text(json.dumps({"subnet": node.subnet, "gpus": node.gpus, "mpirun": mpirun}))
    draft.replace(READY)


def _hold(lease: Path) -> None:
    """Keeps the containers up while clusterctl runs further measurements in them."""
    renewed, since = None, time.monotonic()
    while time.monotonic() - since < LEASE_SECONDS:
        try:
            changed = lease.stat().st_mtime
        except OSError:
            return
        if changed != renewed:
            renewed, since = changed, time.monotonic()
        time.sleep(0.2)


def _lead(node: Node, options: argparse.Namespace) -> int:
    say("waiting until every node is ready")
    status = measure(
        "all", node.addresses, [], options.arguments, options.time_limit, READY_WAIT_SECONDS
    )
    say(f"{MEASURED_MESSAGE}{status}")
    _hold(options.hold_while)
    # A peer that leaves by itself spares dstack half a minute of waiting for its last log lines.
    on_peers(node.addresses[1:], ["touch", str(_RELEASED)], patience=1)
    return status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", help="of rccl-tests, to build")
    parser.add_argument("--gpu-target")
    parser.add_argument("--time-limit", type=int, required=True, help="seconds for mpirun")
    parser.add_argument("--hold-while", type=Path, required=True, help="this file is renewed")
    parser.add_argument("arguments", nargs="+", help="for all_reduce_perf")
    options = parser.parse_args()
    require_gpus()  # before minutes of building
    prebuilt = os.environ.get("ALL_REDUCE_PERF")
    if prebuilt:
        binary = build.find_prebuilt(prebuilt)
    else:
        cache = Path(os.environ["RCCL_TESTS_CACHE"])
        binary = build.build_once(cache, options.commit, options.gpu_target)
    mpirun = build.find_mpirun()
    node = enter()
    STATE.mkdir(parents=True, exist_ok=True)
    _prepare_ranks(node, binary, mpirun)
    if node.rank == 0:
        raise SystemExit(_lead(node, options))
    while not _RELEASED.exists():
        time.sleep(0.2)


if __name__ == "__main__":
    main()
