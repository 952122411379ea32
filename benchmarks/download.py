"""`download` of 2 GB, beside scp of the same files from the same host. Needs root."""

import os
import shutil
import statistics
import sys
import time

from benchmarks.long_log import measured
from benchmarks.table import print_megabytes, print_ratio, table
from tests.end_to_end.conftest import UsersLab, open_lab
from tests.lab.cluster import machines, scripted_arguments

FILES, MEGABYTES, ROUNDS = 4, 2000, 3
SCP = ["scp", "-qr", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]


def one_round(lab: UsersLab) -> tuple[float, float, float]:
    """The seconds of `download`, its peak memory in MB, and the seconds of scp."""
    shutil.rmtree(lab.work / "bench", ignore_errors=True)
    os.sync()
    seconds, kibibytes, _ = measured(lab, "download")
    shutil.rmtree(lab.work / "bench")
    os.sync()
    key, started = lab.home / ".ssh/id_ed25519", time.perf_counter()
    source = f"{lab.addresses['gpu-1']}:/checkpoints/bench/outputs"
    lab.run(*SCP, "-i", key, source, "bench", check=True)
    return seconds, kibibytes * 1024 / 1e6, time.perf_counter() - started


def main() -> None:
    with open_lab(machines(1, gpus=1)) as lab:
        lab.make_scripted_inputs()
        lab.start_dstack_server()
        lab.clusterctl("fleet", "up", *lab.machines)
        lab.clusterctl("submit", *scripted_arguments(1), "--skip-check", "--name=bench")
        lab.clusterctl("ray", "down")
        small = measured(lab, "download")[1] * 1024 / 1e6
        for number in range(FILES):
            file = lab.host_folder("gpu-1") / f"checkpoints/bench/outputs/part-{number}"
            file.write_bytes(os.urandom(MEGABYTES * 10**6 // FILES))
        rounds = [one_round(lab) for _ in range(ROUNDS)]
    own, peak, scp = map(statistics.median, zip(*rounds, strict=True))
    print_ratio("Copying 2 GB home", own, scp, 1.25)
    print_megabytes("The same: memory, beside no files", peak, small, round(small) + 20)
    print("Each round:", [[round(value, 1) for value in each] for each in rounds], file=sys.stderr)


if __name__ == "__main__":
    with table():
        main()
