"""One run of all_reduce_perf over some of the check's nodes. It is started on the first of them."""

from __future__ import annotations

import argparse
import json
import shlex
import subprocess
import time
from pathlib import Path

from ..container import STATE, say
from ..peers import SSH_OPTIONS, on_peers
from .log import evidence_in, told_apart

READY = STATE / "ready"
OUT_OF_TIME_MESSAGE = "the run did not end within its time limit"
_HERE = Path(__file__).parent


def _evidence(name: str) -> str:
    return evidence_in(STATE.glob(f"{name}.*.log"))


def measure(
    name: str,
    addresses: list[str],
    nics: list[str],
    arguments: list[str],
    limit: int,
    patience: float,
) -> int:
    """With `nics`, each node uses only the one at its place in the list."""
    peers = addresses[1:]
    answers = on_peers(peers, ["cat", str(READY)], patience)
    silent = [peer for peer, answer in zip(peers, answers) if not answer]
    if silent:
        say(f"error: {', '.join(silent)} did not answer; is there a firewall between the hosts?")
        return 1
    # A login may print something of its own first.
    nodes = [json.loads(text.splitlines()[-1]) for text in (READY.read_text(), *answers) if text]
    gpus, hostfile = nodes[0]["gpus"], STATE / f"{name}.hosts"
    hostfile.write_text("".join(f"{address} slots={gpus}\n" for address in addresses))
    only_nics = ",".join(f"{address}={nic}" for address, nic in zip(addresses, nics))
    command = [
        # By its full path, which makes Open MPI look for its daemon in the same place on peers.
        *(nodes[0]["mpirun"], "--allow-run-as-root", "--hostfile", str(hostfile)),
        *("-n", str(gpus * len(addresses)), "-N", str(gpus), "--bind-to", "none"),
        # MPI only starts the ranks and sums timings, so it keeps off the RDMA NICs.
        *("--mca", "pml", "ob1", "--mca", "btl", "^openib,uct,ofi", "--mca", "osc", "^ucx"),
        *("--mca", "oob_tcp_if_include", ",".join(sorted({node["subnet"] for node in nodes}))),
        *("--mca", "plm_rsh_args", " ".join(SSH_OPTIONS)),
        *("--timeout", str(limit)),
        *("/bin/sh", str(_HERE / "rank.sh"), name, only_nics or "all", *arguments),
    ]
    say(" ".join(command))
    started = time.monotonic()
    # A hung rank can hang mpirun's own clean-up too.
    guarded = ["timeout", "--kill-after=10", str(limit + 20), *command]
    status = subprocess.run(guarded, stdin=subprocess.DEVNULL).returncode
    if status and time.monotonic() - started >= limit:
        say(f"error: {OUT_OF_TIME_MESSAGE} of {limit} s")
    ask = ["/bin/sh", str(_HERE / "measure.sh"), name, "--evidence"]
    evidence = [_evidence(name)]
    for peer, answer in zip(peers, on_peers(peers, ask, patience=10)):
        if answer is None:
            say(f"error: could not read RCCL's log on {peer}")
            status = status or 1
        evidence.append(answer or "")
    print("\n".join(told_apart(evidence, addresses)), flush=True)
    return status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="of this run, for its log files")
    parser.add_argument("--evidence", action="store_true", help="only print this node's")
    parser.add_argument("--node", action="append", default=[])
    parser.add_argument("--nic", action="append", default=[])
    parser.add_argument("--time-limit", type=int)
    parser.add_argument("--arguments", type=shlex.split, help="for all_reduce_perf")
    options = parser.parse_args()
    if options.evidence:
        print(_evidence(options.name))
        return
    raise SystemExit(
        measure(options.name, options.node, options.nic, options.arguments, options.time_limit, 10)
    )


if __name__ == "__main__":
    main()
