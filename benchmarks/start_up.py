"""How soon `--help` and a dry run answer, beside `dstack --help`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.table import print_ratio, table

ROUNDS = 9
BASELINE = "dstack --help"
TARGETS = {"clusterctl --help": 0.25, "clusterctl submit ppo-gsm8k --dry-run": 0.5}


def timed(command: str, home: str) -> float:
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HOME": home}
    started = time.perf_counter()
    subprocess.run(command.split(), env=env, cwd=home, capture_output=True, check=True)
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        # dstack's CLI looks for updates once a day, and this says that it has.
        checked = Path(home, ".cache/.dstack/cli/last_check")
        checked.parent.mkdir(parents=True)
        checked.touch()
        rounds = [{each: timed(each, home) for each in (BASELINE, *TARGETS)} for _ in range(ROUNDS)]
    median = {command: statistics.median(each[command] for each in rounds) for command in rounds[0]}
    for command, most in TARGETS.items():
        print_ratio(f"`{command}`", median[command], median[BASELINE], most)


if __name__ == "__main__":
    with table():
        main()
