"""`usage`: the GPU-hours of each run, the hours that no run used, and what takes the disks."""

import logging
from dataclasses import dataclass
from datetime import datetime

from orchestrator.clients.ssh.remote_call import Caller
from orchestrator.commands import metrics
from orchestrator.models.cluster import Fleet
from orchestrator.models.run import RunRecord
from orchestrator.models.run_status import now
from orchestrator.node.host import run_folder
from orchestrator.provision import inspection
from orchestrator.runs import checkpoints
from orchestrator.store.runs import RunStore, all_runs
from orchestrator.util import parallel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunUsage:
    name: str
    owner: str
    gpu_hours: float
    goodput: float


@dataclass(frozen=True)
class DiskUsage:
    host: str
    folder: str
    free_bytes: int
    total_bytes: int
    # By run. Hosts that share the folder each show all of it.
    runs: dict[str, int]
    cache_bytes: int


@dataclass(frozen=True)
class Usage:
    runs: list[RunUsage]
    # Of the fleets that are up, since each was.
    idle_gpu_hours: float
    disks: list[DiskUsage]


def usage(fleets: list[Fleet], *, only_these: bool) -> Usage:
    records = [each for each in all_runs() if each.spec.fleet]
    if only_these:
        records = [each for each in records if each.spec.fleet in [f.name for f in fleets]]
    runs = [
        RunUsage(
            each.name,
            each.spec.owner,
            _gpu_hours(each, each.created),
            metrics.times_of(each, metrics.steps_of_run(RunStore(each.name)))["goodput"],
        )
        for each in reversed(records)
    ]
    idle, disks = 0.0, []
    for fleet in fleets:
        own = [each for each in records if each.spec.fleet == fleet.name]
        idle += _idle_gpu_hours(fleet, own)
        disks += _disks(fleet, own)
    return Usage(runs, idle, disks)


def _gpu_hours(record: RunRecord, since: datetime) -> float:
    return record.active_seconds(since) / 3600 * record.spec.nodes * record.spec.gpus_per_node


def _idle_gpu_hours(fleet: Fleet, records: list[RunRecord]) -> float:
    """A fleet of an earlier release counts from its first run."""
    since = fleet.created or min((each.created for each in records), default=now())
    gpus = sum(len(host.gpu_models) for host in fleet.hosts)
    used = sum(_gpu_hours(each, since) for each in records)
    return max((now() - since).total_seconds() / 3600 * gpus - used, 0)


def _disks(fleet: Fleet, records: list[RunRecord]) -> list[DiskUsage]:
    folders = {each.name: each.spec.checkpoint_dir for each in records if each.has_started}
    wanted = [fleet.cache_dir, *folders.values()]

    def read(disk: Caller) -> tuple[run_folder.Room, list[int]]:
        return disk.call(run_folder.room, fleet.checkpoint_dir), disk.call(run_folder.sizes, wanted)

    with inspection.connected_where_possible(inspection.logins_of(fleet.hosts)) as (found, silent):
        answers, failures = parallel.try_each(checkpoints.disks_of(found), read)
    for name, error in (silent | failures).items():
        log.warning("the disk of %s is unknown: %s", name, error)
    return [
        DiskUsage(
            name,
            fleet.checkpoint_dir,
            room.free_bytes,
            room.total_bytes,
            {run: size for run, size in zip(folders, sizes, strict=True) if size},
            cache,
        )
        for name, (room, (cache, *sizes)) in answers.items()
    ]
