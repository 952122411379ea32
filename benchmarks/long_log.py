"""`status`, `logs` and the supervisor with a 3 GB log, beside one of 30 MB. Needs root.

Half of each log is written while the way to the hosts is down.
"""

import re
import statistics
import sys
import time
from dataclasses import dataclass

from benchmarks.table import print_megabytes, print_ratio, table
from tests.end_to_end.conftest import UsersLab, open_lab
from tests.lab.cluster import machines, scripted_arguments

SMALL, LARGE, STEPS, ROUNDS = 30 * 10**6, 3 * 10**9, 6, 5
MOST_MEGABYTES = 250
# Prints the command's seconds, its peak memory in KiB and the length of its output.
MEASURED = """\
import resource, subprocess, sys, time
started = time.perf_counter()
with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE) as command:
    length = sum(map(len, iter(lambda: command.stdout.read(2**20), b"")))
assert command.returncode == 0
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, length)
"""


@dataclass(frozen=True)
class Figures:
    status_seconds: float
    catching_up_seconds: float
    megabytes: dict[str, float]


def measured(lab: UsersLab, *words: str) -> list[float]:
    done = lab.run(sys.executable, "-c", MEASURED, "clusterctl", *words, check=True)
    return [float(each) for each in done.stdout.split()]


def with_log_of(lab: UsersLab, size: int) -> Figures:
    name, words = f"log-{size}", [*scripted_arguments(STEPS + 1), "--skip-check", "--detach"]
    with lab.fault(None, "noise", size // STEPS), lab.fault(None, "pause", STEPS // 2 + 1) as pause:
        lab.clusterctl("submit", *words, f"--name={name}")
        lab.wait_until(name, seconds=1800, step=STEPS // 2)
        with lab.offline():
            pause(STEPS + 1)
            lab.wait_until(name, out_of_contact=True)
        back = time.perf_counter()
        lab.wait_until(name, seconds=1800, step=STEPS)
        catching_up = time.perf_counter() - back
        status = [measured(lab, "status") for _ in range(ROUNDS)]
        _, logs_peak, length = measured(lab, "logs")
    lab.wait_until(name, state="succeeded")
    record = lab.record(name)
    if len(record["history"]) != 1 or not size <= length < size + 10**5:
        raise SystemExit(f"{length:.0f} bytes of log after {record['events']}")
    process = lab.run("cat", f"/proc/{record['supervisor']['pid']}/status", check=True).stdout
    peaks = {
        "`status`": max(each[1] for each in status),
        "`logs`": logs_peak,
        "The supervisor": int(re.findall(r"VmHWM:\s*(\d+)", process)[0]),
    }
    megabytes = {what: kibibytes * 1024 / 1e6 for what, kibibytes in peaks.items()}
    return Figures(statistics.median(each[0] for each in status), catching_up, megabytes)


def main() -> None:
    with open_lab(machines(1, gpus=1)) as lab:
        lab.make_scripted_inputs()
        lab.start_dstack_server()
        lab.clusterctl("fleet", "up", *lab.machines)
        small, large = with_log_of(lab, SMALL), with_log_of(lab, LARGE)
    print_ratio("`status` with a 3 GB log: time", large.status_seconds, small.status_seconds, 1.5)
    for what, peak in large.megabytes.items():
        print_megabytes(f"{what}: memory", peak, small.megabytes[what], MOST_MEGABYTES)
    print(f"The supervisor caught up at {LARGE / 2e6 / large.catching_up_seconds:.0f} MB/s")


if __name__ == "__main__":
    with table():
        main()
