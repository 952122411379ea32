"""How choosing the next run grows with the fleet and its queue, from the stored records on."""

import gc
import os
import statistics
import tempfile
import time

from benchmarks.planning import store_fleet
from benchmarks.table import print_ratio, table
from orchestrator.runs.occupancy import Occupancy
from tests.builders import new_run

MANY, FEW, ROUNDS = (1024, 1000), (102, 100), 7


def fill(home: str, hosts: int, queued: int) -> None:
    """Two-host runs have all hosts but the last two."""
    os.environ["CLUSTERCTL_HOME"] = home
    store_fleet(hosts)
    for first in range(0, hosts - 2, 2):
        own = [f"gpu-{first}", f"gpu-{first + 1}"]
        new_run(f"at-{first}", fleet="amd-fleet", state="running", reserved=own, slot=first + 1)
    for number in range(queued):
        asked = {"waits": [{}], "reserved": [], "queue": {"priority": number % 3}}
        new_run(f"waits-{number}", fleet="amd-fleet", state="queued", **asked)


def seconds(home: str) -> float:
    os.environ["CLUSTERCTL_HOME"] = home
    began = time.perf_counter()
    granted = Occupancy("amd-fleet").grants()
    took = time.perf_counter() - began
    if list(granted) != ["waits-2"]:
        raise SystemExit(f"the wrong runs were chosen: {granted}")
    return took


def main() -> None:
    gc.set_threshold(100_000)  # as a command and a supervisor have it
    with tempfile.TemporaryDirectory() as large, tempfile.TemporaryDirectory() as small:
        fill(large, *MANY)
        fill(small, *FEW)
        rounds = [(seconds(large), seconds(small)) for _ in range(ROUNDS)]
    many, few = map(statistics.median, zip(*rounds, strict=True))
    print_ratio("Choosing the next of 1,000 runs, on 1,024 hosts", many, few, 12)


if __name__ == "__main__":
    with table():
        main()
