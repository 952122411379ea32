"""Ending runs and their clusters from outside, for `ray down`, `fleet down` and `stop --force`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestrator.errors import BadInput
from orchestrator.models.cluster import Fleet
from orchestrator.models.run import RunRecord
from orchestrator.models.slot import Slot
from orchestrator.provision import dstack_runs, run_secrets, takeover
from orchestrator.runs import queue, supervisor_process
from orchestrator.store.runs import RunStore, all_runs

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack


def runs_under_way(fleet: Fleet) -> list[RunRecord]:
    """The oldest first, but those that wait last."""
    stored = [each for each in all_runs() if each.spec.fleet == fleet.name and not each.is_over]
    current = [supervisor_process.current(RunStore(each.name)) for each in stored]
    return sorted((each for each in current if not each.is_over), key=lambda each: each.is_queued)


def refusal(fleet: Fleet, records: Sequence[RunRecord]) -> BadInput:
    first, more = records[0], f", and {len(records) - 1} more" if records[1:] else ""
    return BadInput(
        f"the run {first.name} is under way on {fleet.name}{more}",
        f"wait for it, or clusterctl stop {first.name}; --force makes `ray down` end all your "
        "runs, and `fleet down` everybody's",
    )


def end_runs(records: Sequence[RunRecord], reason: str = "its cluster was taken down") -> None:
    """Comes before a slot's lock, which a supervisor holds while it recovers a run."""
    # Those that wait go first, or they would get the hosts of the others.
    for record in sorted(records, key=lambda each: not each.is_queued):
        if not queue.cancel(RunStore(record.name), reason):
            RunStore(record.name).finish("stopped", reason)
    run_secrets.forget([each for each in records if each.is_queued and not each.has_started])


def clear_slot(dstack: "Dstack", fleet: Fleet, slot: Slot, *, force: bool) -> None:
    """The caller holds its lock."""
    is_sound = True
    if not force and (state := dstack_runs.active_training(dstack, slot)):
        is_sound = takeover.require_no_job(dstack, fleet, state)
    dstack_runs.stop(dstack, slot.training_tasks, abort=not is_sound)
    takeover.relieve(fleet, slot=slot)


def slots_in_use(dstack: "Dstack", fleet: Fleet) -> list[Slot]:
    """Those with a task, or with a run that may be about to start one."""
    slots = {Slot.of_task(fleet.name, task.name) for task in dstack.active_tasks(fleet.name)}
    slots |= {r.slot for r in all_runs() if r.spec.fleet == fleet.name and r.needs_supervisor}
    return sorted(filter(None, slots), key=lambda slot: slot.number)
