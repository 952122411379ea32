"""Jobs that run one command on every node: what Ray's Jobs API is to the other trainers.

clusterctl calls this over SSH on one node, where a coordinator merges the nodes' output into one
log and outlives the call.
"""

from __future__ import annotations

import contextlib
import fcntl
import io
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO, Any

from ..container import OTHER_NODE_PREFIX, STATE
from ..peers import SSH, on_peers
from ..remote_call import ANSWER_MARKER
from .main import HOLDER
from .process import run_part

JOBS = STATE / "jobs"
_SELF = ["/bin/sh", str(Path(__file__).parent.with_name("node_jobs.sh"))]
# For the other nodes to say what they saw, once one has failed.
_AFTERMATH_SECONDS = 3
# A process that is stuck in the GPU's driver outlives SIGKILL.
_EXIT_SECONDS = 60


def submit(job: Path) -> None:
    job.mkdir(parents=True)  # fails for an id that is taken
    # The coordinator inherits this lock, so the job is running for exactly as long as it lives.
    with (job / "lock").open("w") as lock, (job / "log").open("ab") as log:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (job / "command").write_text(json.dumps(sys.stdin.read()) + "\n")
        subprocess.Popen(
            [*_SELF, "coordinate", job.name],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )


def _copy_lines(output: IO[bytes], prefix: bytes) -> None:
    """A progress bar's carriage returns end lines too."""
    for line in io.TextIOWrapper(output, encoding="latin-1"):
        if line.strip():
            os.write(1, prefix + line.rstrip("\n").encode("latin-1") + b"\n")


def coordinate(job: Path) -> None:
    holder = json.loads(HOLDER.read_text())
    parts, copiers = {}, {}
    for rank, address in enumerate(holder["addresses"]):
        way = [] if address == holder["address"] else [*SSH, "-o", "LogLevel=ERROR", address]
        pipes: Any = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        part = parts[address] = subprocess.Popen([*way, *_SELF, "part"], bufsize=0, **pipes)
        assert part.stdin
        with contextlib.suppress(BrokenPipeError):
            part.stdin.write((job / "command").read_bytes())
        # As Ray marks its workers' lines, so that one reader knows both.
        prefix = (
            f"{OTHER_NODE_PREFIX}{rank} pid={part.pid}, ip={address}) ".encode() if rank else b""
        )
        copier = threading.Thread(target=_copy_lines, args=(part.stdout, prefix), daemon=True)
        copier.start()
        copiers[address] = copier
    result = ["succeeded", ""]
    while result[0] == "succeeded":
        statuses = {address: part.poll() for address, part in parts.items()}
        if failed := [(address, status) for address, status in statuses.items() if status]:
            result = [
                "failed",
                f"Job entrypoint command failed with exit code {failed[0][1]} on {failed[0][0]}",
            ]
            time.sleep(_AFTERMATH_SECONDS)
        elif None not in statuses.values():
            break
        elif (job / "stop").exists():
            result = ["stopped", ""]
        time.sleep(0.1)
    for part in parts.values():
        assert part.stdin
        part.stdin.close()
    deadline = time.monotonic() + _EXIT_SECONDS
    for copier in copiers.values():
        copier.join(deadline - time.monotonic())
    if stuck := [address for address, copier in copiers.items() if copier.is_alive()]:
        remark = f"its processes did not exit on {', '.join(stuck)}"
        result[1] = "; ".join(filter(None, [result[1], remark]))
    (job / "result").write_text(json.dumps(result))


def status(job: Path) -> list[str] | None:
    if not (job / "command").exists():
        return None
    with (job / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return ["running", ""]
    if not (job / "result").exists():
        return ["failed", "the job's coordinator was killed"]
    return list(json.loads((job / "result").read_text()))


def _ready_nodes() -> dict[str, int]:
    holder = json.loads(HOLDER.read_text())
    peers = [address for address in holder["addresses"] if address != holder["address"]]
    answers = on_peers(peers, ["test", "-e", str(HOLDER)], patience=0)
    ready = [peer for peer, answer in zip(peers, answers) if answer is not None]
    return dict.fromkeys([holder["address"], *ready], holder["gpus"])


def main(action: str, job_id: str = "") -> None:
    job = JOBS / job_id
    answer: object = None
    if action == "part":
        os._exit(run_part())
    elif action == "coordinate":
        coordinate(job)
        return
    print(ANSWER_MARKER, end="", flush=True)
    if action == "submit":
        submit(job)
    elif action == "stop":
        (job / "stop").touch()
    elif action == "status":
        answer = status(job)
    elif action == "nodes":
        answer = _ready_nodes()
    else:
        answer = [each.name for each in JOBS.glob("*") if status(each) == ["running", ""]]
    print(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
