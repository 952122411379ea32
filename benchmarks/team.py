"""What the queue and a controller add to the time of a job and of a command. Needs root."""

import statistics
import subprocess
import time
from datetime import datetime

from benchmarks.first_step import JOB, bare_hosts, trainer_command, until_line
from benchmarks.table import print_extra_seconds, table
from tests.end_to_end.conftest import UsersLab, open_lab
from tests.lab.cluster import machines, scripted_arguments, wait_for
from tests.lab.team import ROOT, other_machines

HANDOVERS, LOOKS = 5, 9


def handovers(lab: UsersLab) -> list[float]:
    """From each run's end to the first step in the next one's log."""
    rates = ",".join(f"{number}e-6" for number in range(1, HANDOVERS + 2))
    sweep = f"--sweep=actor_rollout_ref.actor.optim.lr={rates}"
    lab.clusterctl("submit", *JOB, sweep, "--name=lr", "--detach")
    found = []
    for number in range(1, HANDOVERS + 1):
        log = lab.home / f".local/share/clusterctl/runs/lr-{number + 1}/train.log"
        wait_for(lambda log=log: log.exists() and "step:1 " in log.read_text(), "a step", 300)
        ended = datetime.fromisoformat(lab.record(f"lr-{number}")["ended"].replace("Z", "+00:00"))
        found.append(time.time() - ended.timestamp())
    lab.clusterctl("status", "--follow")
    return found


def next_run() -> None:
    with bare_hosts() as lab:
        lab.clusterctl("fleet", "up", "gpu-1", "gpu-2")
        own = handovers(lab)
        in_tunnel = ("clusterctl", "ray", "shell", "sh", "-c", 'echo open; exec "$@"', "sh")
        bare = (*in_tunnel, "ray", "job", "submit", "--", *trainer_command(lab))
        plain = [until_line(lab, "step:1 ", *bare, after="open") for _ in range(HANDOVERS)]
    what = "From a run's end to the next one's first step"
    print_extra_seconds(what, statistics.median(own), statistics.median(plain), 10)


def status() -> None:
    with open_lab(machines(1, gpus=1) + other_machines("head")) as lab:
        lab.make_scripted_inputs()
        lab.clusterctl("fleet", "up", "gpu-1", "--controller=head")
        # Timed there, so that the login is not counted on this side.
        on_it = f"bash -c 'TIMEFORMAT=%R; time {ROOT}/python -m orchestrator status >/dev/null'"
        rounds = []
        with lab.fault(None, "pause", 2):
            lab.clusterctl("submit", *scripted_arguments(3), "--detach")
            for _ in range(LOOKS):
                began = time.monotonic()
                lab.clusterctl("status")
                through = time.monotonic() - began
                done: subprocess.CompletedProcess[str] = lab.ssh("head", on_it)
                done.check_returncode()
                rounds.append((through, float(done.stderr.split()[-1])))
    through, there = map(statistics.median, zip(*rounds, strict=True))
    print_extra_seconds("`status` through a controller", through, there, 1)


if __name__ == "__main__":
    with table():
        status()
        next_run()
