"""What `doctor` costs for 40 hosts beside 4, and for hosts that never answer. Needs root."""

import json
import statistics
import time

from benchmarks.table import print_extra_seconds, print_ratio, table
from orchestrator.clients.ssh.connection import LOGIN_SECONDS
from tests.end_to_end.conftest import UsersLab, open_lab
from tests.lab.cluster import machines

FEW, MANY, SILENT, ROUNDS = 4, 40, 10, 3
# `times` prints the shell's own CPU time, and then that of its children.
TIMED = 'clusterctl doctor --json "$@"; times >&2'


def inspect(lab: UsersLab, hosts: int, silent: list[str]) -> tuple[float, float]:
    """Seconds on the clock, and of this machine's CPU."""
    started = time.perf_counter()
    done = lab.run("sh", "-c", TIMED, "sh", f"gpu-[1-{hosts}]", *silent)
    wall, found = time.perf_counter() - started, json.loads(done.stdout)
    if (len(found["hosts"]), len(found["unreachable"])) != (hosts, len(silent)):
        raise SystemExit(done.stderr)
    parts = (each.rstrip("s").split("m") for each in done.stderr.split()[-2:])
    return wall, sum(60 * float(minutes) + float(seconds) for minutes, seconds in parts)


def main() -> None:
    with open_lab(machines(MANY, gpus=8)) as lab:
        silent = [f"10.231.0.{200 + n}" for n in range(SILENT)]
        for address in silent:  # with a neighbour on file, packets are lost and not refused
            entry = f"ip neighbour add {address} lladdr 02:00:00:00:00:01 dev lan"
            lab.run(*entry.split(), check=True)
        cases = [(MANY, []), (FEW, []), (FEW, silent[:1]), (FEW, silent)]
        rounds = [[inspect(lab, *case) for case in cases] for _ in range(ROUNDS)]
    wall, cpu = (
        [statistics.median(each[case][kind] for each in rounds) for case in range(len(cases))]
        for kind in (0, 1)
    )
    print_ratio(f"Inspecting {MANY} hosts: CPU time", cpu[0], cpu[1], 10)
    print_extra_seconds(f"{FEW} hosts and a silent one", wall[2], wall[1], LOGIN_SECONDS)
    print_extra_seconds(f"{FEW} hosts and {SILENT} silent ones", wall[3], wall[1], LOGIN_SECONDS)


if __name__ == "__main__":
    with table():
        main()
