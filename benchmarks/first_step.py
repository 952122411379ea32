"""The time to a first training step, beside plain dstack and Ray. Needs root.

Each round starts from bare hosts and a stock dstack server. The trainer is the scripted one, which
is the same for both sides and starts in seconds, so that what differs is not lost in its noise.
"""

import argparse
import contextlib
import json
import logging
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.table import print_extra_seconds, print_ratio, table
from tests.end_to_end.conftest import UsersLab, open_lab
from tests.lab.cluster import scripted_arguments, wait_for
from tests.lab.sysfs import broadcom_host

log = logging.getLogger(__name__)

BY_HAND = Path(__file__).with_name("by_hand")
DASHBOARD = "http://127.0.0.1:8265"
JOB = [
    *(word for word in scripted_arguments(steps=2) if word != "--skip-image-check"),
    *("--model=host:/shared/tiny-model", "--data=problems.jsonl", "trainer.device=cpu"),
]
SECOND_JOBS = 3


@contextlib.contextmanager
def bare_hosts() -> Iterator[UsersLab]:
    # Alike, since a file written by hand can name only one set of NICs.
    with open_lab([broadcom_host(f"gpu-{n}", gpus=1) for n in (1, 2)]) as lab:
        inputs = lab.start_making_inputs()
        lab.start_dstack_server(stock=True)
        inputs.wait()
        shutil.copytree(lab.work / "tiny-model", lab.folder / "shared/tiny-model")
        shutil.copy(lab.work / "problems.jsonl", lab.folder / "shared")
        yield lab


def until_line(lab: UsersLab, words: str, *argv: str, after: str = "") -> float:
    """Runs a command to its end. Gives the seconds from its start, or the line `after`, to that."""
    began, seconds, lines = time.monotonic(), None, []
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = lab.start(*argv, env={"PYTHONUNBUFFERED": "1"}, text=True, **pipes)
    for line in process.stdout:
        began = time.monotonic() if after and line.strip() == after else began
        lines.append(f"{time.monotonic() - began:6.1f} s  {line.rstrip()[:150]}")
        if seconds is None and words in line:
            seconds = time.monotonic() - began
    log.info("$ %s\n%s", " ".join(argv)[:100], "\n".join(lines))
    if process.wait() or seconds is None:
        raise SystemExit("\n".join([f"{argv} failed:", *lines]))
    return seconds


def trainer_command(lab: UsersLab) -> list[str]:
    planned = lab.clusterctl("submit", *JOB, "--nodes=2", "--gpu=MI325X:1", "--dry-run", "--json")
    return list(planned.json["command"])


def with_clusterctl(lab: UsersLab) -> float:
    began = time.monotonic()
    until_line(lab, "next:", "clusterctl", "fleet", "up", "gpu-1", "gpu-2")
    until_line(lab, "PASS", "clusterctl", "rccl-check")
    return time.monotonic() - began + until_line(lab, "step 1/", "clusterctl", "submit", *JOB)


def by_hand(lab: UsersLab) -> float:
    def ask(*request: str) -> str:
        time.sleep(0.5)
        return str(lab.run("curl", "--silent", "--max-time", "5", *request).stdout)

    def hosts_are_idle() -> bool:
        url = "http://127.0.0.1:3000/api/project/main/fleets/get"
        fleet = ask("--json", '{"name": "by-hand"}', "--oauth2-bearer", lab.dstack_token, url)
        return all(each["status"] == "idle" for each in json.loads(fleet)["instances"])

    shutil.copytree(BY_HAND, lab.work, dirs_exist_ok=True)
    command, apply = trainer_command(lab), ("dstack", "apply", "--yes", "-f")
    began = time.monotonic()
    until_line(lab, "idle", *apply, "fleet.dstack.yml")
    # Its exit status is not to be trusted: it fails when the server is slow to end the run.
    until_line(lab, "values : 0 OK", "sh", "-c", '"$@"; true', "sh", *apply, "rccl.dstack.yml")
    wait_for(hosts_are_idle, "free hosts", 300)
    lab.start(*apply, "ray.dstack.yml", stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    wait_for(lambda: ask(f"{DASHBOARD}/api/v0/nodes").count('"ALIVE"') == 2, "Ray", 300)
    submit = ("env", "RAY_AUTH_MODE=disabled", "ray", "job", "submit", f"--address={DASHBOARD}")
    return time.monotonic() - began + until_line(lab, "step:1 ", *submit, "--", *command)


def second_jobs(lab: UsersLab, number: int) -> tuple[float, float]:
    """With clusterctl, and with `ray job submit` through a tunnel that is open already."""
    in_tunnel = ("clusterctl", "ray", "shell", "sh", "-c", 'echo open; exec "$@"', "sh")
    bare = (*in_tunnel, "ray", "job", "submit", "--", *trainer_command(lab))
    changed = f"actor_rollout_ref.actor.optim.lr={number + 2}e-6"
    return (
        until_line(lab, "step 1/", "clusterctl", "submit", *JOB, changed),
        until_line(lab, "step:1 ", *bare, after="open"),
    )


def main(rounds: int) -> None:
    first, second = [], []
    for _ in range(rounds):
        with bare_hosts() as lab:
            own = with_clusterctl(lab)
            second += [second_jobs(lab, number) for number in range(SECOND_JOBS)]
        with bare_hosts() as lab:
            first.append((own, by_hand(lab)))
    print(f"each round, in seconds: {[(round(a), round(b)) for a, b in first]}", file=sys.stderr)
    own, plain = map(statistics.median, zip(*first, strict=True))
    print_ratio("Bare hosts to the first step", own, plain, 1)
    own, plain = map(statistics.median, zip(*second, strict=True))
    print_extra_seconds("A second job, to its first step", own, plain, 10)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--trace", action="store_true", help="print each line with its time")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s", level="INFO" if options.trace else "WARNING")
    with table():
        main(options.rounds)
