"""`resume`: checks that a run that has ended can go on, and hands it back to a supervisor."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from orchestrator.commands import follow
from orchestrator.errors import BadInput
from orchestrator.models.run import RunRecord, RunSpec
from orchestrator.planning import placement
from orchestrator.provision import allocations, clusters, dstack_server, run_secrets
from orchestrator.runs import checkpoints, supervisor_process
from orchestrator.store import fleets
from orchestrator.store.home import write_whole
from orchestrator.store.runs import RunStore, admission_lock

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
    if record.status.state == "succeeded":
        raise BadInput(f"{run.name} has trained to its end", "submit a new run")
    if nodes not in (None, record.spec.nodes):
        each = record.spec.gpus_per_node
        reason = checkpoints.changed_world_size(record.spec.nodes * each, (nodes or 0) * each)
        raise BadInput(reason, "leave out --nodes")
    if not record.has_started:
        raise BadInput(f"{run.name} never started, so it has no checkpoint", "submit it again")
    record.spec = record.spec.model_copy(update={"exclude": [*record.spec.exclude, *exclude]})
    with _disks(run, record) as disks:
        try:
            chosen = checkpoints.choose(disks, record)
        except checkpoints.NoCheckpoint as error:
            raise BadInput(
                f"{run.name} cannot be resumed: {error}", "restore them, or submit a new run"
            ) from error
        if chosen is None and not record.spec.launch.resumes_itself:
            raise BadInput(f"{run.name} has no checkpoint to continue from", "submit it again")
        if on_finish:
            write_whole(run.webhook_file, on_finish)
        _reopen(run, record.spec, policy, chosen.step if chosen else None)
    supervisor_process.start(run)


def _reopen(run: RunStore, spec: RunSpec, policy: Mapping[str, Any], step: int | None) -> None:
    with admission_lock():
        if spec.fleet:
            clusters.require_no_run(fleets.require_fleet(spec.fleet), but=run.name)
        with run.editing() as record:
            if record.is_over:  # another resume may have been first
                record.spec, record.policy = spec, record.policy.model_copy(update=policy)
                record.status.reopen(step)


@contextlib.contextmanager
def _disks(run: RunStore, record: RunRecord) -> Iterator[checkpoints.Disks]:
    """Those of the hosts that the run would get. Meanwhile no other run can take the fleet."""
    if record.spec.is_local:
        follow.Follower(run, lambda _: None).until(
            lambda now: follow.has_ended(now) or not now.is_over
        )
        yield checkpoints.THIS_MACHINE
        return
    where = placement.of_run(record)
    fleet, cluster = placement.place(where)
    if cluster.gpus_per_node != record.spec.gpus_per_node:
        saved = record.spec.nodes * record.spec.gpus_per_node
        raise BadInput(
            checkpoints.changed_world_size(saved, cluster.total_gpus), "submit a new run"
        )
    clusters.require_no_run(fleet, but=run.name)
    with fleets.fleet_lock(fleet.name):
        dstack = dstack_server.connect(fleet.server)
        clusters.require_idle(dstack, fleet, but=run.name)
        run_secrets.renew(dstack, record)
        with allocations.allocate(fleet, cluster, where) as allocation:
            yield checkpoints.disks_of(allocation.connections)
