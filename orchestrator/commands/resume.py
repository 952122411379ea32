"""`resume`: checks that a run that has ended can go on, and hands it back to a supervisor."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from orchestrator.commands import follow
from orchestrator.commands.owners import require_own
from orchestrator.errors import BadInput
from orchestrator.frameworks import framework
from orchestrator.models.framework import Launch
from orchestrator.models.run import QueueRequest, RunRecord
from orchestrator.models.run_status import Rollback
from orchestrator.planning import placement
from orchestrator.planning.placement import Placement
from orchestrator.provision import allocations, inspection, run_secrets, upgrade
from orchestrator.runs import checkpoints, queue, resume_point, supervisor_process
from orchestrator.store.fleets import require_fleet
from orchestrator.store.home import write_whole
from orchestrator.store.runs import RunStore, admission_lock, queue_lock

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Changes:
    nodes: int | None = None
    exclude: Sequence[str] = ()
    from_step: int | None = None
    steps: int | None = None
    # What the user gave of the run's `Policy`, and of its `QueueRequest`.
    policy: Mapping[str, Any] = field(default_factory=dict)
    request: Mapping[str, Any] = field(default_factory=dict)
    on_finish: str | None = field(default=None, repr=False)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    force: bool = False


def resume(run: RunStore, changes: Changes) -> None:
    from_step, steps, request = changes.from_step, changes.steps, changes.request
    record = supervisor_process.current(run)
    if record.is_over or request:
        require_own([record], force=changes.force)
    if not record.is_over and (from_step, steps) != (None, None):
        raise BadInput(f"{run.name} is still under way", f"clusterctl stop {run.name}, first")
    if not record.is_over:
        log.info("%s is still under way", run.name)
        if "priority" in request:
            queue.set_priority(run, request["priority"])
        return
    _require_resumable(record, changes.nodes, steps)
    if changes.exclude and record.spec.fleet:
        placement.candidates(require_fleet(record.spec.fleet), Placement(exclude=changes.exclude))
    launch = record.spec.launch if steps is None else _with_steps(record, steps)
    exclude = [*record.spec.exclude, *changes.exclude]
    record.spec = record.spec.model_copy(update={"exclude": exclude, "launch": launch})
    if from_step is not None:
        record.status.rollback = Rollback(
            at_most=from_step, reason="--from-step goes back past it", by_user=True
        )
        record.status.checkpoint_step = None
    elif record.status.rollback and record.status.rollback.by_user:
        record.status.rollback = None
    with _disks(run, record) as disks:
        step = _choose(disks, record, from_step)
        if steps is not None and steps <= (step or 0):
            raise BadInput(
                f"{run.name} continues from step {step}, and --steps {steps} is no further",
                "--steps counts from the start of the run",
            )
        own = [host for host in disks if host in record.hosts_used and not record.spec.is_local]
    required = [] if record.cluster.checkpoints_shared else own
    record.queue = QueueRequest.model_validate(
        {"priority": record.queue.priority, "required": required, **request}
    )
    _reopen(run, record, changes, step)
    if run.read().is_queued:
        queue.advance(record.spec.fleet)
    else:
        supervisor_process.start(run)


def _require_resumable(record: RunRecord, nodes: int | None, steps: int | None) -> None:
    if record.status.state == "succeeded" and steps is None:
        raise BadInput(f"{record.name} has trained to its end", "--steps N trains it further")
    if nodes not in (None, record.spec.nodes):
        each = record.spec.gpus_per_node
        reason = resume_point.changed_world_size(record.spec.nodes * each, (nodes or 0) * each)
        raise BadInput(reason, "leave out --nodes")
    if not record.has_started:
        raise BadInput(f"{record.name} never started, so it has no checkpoint", "submit it again")


def _with_steps(record: RunRecord, steps: int) -> Launch:
    launch, change = record.spec.launch, framework(record.spec.framework).with_steps
    if change is None:
        raise BadInput(
            f"clusterctl cannot set the number of steps for {record.spec.framework}",
            f"submit a longer run with --from {record.name}",
        )
    return replace(launch, command=change(launch.command, steps), total_steps=steps)


def _choose(disks: checkpoints.Disks, record: RunRecord, from_step: int | None) -> int | None:
    name = record.name
    listed = f"clusterctl checkpoints {name} lists them"
    try:
        chosen = resume_point.choose(disks, record)
    except (resume_point.NoCheckpoint, resume_point.CheckpointUnknown) as error:
        if from_step is None or isinstance(error, resume_point.CheckpointUnknown):
            hint = error.hint or "restore them, or submit a new run"
            hint = f"{listed}, and --from-step takes any" if record.status.rollback else hint
            raise BadInput(f"{name} cannot be resumed: {error}", hint) from error
        chosen = None
    step = chosen.step if chosen else None
    if from_step not in (None, step):
        raise BadInput(f"{name} has no complete checkpoint of step {from_step}", listed)
    starts_itself = record.spec.launch.resumes_itself or resume_point.given_step(record)
    if chosen is None and not starts_itself:
        raise BadInput(f"{name} has no checkpoint to continue from", "submit it again")
    return step


def _reopen(run: RunStore, wanted: RunRecord, changes: Changes, step: int | None) -> None:
    with admission_lock():
        upgrade.take_up_old_runs(wanted.spec.fleet)
        wanted.cluster = run.read().cluster
        run_secrets.store([wanted], changes.secrets)
        with queue_lock(), run.editing() as record:
            if not record.is_over:  # another resume was first
                return
            if wanted.spec.launch != record.spec.launch:
                record.progress.total_steps = wanted.spec.launch.total_steps
            # One that was stopped while its cluster started has not given its hosts up.
            has_hosts = bool(record.held_hosts) or record.spec.is_local
            record.spec, record.policy = (
                wanted.spec,
                record.policy.model_copy(update=changes.policy),
            )
            record.status.rollback, record.queue = wanted.status.rollback, wanted.queue
            record.status.reopen(step)
            if not has_hosts:
                queue.admit([record])
            if changes.on_finish:
                write_whole(run.webhook_file, changes.on_finish)


@contextlib.contextmanager
def _disks(run: RunStore, record: RunRecord) -> Iterator[checkpoints.Disks]:
    """Those of the hosts that suit the run best, whoever has them now."""
    if record.spec.is_local:
        follow.Follower(run, shows_log=False).until(
            lambda now: follow.has_ended(now) or not now.is_over
        )
        yield checkpoints.THIS_MACHINE
        return
    where = placement.of_run(record)
    fleet, cluster = placement.place(where)
    if cluster.gpus_per_node != record.spec.gpus_per_node:
        saved = record.spec.nodes * record.spec.gpus_per_node
        raise BadInput(
            resume_point.changed_world_size(saved, cluster.total_gpus), "submit a new run"
        )
    logins = inspection.logins_of(placement.candidates(fleet, where))
    if len(logins) > cluster.nodes:
        with inspection.connected_where_possible(logins) as (found, _):
            ranked = resume_point.rank_hosts(checkpoints.disks_of(found), record)
        where = replace(where, prefer=ranked)
    with allocations.allocate(fleet, cluster, where, only_looks=True) as allocation:
        yield checkpoints.disks_of(allocation.connections)
