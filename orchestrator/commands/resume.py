"""`resume`: checks that a run that has ended can go on, and hands it back to a supervisor."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from orchestrator.commands import follow
from orchestrator.errors import BadInput
from orchestrator.models.run import Event, RunRecord
from orchestrator.planning import placement, training_task
from orchestrator.provision import allocations, clusters, dstack_server
from orchestrator.render.tasks import secret_name
from orchestrator.runs import checkpoints, supervisor_process
from orchestrator.store import fleets
from orchestrator.store.home import write_whole
from orchestrator.store.runs import RunStore

log = logging.getLogger(__name__)


def resume(
    run: RunStore,
    nodes: int | None,
    exclude: Sequence[str],
    policy: Mapping[str, Any],
    on_finish: str | None,
) -> None:
    record = supervisor_process.current(run)
    if not record.is_over:
        log.info("%s is still under way", run.name)
        return
    if record.state == "succeeded":
        raise BadInput(f"{run.name} has trained to its end", "submit a new run")
    if nodes not in (None, record.job.nodes):
        each = record.job.gpus_per_node
        reason = checkpoints.changed_world_size(record.job.nodes * each, (nodes or 0) * each)
        raise BadInput(reason, "leave out --nodes")
    record.job.exclude = [*record.job.exclude, *exclude]
    with _disks(run, record) as disks:
        try:
            chosen = checkpoints.choose(disks, record)
        except checkpoints.NoCheckpoint as error:
            raise BadInput(
                f"{run.name} cannot be resumed: {error}", "restore them, or submit a new run"
            ) from error
        if chosen is None and not record.job.launch.resumes_itself:
            raise BadInput(f"{run.name} has no checkpoint to continue from", "submit it again")
        if on_finish:
            write_whole(run.webhook_file, on_finish)
        with run.editing() as stored:
            if stored.is_over:  # another resume may have been first
                stored.job.exclude = record.job.exclude
                stored.policy = stored.policy.model_copy(update=policy)
                _reopen(stored, chosen.step if chosen else None)
    supervisor_process.start(run)


def _reopen(record: RunRecord, step: int | None) -> None:
    record.state, record.reason, record.ended = "recovering", None, None
    record.failures, record.checkpoint_step = 0, step
    record.stop_requested = record.notified = record.released = False
    record.events.append(Event(kind="resume", message="resumed on request"))


@contextlib.contextmanager
def _disks(run: RunStore, record: RunRecord) -> Iterator[checkpoints.Disks]:
    """Those of the hosts that the run would get. Meanwhile no other run can take the fleet."""
    if record.fleet is None:
        follow.Follower(run, lambda _: None).until(
            lambda now: follow.has_ended(now) or not now.is_over
        )
        yield checkpoints.THIS_MACHINE
        return
    where = placement.of_run(record)
    fleet, cluster = placement.place(where)
    if cluster.gpus_per_node != record.job.gpus_per_node:
        saved = record.job.nodes * record.job.gpus_per_node
        raise BadInput(
            checkpoints.changed_world_size(saved, cluster.total_gpus), "submit a new run"
        )
    clusters.require_no_run(fleet, but=run.name)
    with fleets.fleet_lock(fleet.name):
        dstack = dstack_server.connect(fleet.server)
        clusters.require_idle(dstack, fleet, but=run.name)
        # `fleet down` deletes the secrets.
        lost = [n for n in record.job.secrets if dstack.secret(secret_name(fleet.name, n)) is None]
        for name, value in training_task.secrets_from_shell(lost).items():
            dstack.set_secret(secret_name(fleet.name, name), value)
        with allocations.allocate(fleet, cluster, where) as allocation:
            yield checkpoints.disks_of(allocation.connections)
