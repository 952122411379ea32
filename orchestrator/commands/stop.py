"""`stop`."""

import logging
from collections.abc import Sequence

from orchestrator.commands import take_down
from orchestrator.commands.follow import Follower, has_ended
from orchestrator.commands.owners import require_own
from orchestrator.errors import Failed, Unreachable
from orchestrator.models.run import RunRecord, user_name
from orchestrator.provision import dstack_runs, dstack_server, endpoints, run_secrets, takeover
from orchestrator.runs import queue, supervisor_process
from orchestrator.runs.occupancy import Occupancy
from orchestrator.store import fleets
from orchestrator.store.runs import RunStore
from orchestrator.util.files import is_disk_full
from orchestrator.util.polling import Wait

log = logging.getLogger(__name__)
_STOP_SECONDS = 120


def stop(runs: Sequence[RunStore], *, force: bool) -> list[RunRecord]:
    require_own([record for run in runs if not (record := run.read()).is_over], force=force)
    try:
        _request(runs)
    except OSError as error:
        if not is_disk_full(error):
            raise
        return [_stop_without_writing(run.read(), error) for run in runs]
    return [_wait(run, force) for run in runs]


def _reason(record: RunRecord) -> str:
    is_own = record.spec.owner == user_name()
    return "it was stopped on request" if is_own else f"it was stopped by {user_name()}"


def _request(runs: Sequence[RunStore]) -> None:
    # Those that wait go first, or they would get the hosts of the others.
    cancelled = [run.read() for run in runs if queue.cancel(run, _reason(run.read()))]
    for run in runs:
        with run.editing() as record:
            record.status.request_stop(_reason(record))
        supervisor_process.adopt(run)
    for fleet_name in {each.spec.fleet for each in cancelled}:
        queue.advance(fleet_name)
    run_secrets.forget([each for each in cancelled if not each.has_started])


def _wait(run: RunStore, force: bool) -> RunRecord:
    if (record := run.read()).is_over and not record.status.stop_requested:
        return record
    if not record.is_over:
        log.info("stopping %s", run.name)
    record = Follower(run, shows_log=False).until(has_ended, _STOP_SECONDS)
    if record.is_over:
        return record
    if force and record.spec.fleet:
        return _take_cluster_down(run)
    raise Unreachable(
        f"{run.name} is not stopped yet, since its cluster does not answer; the supervisor "
        "keeps trying",
        f"clusterctl stop --force {run.name} takes its containers down",
    )


def _take_cluster_down(run: RunStore) -> RunRecord:
    record = run.read()
    fleet = fleets.require_fleet(record.spec.fleet)
    dstack = dstack_server.connect(fleet.server)
    take_down.end_runs([record], f"{_reason(record)}, and its cluster was taken down")
    with fleets.slot_lock(record.slot):
        # A next run in the slot stops what is left of this one by itself.
        if not Occupancy(fleet.name).is_slot_taken(record):
            dstack_runs.stop(dstack, record.slot.training_tasks, abort=True)
            takeover.relieve(fleet, slot=record.slot)
    return run.read()


def _stop_without_writing(record: RunRecord, error: OSError) -> RunRecord:
    """The supervisor finds the job stopped, and records that once there is space."""
    if record.is_over:
        return record
    if record.status.state != "running":
        raise Failed(f"cannot record the stop: {error}", "free some space on this machine")
    job_id = record.status.history[-1].job_id
    with endpoints.jobs_of_run(record) as jobs:
        for _ in Wait(_STOP_SECONDS):
            if job_id not in jobs.active_jobs():
                break
            jobs.stop(job_id)
        else:
            raise Unreachable(f"{job_id} has not stopped", "free some space, and stop it again")
    log.warning("this machine's disk is full: free some space, so that the GPUs are released")
    record.status.finish("stopped", "it was stopped on request")
    return record
