"""`submit`: check the request, store the run, and start its supervisor."""

import importlib.util
import logging
import shutil
from pathlib import Path

from orchestrator.commands.follow import Follower
from orchestrator.errors import BadInput
from orchestrator.frameworks import framework
from orchestrator.models.run import RunRecord, RunSpec, RunStatus
from orchestrator.planning import placement, sources
from orchestrator.planning.plan import Plan, Submission, make_plan
from orchestrator.provision import clusters
from orchestrator.runs import checkpoints, disk_space, supervisor_process
from orchestrator.store import fleets, generated, snapshots
from orchestrator.store.home import make_private_folder, write_whole
from orchestrator.store.runs import RunStore, admission_lock, all_runs

log = logging.getLogger(__name__)


def submit(submission: Submission) -> Follower:
    """Connects to nothing. The supervisor does the rest, whatever becomes of this process."""
    if submission.local:
        _require_local_modules(submission.recipe.framework)
        plan = make_plan(submission, None)
    else:
        plan = make_plan(submission, placement.place(submission.where)[1])
    files = plan.files()
    generated.refuse_edited(files, submission.force)
    with admission_lock():
        if running := _same_run_under_way(plan):
            return Follower(running)
        plan.run.check_unused()
        if plan.cluster:
            clusters.require_no_run(fleets.require_fleet(plan.cluster.fleet_name))
        else:
            _check_local_folder(plan)
        generated.write_generated(files, submission.force)
        return _start(plan)


def _require_local_modules(framework_name: str) -> None:
    needed = framework(framework_name).local_modules or ()
    if missing := [module for module in needed if importlib.util.find_spec(module) is None]:
        raise BadInput(
            f"--local needs {' and '.join(missing)}, which this Python does not have",
            "in clusterctl's checkout, with Python 3.10 to 3.12: pip install '.[local]'",
        )


def _same_run_under_way(plan: Plan) -> RunStore | None:
    """Repeating a submit, after Ctrl-C or a dropped terminal, picks the run up again."""
    wanted = plan.spec
    for record in all_runs():
        if record.is_over or (record.spec.request, record.spec.fleet) != (
            wanted.request,
            wanted.fleet,
        ):
            continue
        if not supervisor_process.current(RunStore(record.name)).is_over:
            log.info("%s is this same job and is still running; following it", record.name)
            return RunStore(record.name)
    return None


def _check_local_folder(plan: Plan) -> None:
    folder, keep = Path(plan.request.checkpoint_dir), plan.submission.policy.keep_checkpoints
    checkpoints.require_unused(checkpoints.THIS_MACHINE, str(folder))
    free = shutil.disk_usage(next(each for each in folder.parents if each.exists())).free
    disk_space.warn_of_risks(plan.launch, keep, {"this machine": free})


def _start(plan: Plan) -> Follower:
    run, submission = plan.run, plan.submission
    if run.exists():
        supervisor_process.dismiss(run)
    spec = _with_snapshots(plan.spec, run)
    with supervisor_process.first_start(run) as supervisor:
        status = RunStatus(supervisor=supervisor)
        run.create(RunRecord(name=run.name, spec=spec, policy=submission.policy, status=status))
        if submission.on_finish:
            write_whole(run.webhook_file, submission.on_finish)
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
