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
from orchestrator.models.run import QueueRequest, RunRecord, RunSpec
from orchestrator.planning import sources, sweep
from orchestrator.planning.plan import Plan, Submission, planner
from orchestrator.provision import run_secrets
from orchestrator.runs import checkpoints, disk_space, queue, supervisor_process
from orchestrator.store import generated, snapshots
from orchestrator.store.home import make_private_folder, write_whole
from orchestrator.store.runs import RunStore, admission_lock, all_runs, queue_lock

log = logging.getLogger(__name__)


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
    wanted = plan.spec
    for record in under_way:
        found = record.spec
        if (found.request, found.fleet, found.owner) != (
            wanted.request,
            wanted.fleet,
            wanted.owner,
        ):
            continue
        if not supervisor_process.current(RunStore(record.name)).is_over:
            log.info("%s is this same job and is still under way; following it", record.name)
            return RunStore(record.name)
    return None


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
        followers = [_store(each, submission.on_finish) for each in records]
    if takes_turns:
        queue.advance(records[0].spec.fleet)
    return followers


def _store(record: RunRecord, webhook: str | None) -> Follower:
    run = RunStore(record.name)
    record.spec = _with_snapshots(record.spec, run)
    start = contextlib.nullcontext() if record.is_queued else supervisor_process.first_start(run)
    with start as record.status.supervisor:
        run.create(record)
        if webhook:
            write_whole(run.webhook_file, webhook)
        return Follower(run)


def _with_snapshots(spec: RunSpec, run: RunStore) -> RunSpec:
    """People go on editing their code while a run trains."""
    kept = dict(spec.sources)
    for purpose in () if spec.is_local else {"files", "source"} & set(kept):
        source = kept[purpose]
        names = list(sources.files_in(Path(str(source.local_path)), source.members))
        make_private_folder(run.folder)
        kept[purpose] = snapshots.snapshot(run, purpose, source, names)
    return spec.model_copy(update={"sources": kept})
