"""The queue's steps. Whoever frees a host or adds a run takes them; there is no daemon.

A waiting run has no process, but for the first in line, whose supervisor is then ready to start
and looks again for what nobody announces.
"""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import timedelta

from orchestrator.errors import BadInput
from orchestrator.models.run import RunRecord
from orchestrator.models.run_status import now
from orchestrator.planning import scheduling
from orchestrator.runs import supervisor_process
from orchestrator.runs.occupancy import THIS_MACHINE, Occupancy, describe, is_in_force
from orchestrator.store import host_states
from orchestrator.store.host_states import Hold
from orchestrator.store.runs import RunStore, queue_lock, run_names

_ASK_AGAIN = timedelta(seconds=60)


def advance(fleet_name: str | None) -> None:
    """Starts every run that can have its hosts now."""
    with queue_lock():
        view = Occupancy(fleet_name)
        granted = list(_granted(view))
        for record in granted:
            with RunStore(record.name).editing() as stored:
                stored.take_hosts(record.held_hosts, record.cluster.slot)
    names = [record.name for record in granted]
    for name in [*names, *[each for each in view.queued if each not in names][:1]]:
        supervisor_process.adopt(RunStore(name), is_due=True)


def _granted(view: Occupancy) -> Iterator[RunRecord]:
    """The view's records, as they are once they have their hosts."""
    slots: set[int] = set()
    for name, hosts in view.grants().items():
        record = view.records[name]
        slot = view.slot_for(hosts, slots) if record.is_queued else record.cluster.slot
        slots.add(slot)
        record.take_hosts([*record.held_hosts, *hosts], slot)
        yield record


def admit(records: Sequence[RunRecord]) -> None:
    """Gives each its hosts or its place in line. The caller holds the lock, and stores them."""
    fleet_name = records[0].spec.fleet
    for record in records:
        record.enter_queue()
    view = Occupancy(fleet_name, records)
    for record in records:
        # Its user is there to hear that the hosts are still bad.
        fits = scheduling.can_ever_fit(view.demand_of(record), view.in_service)
        record.queue.tries_failed = not fits
    places, starting = view.places(), {each.name for each in _granted(view)}
    for record in records:
        if record.name in starting:
            record.status.waits.pop()
        elif not record.queue.may_wait:
            raise _refusal(view, record, places[record.name].waiting_for)


def _refusal(view: Occupancy, record: RunRecord, waiting_for: str) -> BadInput:
    runs = [describe(each) for each in view.holds if each.kind == "run"]
    where = view.fleet_name or THIS_MACHINE
    start = f"{runs[0]} is under way on {where}, and " if runs else ""
    return BadInput(
        f"{start}{record.name} would wait for {waiting_for}",
        "leave out --no-queue to wait in line, or ask for fewer --nodes",
    )


def claim(run: RunStore, hosts: Collection[str]) -> list[str]:
    """Exchanges what the run holds for these. Returns those that something else has by now."""
    with queue_lock():
        record = run.read()
        closed = Occupancy(record.spec.fleet).closed_to(record.spec.owner, run.name)
        if taken := [host for host in hosts if host in closed]:
            return taken
        if set(hosts) == set(record.cluster.reserved or ()):
            return []
        with run.editing() as stored:
            stored.cluster.reserved = list(hosts)
    advance(record.spec.fleet)
    return []


def hold_busy(fleet_name: str, hosts: Iterable[str], what: str, slot: int | None = None) -> None:
    """For a while, after which the next run that gets them looks again."""
    hold = Hold(kind="busy", name=what, hosts=list(hosts), slot=slot, until=now() + _ASK_AGAIN)
    with host_states.editing(fleet_name) as states:
        states.holds = [*filter(is_in_force, states.holds), hold]


def give_back(run: RunStore, *, is_recovering: bool, is_taken: bool) -> bool:
    """Puts a run in line again that has lost hosts. False if waiting would not serve it.

    `is_taken` says that it has lost its slot or a spare.
    """
    with queue_lock():
        record = run.read()
        view = Occupancy(record.spec.fleet)
        lost, has_waited = view.lost_by(record), record.has_waited
        if record.is_over or not (lost or is_taken):
            return False
        if is_recovering and not record.cluster.checkpoints_shared:
            record.queue.required = [host for host in record.cluster.hosts if host not in lost]
        record.return_to_queue(is_recovering=is_recovering)
        view = Occupancy(record.spec.fleet, [record])
        # Nobody may be watching a run that has waited, and those behind it would all fail too.
        is_patient = has_waited and not is_recovering
        fits_later = is_patient or scheduling.can_ever_fit(view.demand_of(record), view.in_service)
        if run.name not in view.grants() and not (record.queue.may_wait and fits_later):
            return False
        with run.editing() as stored:
            stored.queue.required = record.queue.required
            stored.return_to_queue(is_recovering=is_recovering)
            # Its last cluster is stopped by now, or it would not know that it lacks hosts.
            stored.status.released |= stored.cluster.id is None
    advance(record.spec.fleet)
    return True


def set_priority(run: RunStore, priority: int) -> None:
    with run.editing() as record:
        record.queue.priority = priority
    advance(record.spec.fleet)


def cancel(run: RunStore, reason: str) -> bool:
    """Ends a run that waits, with no supervisor. False if it does not wait."""
    with queue_lock(), run.editing() as record:
        if not record.is_queued:
            return False
        record.status.finish("stopped", reason)
        if not run.webhook_file.exists():
            record.status.mark_notified()
    return True


def with_places(records: Iterable[RunRecord]) -> list[RunRecord]:
    found = list(records)
    for fleet_name in {each.spec.fleet for each in found if each.is_queued}:
        places = Occupancy(fleet_name, [r for r in found if r.spec.fleet == fleet_name]).places()
        for record in found:
            record.place = places.get(record.name, record.place)
    return found


def adopt_orphans() -> None:
    """Gives each run a supervisor that needs one, and takes the steps that a dead one left."""
    waiting = set()
    for run in map(RunStore, run_names()):
        # A damaged record must not stop commands that have nothing to do with it.
        with contextlib.suppress(BadInput, OSError):
            if (record := supervisor_process.adopt(run)).is_queued:
                waiting.add(record.spec.fleet)
    for fleet_name in waiting:
        with contextlib.suppress(BadInput, OSError):
            advance(fleet_name)
