"""The keeper mirroring 2 GB, beside tar over ssh between the same containers. Needs root."""

import json
import os
import shlex
import shutil
import statistics
import time
import zipfile
from dataclasses import asdict
from pathlib import Path

from benchmarks.table import print_ratio, table
from orchestrator.node.checkpoints.service import Settings
from orchestrator.node.peers import SSH
from orchestrator.render.tasks import KEEPER_SCRIPT
from tests.end_to_end.conftest import UsersLab, open_lab
from tests.lab.cluster import machines

RANKS, MEGABYTES, ROUNDS = 8, 2000, 3
FOLDER = "/checkpoints/bench"


def write_checkpoint(folder: Path) -> None:
    (folder / "actor").mkdir(parents=True)
    zipfile.ZipFile(folder / "data.pt", "w").close()
    for rank in range(RANKS):
        shard = folder / f"actor/model_world_size_{RANKS}_rank_{rank}.pt"
        with zipfile.ZipFile(shard, "w") as archive:
            archive.writestr("data", os.urandom(MEGABYTES * 10**6 // RANKS))


def keeper_script(lab: UsersLab) -> str:
    """All of its work: the start, the looks at both hosts, the manifests and the copy."""
    settings = Settings("bench", "/dev/null", FOLDER, "verl", lab.addresses, keep=2, mirror=True)
    keeper = f"sh {KEEPER_SCRIPT}"
    return (
        f"echo {shlex.quote(json.dumps(asdict(settings)))} | {keeper} start {FOLDER} && "
        f"{keeper} finish {FOLDER} && flock /run/clusterctl/keepers/*/lock true && "
        "grep '\"mirrored_step\": 1' /run/clusterctl/keepers/*/report"
    )


def tar_script(lab: UsersLab, *options: str, then: str = "true") -> str:
    unpack = f"tar -xf - -C /checkpoints && {then}"
    ssh = shlex.join([*SSH, *options, lab.addresses["gpu-2"], unpack])
    return f"tar -cf - -C /checkpoints bench | {ssh}"


def seconds_to_copy(lab: UsersLab, script: str) -> float:
    source, target = (lab.host_folder(name) / FOLDER[1:] for name in lab.machines)
    shutil.rmtree(target, ignore_errors=True)
    for manifest in source.glob("*/.clusterctl.json"):
        manifest.unlink()
    os.sync()
    started = time.perf_counter()
    done = lab.ssh("gpu-1", f"docker exec $(docker ps --quiet) sh -c {shlex.quote(script)}")
    seconds = time.perf_counter() - started
    copied = sum(file.stat().st_size for file in target.rglob("*.pt"))
    if done.returncode or copied < MEGABYTES * 10**6:
        raise SystemExit(done.stdout + done.stderr)
    return seconds


def main() -> None:
    with open_lab(machines(2, gpus=1)) as lab:
        lab.start_dstack_server()
        lab.clusterctl("fleet", "up", *lab.machines)
        lab.clusterctl("ray", "up", "--image=lab/plain:1")
        write_checkpoint(lab.host_folder("gpu-1") / FOLDER[1:] / "global_step_1")
        # The keeper also picks a faster cipher, and waits until the copy is on the disk.
        alike = tar_script(lab, "-caes128-gcm@openssh.com", then=f"sync {FOLDER}/*/actor/*")
        scripts = [keeper_script(lab), tar_script(lab), alike]
        rounds = [[seconds_to_copy(lab, script) for script in scripts] for _ in range(ROUNDS)]
    keeper, tar, tar_alike = map(statistics.median, zip(*rounds, strict=True))
    print_ratio("Mirroring 2 GB", keeper, tar, 1.25)
    print(f"tar with the keeper's cipher and a sync: {tar_alike:.1f} s, {keeper / tar_alike:.2f}x")
    print("Each round:", [[round(seconds, 1) for seconds in each] for each in rounds])


if __name__ == "__main__":
    with table():
        main()
