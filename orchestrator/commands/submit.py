"""`submit`: plan, inspect, gate, start Ray, and hand the run to a supervisor."""

import contextlib
import importlib.util
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.commands.follow import Follower
from orchestrator.errors import BadInput, ClusterctlError, Failed, Unreachable
from orchestrator.frameworks import framework
from orchestrator.models.cluster import ClusterSpec, Fleet, digest
from orchestrator.models.run import RunRecord
from orchestrator.planning import placement
from orchestrator.planning.plan import Plan, Submission, make_plan
from orchestrator.provision import (
    allocations,
    clusters,
    dstack_runs,
    dstack_server,
    images,
    inspection,
    preflight,
    uploads,
)
from orchestrator.runs import checkpoints, supervisor_process
from orchestrator.store import fleets, generated
from orchestrator.store.home import home, locked, write_whole
from orchestrator.store.runs import RunStore, all_runs

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack, TaskState

log = logging.getLogger(__name__)


def _request_digest(plan: Plan) -> str:
    submission = plan.submission
    given = [
        submission.name,
        submission.where.checkpoint_dir,
        dict(submission.where.env),
        list(submission.where.exclude),
    ]
    sources_named = [[str(each), each.version if each.local_path else ""] for each in plan.sources]
    shape = [plan.request.nodes, plan.image, submission.local]
    return digest(
        [submission.recipe.model_dump(), list(submission.overrides), given, sources_named, shape]
    )


def _same_run_under_way(plan: Plan, fleet_name: str | None) -> RunStore | None:
    """Repeating a submit, after Ctrl-C or a dropped terminal, picks the run up again."""
    for record in all_runs():
        same = record.request == _request_digest(plan) and record.fleet == fleet_name
        if (
            same
            and not record.is_over
            and not supervisor_process.current(RunStore(record.name)).is_over
        ):
            log.info("%s is this same job and is still running; following it", record.name)
            return RunStore(record.name)
    plan.run.check_unused()
    return None


def _hand_over(plan: Plan, files: Mapping[str, str], **where: Any) -> RunStore:
    """From here on the run's supervisor is in charge, whatever becomes of this command."""
    submission, run = plan.submission, plan.run
    record = RunRecord(
        name=run.name,
        recipe=submission.recipe.name,
        framework=submission.recipe.framework,
        request=_request_digest(plan),
        job=plan.job,
        policy=submission.policy,
        checkpoint_dir=plan.request.checkpoint_dir,
        **where,
    )
    run.create(record)
    if submission.on_finish:
        write_whole(run.webhook_file, submission.on_finish)
    generated.write_generated(files, force=True, folder=run.folder)
    return run


def submit(submission: Submission) -> Follower:
    if not submission.local:
        return _submit_to_fleet(submission)
    # Two equal submits at once must not both find that neither is running.
    with locked(home() / "local-submit"):
        follower = Follower(_submit_locally(submission))
    if supervisor_process.is_orphan(follower.run.read()):
        supervisor_process.start(follower.run)
    return follower


def _submit_locally(submission: Submission) -> RunStore:
    needed = framework(submission.recipe.framework).local_modules or ()
    if missing := [module for module in needed if importlib.util.find_spec(module) is None]:
        raise BadInput(
            f"--local needs {' and '.join(missing)}, which this Python does not have",
            "in clusterctl's checkout, with Python 3.10 to 3.12: pip install '.[local]'",
        )
    plan = make_plan(submission, None)
    if running := _same_run_under_way(plan, None):
        return running
    folder = Path(plan.request.checkpoint_dir)
    checkpoints.require_unused(checkpoints.THIS_MACHINE, str(folder))
    free = shutil.disk_usage(next(each for each in folder.parents if each.exists())).free
    checkpoints.warn_of_risks(
        plan.launch, submission.policy.keep_checkpoints, {"this machine": free}, 1
    )
    return _hand_over(plan, {})


def _submit_to_fleet(submission: Submission) -> Follower:
    fleet, cluster = placement.place(submission.where)
    plan = make_plan(submission, cluster)
    generated.refuse_edited(plan.files(cluster), submission.force)
    # Asked before the lock too, which a supervisor holds while it recovers a run.
    if running := _same_run_under_way(plan, fleet.name):
        return Follower(running)
    clusters.require_no_run(fleet)
    with supervisor_process.standing_by(plan.run), fleets.fleet_lock(fleet.name):
        if running := _same_run_under_way(plan, fleet.name):
            return Follower(running)
        dstack = dstack_server.connect(fleet.server)
        clusters.require_idle(dstack, fleet)
        cluster, shared = _ready_hosts(dstack, fleet, cluster, plan)
        image = images.provide(dstack, cluster.hosts, plan.training_task(cluster))
        state = _start_cluster(dstack, fleet, cluster, plan, image)
        clusters.cancel_releases(fleet)
        run = _hand_over(
            plan,
            plan.training_task(cluster).files,
            fleet=fleet.name,
            hosts=[host.name for host in cluster.hosts],
            checkpoints_shared=shared,
            image=plan.image,
            image_digests=image.digests,
            cluster_id=state.id,
            metrics_url=dstack.metrics_url(state),
        )
        return Follower(run)


def _start_cluster(
    dstack: "Dstack", fleet: Fleet, cluster: ClusterSpec, plan: Plan, image: images.ReadyImage
) -> "TaskState":
    """There is no supervisor yet, so a cluster that is left behind here would stay."""
    task, force = plan.training_task(cluster), plan.submission.force
    try:
        ready = clusters.ready(dstack, fleet, cluster, task, image, plan.secrets, force)
        with ready as (state, _):
            return state
    except KeyboardInterrupt:
        log.warning("%s goes on starting: repeat the submit, or clusterctl ray down", task.name)
        raise
    except (Failed, Unreachable):
        with contextlib.suppress(ClusterctlError):
            if dstack_runs.active(dstack, task.name):
                dstack.stop_task(task.name, abort=True)
        raise


def _ready_hosts(
    dstack: "Dstack", fleet: Fleet, cluster: ClusterSpec, plan: Plan
) -> tuple[ClusterSpec, bool]:
    """Hosts that passed the gate and have the job's files, and whether they share checkpoints."""
    submission, folder, shared = plan.submission, plan.request.checkpoint_dir, False

    def require(allocation: allocations.Allocation) -> None:
        nonlocal shared
        uploads.require_on_hosts(allocation.connections, plan.sources)
        checkpoints.require_unused(checkpoints.disks_of(allocation.connections), folder)
        if cluster.nodes > 1:
            shared = inspection.is_shared(allocation.connections, cluster.checkpoint_dir)
        else:  # one host shows nothing, so what `fleet up` found has to do
            shared = fleet.checkpoints_shared and cluster.checkpoint_dir == fleet.checkpoint_dir
        log.info("%s", inspection.describe_checkpoints(folder, shared, len(fleet.hosts)))
        free, keep = (
            checkpoints.free_space(allocation.cluster.hosts),
            submission.policy.keep_checkpoints,
        )
        checkpoints.warn_of_risks(plan.launch, keep, free, 1 if shared else cluster.nodes)

    with preflight.checked_hosts(
        dstack, fleet, cluster, submission.where, submission.gate, require, submission.force
    ) as allocation:
        for source in plan.sources:
            uploads.upload(allocation.connections, source)
        return allocation.cluster, shared
