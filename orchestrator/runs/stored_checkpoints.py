"""Chooses a checkpoint that a user names, and gathers its files in one place."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from orchestrator.errors import BadInput, Unreachable
from orchestrator.frameworks import framework
from orchestrator.frameworks.common.metrics import read_steps
from orchestrator.models.framework import Checkpoint
from orchestrator.models.run import RunRecord
from orchestrator.node.checkpoints.holdings import Holdings
from orchestrator.node.host import run_folder
from orchestrator.runs import checkpoints, machines
from orchestrator.runs.machines import Machine, Machines
from orchestrator.runs.progress import LogReader
from orchestrator.store.runs import RunStore

StepChoice = int | Literal["best"] | None


@dataclass(frozen=True)
class StoredFile:
    size: int
    hosts: list[str]


# By path from the run's folder.
StoredFiles = Mapping[str, StoredFile]


def holdings_on(hosts: Machines, record: RunRecord) -> Holdings:
    listings = checkpoints.listings_where_possible(machines.disks_of(hosts), record)
    if hosts and not listings:
        raise Unreachable(f"cannot read {record.spec.checkpoint_dir}", "check that disk")
    return checkpoints.holdings_in(listings, record)


def choose(held: Holdings, record: RunRecord, step: StepChoice) -> Checkpoint:
    """With no step, the run's last save. An older one never takes its place unasked."""
    listed = f"clusterctl checkpoints {record.name} lists them"
    if step == "best":
        return _best(held, record, listed)
    newest = max((each.step for each in held.complete), default=None)
    wanted = max(newest or 0, record.status.checkpoint_step or 0) if step is None else step
    found = next((each for each in held.complete if each.step == wanted), None)
    if found and step is None and held.is_healthy(found) is False:
        raise BadInput(
            f"the last checkpoint, of step {wanted}, follows a loss or reward that is not finite",
            f"name a step; {listed}",
        )
    if found:
        return found
    absent = [host for host in record.cluster.hosts if host not in held.listings]
    if absent and not record.cluster.checkpoints_shared:
        other = f"; or take step {newest}" if newest else ""
        raise Unreachable(
            f"step {wanted} is not complete without {', '.join(absent)}",
            f"bring that host back{other}",
        )
    if not held.complete:
        raise BadInput(f"{record.name} has no complete checkpoint", "clusterctl status")
    raise BadInput(f"{record.name} has no complete checkpoint of step {wanted}", listed)


def _best(held: Holdings, record: RunRecord, listed: str) -> Checkpoint:
    lines = LogReader(RunStore(record.name).log_file).new_lines()
    scores = {s.number: s.validation for s in read_steps(lines, [framework(record.spec.framework)])}
    scored = [
        (score, each.step, each)
        for each in held.complete
        if (score := scores.get(each.step)) is not None
        and math.isfinite(score)
        and held.is_healthy(each) is not False
    ]
    if not scored:
        raise BadInput(
            f"no checkpoint of {record.name} has a validation score at its own step",
            f"name a step; {listed}",
        )
    return max(scored, key=lambda each: each[:2])[2]


def files_of(held: Holdings, checkpoint: Checkpoint, record: RunRecord) -> dict[str, StoredFile]:
    subfolder = framework(record.spec.framework).checkpoint_subfolder
    return {
        str(PurePosixPath(subfolder, path)): StoredFile(held.size(hosts[0], path), hosts)
        for path, hosts in held.holders(checkpoint).items()
    }


def size_of(files: Iterable[StoredFile]) -> int:
    return sum(each.size for each in files)


def gather(hosts: Machines, folder: str, files: StoredFiles, target: Machine, into: str) -> None:
    """Links those that the target has, and copies the rest to it."""
    own = [path for path, each in files.items() if target.name in each.hosts]
    target.disk().call(run_folder.link, folder, own, into)
    by_host: dict[str, dict[str, int]] = defaultdict(dict)
    for path, each in files.items():
        if target.name not in each.hosts:
            by_host[each.hosts[0]][path] = each.size
    for name, sizes in by_host.items():
        machines.copy(hosts[name], folder, sizes, target, into)
