"""The job that proves the training containers: an all-reduce over every GPU, and their speed."""

from __future__ import annotations

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ..container import PACKAGE_PARENT
from ..ray.on_each_node import join, start_on
from ..rccl.log import evidence_in, with_host_name
from ..variables import variable_forcing_tcp
from .rank import WRONG_STATUS

OUTCOME_MESSAGE = "clusterctl: all-reduce on "
TIMING_MESSAGE = "clusterctl: GPU "
RDMA_MESSAGE = "clusterctl: this node's settings turn RDMA "
_TIME_LIMIT = 300  # the first import of torch from a fresh image can take minutes
_OUTCOMES = {0: "correct", WRONG_STATUS: "wrong", -signal.SIGALRM: "hung"}
# Once one node has failed, the others would only wait for it until their time is up.
_STRAGGLER_SECONDS = 20


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def _timing_lines(folder: Path, gpus: int, host: str) -> list[str]:
    timings = [json.loads((folder / f"{local}.json").read_text()) for local in range(gpus)]
    return [
        f"{TIMING_MESSAGE}{local} on {host}: {own['tflops']:.1f} TFLOPS, "
        f"all-reduce at {own['busbw']:.2f} GB/s"
        for local, own in enumerate(timings)
    ]


def check_node(
    backend: str,
    gpus: int,
    node_rank: int,
    nodes: int,
    master: str,
    port: int,
    by_address: bool = False,
) -> str:
    """Runs this node's ranks, and returns the lines that matter, the outcome last."""
    host = socket.gethostname()
    if by_address:
        host = os.environ["DSTACK_NODES_IPS"].split()[int(os.environ["DSTACK_NODE_RANK"])]
    with tempfile.TemporaryDirectory() as folder:
        env = {
            **os.environ,
            "NCCL_DEBUG": "INFO",
            "NCCL_DEBUG_SUBSYS": "INIT,NET",
            "NCCL_DEBUG_FILE": f"{folder}/%p.log",
            # Tuning would take time, and could give each GPU another kernel.
            "PYTORCH_TUNABLEOP_ENABLED": "0",
            "MASTER_ADDR": master,
            "MASTER_PORT": str(port),
            "WORLD_SIZE": str(gpus * nodes),
            "LOCAL_WORLD_SIZE": str(gpus),
        }
        program = [sys.executable, "-m", f"{__package__}.rank", backend, str(_TIME_LIMIT)]
        ranks = []
        for local in range(gpus):
            argv = [*program, f"{folder}/{local}.json"]
            own = {**env, "RANK": str(node_rank * gpus + local), "LOCAL_RANK": str(local)}
            with Path(folder, f"{local}.out").open("wb") as output:
                ranks.append(
                    subprocess.Popen(
                        argv, env=own, cwd=PACKAGE_PARENT, stdout=output, stderr=output
                    )
                )
        while None in (statuses := [rank.poll() for rank in ranks]) and not any(statuses):
            time.sleep(0.1)
        for rank in ranks:
            rank.kill()
        worst = next((local for local, status in enumerate(statuses) if status), 0)
        said = Path(folder, f"{worst}.out").read_text(errors="replace").splitlines()
        evidence = with_host_name(evidence_in(Path(folder).glob("*.log")), host)
        lines = [*list(dict.fromkeys(said))[-40:], evidence]
        if not any(statuses):
            lines += _timing_lines(Path(folder), gpus, host)
    lines.append(RDMA_MESSAGE + ("off" if variable_forcing_tcp(os.environ) else "on"))
    outcome = _OUTCOMES.get(statuses[worst] or 0, "failed")
    return "\n".join([*lines, f"{OUTCOME_MESSAGE}{host}: {outcome}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("nccl", "gloo"), required=True)
    parser.add_argument("--gpus", type=int, required=True, help="on each node")
    parser.add_argument("--this-node", action="store_true", help="the job runs on each node")
    parser.add_argument("--by-address", action="store_true", help="hosts share a name")
    options = parser.parse_args()
    if options.this_node:
        rank, count, port = (
            int(os.environ[name]) for name in ("NODE_RANK", "NNODES", "MASTER_PORT")
        )
        address = os.environ["MASTER_ADDR"]
        text = check_node(
            options.backend, options.gpus, rank, count, address, port, options.by_address
        )
        print(text)
        sys.exit(0 if text.endswith(_OUTCOMES[0]) else 1)
    import ray

    nodes = join()
    master = nodes[0]["NodeManagerAddress"], ray.get(start_on(nodes[0], free_port))
    pending = [
        start_on(
            node,
            check_node,
            options.backend,
            options.gpus,
            rank,
            len(nodes),
            *master,
            options.by_address,
            gpus=options.gpus,
        )
        for rank, node in enumerate(nodes)
    ]
    deadline = time.monotonic() + _TIME_LIMIT + 60
    while pending and time.monotonic() < deadline:
        done, pending = ray.wait(pending, timeout=1)
        for text in ray.get(done):
            print(text, flush=True)
            if not text.endswith(_OUTCOMES[0]):
                deadline = min(deadline, time.monotonic() + _STRAGGLER_SECONDS)
