"""Stopping the task of a run that has ended, unless something else has a use for it."""

from typing import TYPE_CHECKING

from orchestrator.errors import Unreachable
from orchestrator.models.cluster import Fleet
from orchestrator.models.run import RunRecord
from orchestrator.models.run_status import now
from orchestrator.provision import dstack_runs, dstack_server, takeover
from orchestrator.runs.occupancy import Occupancy
from orchestrator.store import fleets
from orchestrator.store.runs import RunStore
from orchestrator.supervisor.events import record_event

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack, TaskState

_MAX_UNANSWERED = 6
_REQUEST_SECONDS = 20


class Releaser:
    def __init__(self, run: RunStore) -> None:
        self._run, self._unanswered = run, 0

    def release(self) -> bool:
        """False to be asked again later."""
        slot = self._run.read().slot
        with fleets.slot_lock(slot):
            # `fleet down` may have come first, and then the embedded server must stay down.
            fleet, record = fleets.load_fleet(slot.fleet_name), self._run.read()
            if fleet is None or record.status.released:
                return True
            if not record.is_over:
                return False
            dstack = dstack_server.connect(fleet.server)
            state = dstack_runs.active_training(dstack, slot)
            if record.cluster.id and (state is None or state.id != record.cluster.id):
                takeover.stop_if_idle(dstack, fleet, record.cluster.id, but=slot)
                return True
            if state is None:
                return not _may_still_appear(record)
            # The next run relieves this one once it has the cluster, and may fail before that.
            view = Occupancy(fleet.name)
            if any(
                each.cluster.id == state.id and each.held_hosts for each in _others(view, record)
            ):
                return True
            if view.is_slot_taken(record) or self._has_other_jobs(dstack, fleet, state, record):
                return False
            is_unsound = self._unanswered > 0 or not record.has_started
            dstack_runs.stop(dstack, [state.name], abort=is_unsound)
            # A run of the first release has no other copy of them.
            if record.cluster.reserved is not None:
                dstack_runs.forget_secrets(dstack, slot)
        record_event(self._run, "released", "the GPUs are released")
        return True

    def _has_other_jobs(
        self, dstack: "Dstack", fleet: Fleet, state: "TaskState", record: RunRecord
    ) -> bool:
        try:
            running = takeover.running_jobs(dstack, fleet, state)
        except Unreachable:
            # A cluster that never answers again must not keep the GPUs for good.
            self._unanswered += 1
            if record.cluster.id and self._unanswered < _MAX_UNANSWERED:
                raise
            return False
        self._unanswered = 0
        return bool(set(running) - {attempt.job_id for attempt in record.status.history})


def _others(view: Occupancy, record: RunRecord) -> list[RunRecord]:
    return [each for each in view.records.values() if each.name != record.name]


def _may_still_appear(record: RunRecord) -> bool:
    """A stop breaks into the request that starts a task, and dstack carries it out all the same."""
    since_end = (now() - (record.status.ended or now())).total_seconds()
    return record.status.stop_requested and since_end < _REQUEST_SECONDS
