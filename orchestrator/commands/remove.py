"""`rm`: a run's files on its hosts, and then its record."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.clients.processes import end_process
from orchestrator.commands.owners import require_own
from orchestrator.errors import BadInput, ClusterctlError, Problem, Unreachable
from orchestrator.models.run import RunRecord
from orchestrator.node.host import run_folder
from orchestrator.provision import host_records, run_secrets
from orchestrator.runs import checkpoints, machines, supervisor_process
from orchestrator.runs.machines import Machines
from orchestrator.store.runs import RunStore, admission_lock, all_runs
from orchestrator.util import parallel
from orchestrator.util.polling import Wait

_RELEASE_SECONDS = 180


@dataclass(frozen=True)
class Footprint:
    """What removing a run would free."""

    name: str
    folder: str
    # By host, and of one host if they share the folder.
    bytes: dict[str, int]
    is_saved: bool


def measure(runs: Sequence[RunStore], *, force: bool) -> list[Footprint]:
    require_own((run.read() for run in runs), force=force)
    _require_unneeded(runs)
    found = []
    for record in (run.read() for run in runs):
        with _hosts(record, force=force) as hosts:
            sizes = _own_sizes(hosts, record)
        is_saved = not record.is_unsaved
        found.append(Footprint(record.name, record.spec.checkpoint_dir, sizes, is_saved))
    return found


def remove(runs: Sequence[RunStore], *, force: bool) -> int:
    """Returns the bytes that are freed. The record goes last, so that this can be repeated."""
    require_own((run.read() for run in runs), force=force)
    _require_unneeded(runs)
    freed = 0
    for place, run in enumerate(runs):
        _release(run)
        record = run.read()
        # Neither a resume nor a branch can begin meanwhile.
        with _hosts(record, force=force) as hosts, admission_lock():
            _require_unneeded(runs[place:])
            sizes = _own_sizes(hosts, record)
            _remove_from({name: hosts[name] for name in sizes}, record.spec.checkpoint_dir)
            for connection in filter(None, (each.connection for each in hosts.values())):
                host_records.remove(connection, record)
            freed += sum(sizes.values()) + run_folder.contents(str(run.folder)).size
            run_secrets.forget([record])
            shutil.rmtree(run.folder)
    return freed


def _remove_from(hosts: Machines, folder: str) -> None:
    parallel.on_each(hosts, lambda each: each.disk().call(run_folder.remove, folder))


def _require_unneeded(runs: Sequence[RunStore]) -> None:
    names, problems = {run.name for run in runs}, []
    others = [each for each in all_runs() if each.name not in names]
    for record in (run.read() for run in runs):
        if not record.is_over:
            hint = f"clusterctl stop {record.name}, first"
            problems.append(Problem(f"{record.name} is still {record.status.state}", hint))
        problems += [
            Problem(
                f"{other.name} starts from a checkpoint of {record.name}, and has saved none yet",
                f"wait for its first save, or remove {other.name} too",
            )
            for other in others
            if _depends(other, record)
        ]
    BadInput.raise_any(problems)


def _depends(other: RunRecord, parent: RunRecord) -> bool:
    if other.status.state == "succeeded" or (other.is_over and not other.has_started):
        return False
    if (origin := other.spec.origin) and origin.source is None and origin.run == parent.name:
        return (other.status.checkpoint_step or 0) <= origin.step
    names_it = any(f"{parent.spec.checkpoint_dir}/" in word for word in other.spec.launch.command)
    return names_it and (not other.is_over or other.status.checkpoint_step is None)


def _release(run: RunStore) -> None:
    """Only the record's supervisor would free the GPUs that are kept for a next job."""
    with run.editing() as record:
        record.policy.idle_timeout = 0
    supervisor_process.adopt(run)
    for wait in Wait(_RELEASE_SECONDS, interval=0.2):
        record = run.read()
        if not record.is_over:
            return  # it was resumed, which the next look refuses
        if not record.needs_supervisor:
            end_process(record.status.supervisor)
            return
        wait.report(f"waiting until {run.name} has released its GPUs")
    raise Unreachable(f"{run.name} has not released its GPUs yet", "clusterctl ray down")


@contextlib.contextmanager
def _hosts(record: RunRecord, *, force: bool) -> Iterator[Machines]:
    with contextlib.ExitStack() as stack:
        try:
            hosts = stack.enter_context(machines.of_run(record))
        except ClusterctlError as error:
            if isinstance(error, machines.KeyRevoked) and not force:
                raise
            hosts = {}
        absent = [name for name in record.hosts_used if name not in hosts]
        if absent and not force and not (hosts and record.cluster.checkpoints_shared):
            raise Unreachable(
                f"{', '.join(absent)} cannot be reached, and may hold files of {record.name}",
                "bring it back, or leave them there with --force",
            )
        yield hosts


def _own_sizes(hosts: Machines, record: RunRecord) -> dict[str, int]:
    """A run that never started may have been refused for another's folder of that name."""
    folder = record.spec.checkpoint_dir
    if Path(folder).name != record.name and Path(folder).parent != RunStore(record.name).folder:
        return {}
    if record.cluster.checkpoints_shared:
        hosts = dict(list(hosts.items())[:1])
    found = parallel.on_each(hosts, lambda each: each.disk().call(run_folder.contents, folder))
    return {
        name: each.size
        for name, each in found.items()
        if checkpoints.is_own_mark(each.owner, record)
        or (each.exists and each.owner is None and record.has_started)
    }
