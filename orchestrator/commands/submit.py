"""`submit`: check the request, store the run, and start its supervisor."""

import contextlib
import importlib.util
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from orchestrator.commands.follow import Follower
from orchestrator.errors import BadInput
from orchestrator.frameworks import framework
from orchestrator.models.framework import Source
from orchestrator.models.run import QueueRequest, RunRecord, RunSpec
from orchestrator.planning import sources, sweep
from orchestrator.planning.plan import Plan, Submission, planner
from orchestrator.provision import branch, run_secrets, upgrade
from orchestrator.runs import checkpoints, disk_space, queue, supervisor_process
from orchestrator.store import generated, snapshots
from orchestrator.store.home import make_private_folder, write_whole
from orchestrator.store.runs import RunStore, admission_lock, all_runs, queue_lock

log = logging.getLogger(__name__)
_MAX_COPIED_DATA_BYTES = 64 * 2**20


def submit(submission: Submission, sweeps: Sequence[str] | None = None) -> list[Follower]:
    """Stores all the runs or none. Supervisors do the rest, whatever becomes of this process."""
    if submission.local:
        _require_local_modules(submission.recipe.framework)
    plan = planner(submission, is_dry_run=False)
    plans = [plan(submission)] if sweeps is None else sweep.plan_each(submission, sweeps, plan)
    files = plans[0].files()
    generated.refuse_edited(files, submission.force)
    with admission_lock():
        under_way = [each for each in all_runs() if not each.is_over]
        running = [_same_run(each, under_way) for each in plans]
        if sweeps is not None and any(running):
            ended = _ended_beside([run.name for run in running if run])
            running = [r or _same_ended(p, ended) for p, r in zip(plans, running, strict=True)]
        if new := [each for each, same in zip(plans, running, strict=True) if not same]:
            _check_names(new)
            generated.write_generated(files, submission.force)
            started = iter(_start(new))
    return [Follower(same) if same else next(started) for same in running]


def _require_local_modules(framework_name: str) -> None:
    needed = framework(framework_name).local_modules or ()
    if missing := [module for module in needed if importlib.util.find_spec(module) is None]:
        raise BadInput(
            f"--local needs {' and '.join(missing)}, which this Python does not have",
            "in clusterctl's checkout, with Python 3.10 to 3.12: pip install '.[local]'",
        )


def _same_run(plan: Plan, under_way: Sequence[RunRecord]) -> RunStore | None:
    """Repeating a submit, after Ctrl-C or a dropped terminal, picks the run up again."""
    for record in (each for each in under_way if _is_same_job(each.spec, plan.spec)):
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


def _same_ended(plan: Plan, ended: Sequence[RunRecord]) -> RunStore | None:
    return next((RunStore(r.name) for r in ended if _is_same_job(r.spec, plan.spec)), None)


def _check_names(plans: Sequence[Plan]) -> None:
    for plan in plans:
        plan.run.check_unused()
        if not plan.cluster:
            checkpoints.require_unused(checkpoints.THIS_MACHINE, plan.request.checkpoint_dir)
    if not (first := plans[0]).cluster:
        folder, keep = Path(first.request.checkpoint_dir), first.submission.policy.keep_checkpoints
        free = shutil.disk_usage(next(each for each in folder.parents if each.exists())).free
        disk_space.warn_of_risks(first.launch, keep, {"this machine": free})


def _start(plans: Sequence[Plan]) -> list[Follower]:
    submission = plans[0].submission
    for plan in plans:
        if plan.run.exists():
            supervisor_process.dismiss(plan.run)
    upgrade.take_up_old_runs(plans[0].spec.fleet)
    request = QueueRequest(priority=submission.priority, may_wait=submission.may_wait)
    records = [
        RunRecord(
            name=each.run.name, spec=each.spec, policy=submission.policy, queue=request.model_copy()
        )
        for each in plans
    ]
    # Of the runs on this machine, only those of a sweep take turns.
    takes_turns = not submission.local or submission.name_in_sweep
    with queue_lock():
        if takes_turns:
            queue.admit(records)
        run_secrets.store(records)
        copies: dict[str, Source] = {}
        followers = [_store(each, submission.on_finish, copies) for each in records]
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
        if source.local_path and folder not in source.local_path.parents:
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
        if spec.is_local or purpose == "model" or source.local_path is None:
            continue
        files = sources.files_in(source.local_path, source.members)
        size = sum(file.stat().st_size for file in files.values())
        if purpose in ("files", "source") or size <= _MAX_COPIED_DATA_BYTES:
            make_private_folder(run.folder)
            twin = copies.get(source.version)
            kept[purpose] = snapshots.snapshot(run, purpose, source, list(files), twin)
            copies[source.version] = kept[purpose]
    return spec.model_copy(update={"sources": kept})
