"""`submit`: check the request, store the run, and start its supervisor."""

import contextlib
import importlib.util
import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.commands.follow import Follower
from orchestrator.errors import BadInput
from orchestrator.frameworks import framework
from orchestrator.models.framework import Source
from orchestrator.models.run import Policy, QueueRequest, RunRecord, RunSpec
from orchestrator.planning import sources, sweep
from orchestrator.planning.plan import Submission, planner
from orchestrator.planning.training_task import secrets_from_shell
from orchestrator.provision import branch, run_secrets, upgrade
from orchestrator.runs import checkpoints, disk_space, queue, supervisor_process
from orchestrator.store import generated, snapshots
from orchestrator.store.home import make_private_folder, write_whole
from orchestrator.store.runs import RunStore, admission_lock, all_runs, queue_lock

log = logging.getLogger(__name__)
_MAX_COPIED_DATA_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Batch:
    """The runs of one `submit`, with all that they need of the user's shell."""

    specs: dict[str, RunSpec]
    policy: Policy
    request: QueueRequest
    is_sweep: bool
    secrets: Mapping[str, str] = field(repr=False)
    webhook: str | None = field(repr=False)


def prepare(submission: Submission, sweeps: Sequence[str] | None) -> Batch:
    """The part that reads and writes the user's files."""
    if submission.local:
        _require_local_modules(submission.recipe.framework)
    plan = planner(submission, is_dry_run=False)
    plans = [plan(submission)] if sweeps is None else sweep.plan_each(submission, sweeps, plan)
    generated.write_generated(plans[0].files(), submission.force)
    return Batch(
        specs={each.run.name: each.spec for each in plans},
        policy=submission.policy,
        request=QueueRequest(priority=submission.priority, may_wait=submission.may_wait),
        is_sweep=sweeps is not None,
        secrets=secrets_from_shell(submission.secrets),
        webhook=submission.on_finish,
    )


def submit(batch: Batch) -> list[Follower]:
    """Stores all the runs or none. Supervisors do the rest, whatever becomes of this process."""
    with admission_lock():
        under_way = [each for each in all_runs() if not each.is_over]
        same = {name: _same_run(spec, under_way) for name, spec in batch.specs.items()}
        if batch.is_sweep and any(same.values()):
            ended = _ended_beside([run.name for run in same.values() if run])
            same = {n: run or _same_ended(batch.specs[n], ended) for n, run in same.items()}
        if new := {name: spec for name, spec in batch.specs.items() if not same[name]}:
            _check_names(new, batch.policy)
            started = iter(_start(replace(batch, specs=new)))
    return [Follower(run) if run else next(started) for run in same.values()]


def _require_local_modules(framework_name: str) -> None:
    trainer = framework(framework_name)
    needed = trainer.local_modules or ()
    if missing := [module for module in needed if importlib.util.find_spec(module) is None]:
        fix = "in clusterctl's checkout, with Python 3.10 to 3.12: pip install '.[local]'"
        more = [how for module, how in trainer.local_installs.items() if module in missing]
        raise BadInput(
            f"--local needs {' and '.join(missing)}, which this Python does not have",
            "; then, ".join([fix, *more]),
        )


def _same_run(spec: RunSpec, under_way: Sequence[RunRecord]) -> RunStore | None:
    """Repeating a submit, after Ctrl-C or a dropped terminal, picks the run up again."""
    for record in (each for each in under_way if _is_same_job(each.spec, spec)):
        if not supervisor_process.current(RunStore(record.name)).is_over:
            log.info("%s is this same job and is still under way; following it", record.name)
            return RunStore(record.name)
    return None


def _is_same_job(one: RunSpec, other: RunSpec) -> bool:
    return (one.request, one.fleet, one.owner) == (other.request, other.fleet, other.owner)


def _ended_beside(names: Sequence[str]) -> list[RunRecord]:
    """The runs of the same sweep that have had their turn."""
    stems = {name.rpartition("-")[0] for name in names}
    ended = (each for each in all_runs() if each.is_over and each.has_started)
    return [each for each in ended if each.name.rpartition("-")[0] in stems]


def _same_ended(spec: RunSpec, ended: Sequence[RunRecord]) -> RunStore | None:
    return next((RunStore(r.name) for r in ended if _is_same_job(r.spec, spec)), None)


def _check_names(specs: Mapping[str, RunSpec], policy: Policy) -> None:
    for name, spec in specs.items():
        RunStore(name).check_unused()
        if spec.is_local:
            checkpoints.require_unused(checkpoints.THIS_MACHINE, spec.checkpoint_dir)
    if spec.is_local:
        folder = next(each for each in Path(spec.checkpoint_dir).parents if each.exists())
        free = {"this machine": shutil.disk_usage(folder).free}
        disk_space.warn_of_risks(spec.launch, policy.keep_checkpoints, free)


def _start(batch: Batch) -> list[Follower]:
    for run in filter(RunStore.exists, map(RunStore, batch.specs)):
        supervisor_process.dismiss(run)
    records = [
        RunRecord(name=name, spec=spec, policy=batch.policy, queue=batch.request.model_copy())
        for name, spec in batch.specs.items()
    ]
    upgrade.take_up_old_runs(records[0].spec.fleet)
    # Of the runs on this machine, only those of a sweep take turns.
    takes_turns = batch.is_sweep or not records[0].spec.is_local
    with queue_lock():
        if takes_turns:
            queue.admit(records)
        run_secrets.store(records, batch.secrets)
        copies: dict[str, Source] = {}
        followers = [_store(each, batch.webhook, copies) for each in records]
    _protect_inputs(records)
    if takes_turns:
        queue.advance(records[0].spec.fleet)
    return followers


def _protect_inputs(records: Sequence[RunRecord]) -> None:
    """Of the runs that wait, perhaps for days."""
    waiting = [each for each in records if each.is_queued]
    if not waiting:
        return
    spec, folder = waiting[0].spec, RunStore(waiting[0].name).folder
    for source in spec.sources.values():
        if source.local_path and not source.is_copy and folder not in source.local_path.parents:
            log.warning("%s must stay as it is until the run has started", source)
    branch.reserve(waiting)


def _store(record: RunRecord, webhook: str | None, copies: dict[str, Source]) -> Follower:
    run = RunStore(record.name)
    record.spec = _with_snapshots(record.spec, run, copies)
    start = contextlib.nullcontext() if record.is_queued else supervisor_process.first_start(run)
    with start as record.status.supervisor:
        run.create(record)
        if webhook:
            write_whole(run.webhook_file, webhook)
        return Follower(run)


def _with_snapshots(spec: RunSpec, run: RunStore, copies: dict[str, Source]) -> RunSpec:
    """People go on editing their code and data. A sweep's runs share `copies`, by version."""
    kept = dict(spec.sources)
    for purpose, source in spec.sources.items():
        if spec.is_local or purpose == "model" or source.local_path is None or source.is_copy:
            continue
        files = sources.files_in(source.local_path, source.members)
        size = sum(file.stat().st_size for file in files.values())
        if purpose in ("files", "source") or size <= _MAX_COPIED_DATA_BYTES:
            make_private_folder(run.folder)
            twin = copies.get(source.version)
            kept[purpose] = snapshots.snapshot(run, purpose, source, list(files), twin)
            copies[source.version] = kept[purpose]
    return spec.model_copy(update={"sources": kept})
