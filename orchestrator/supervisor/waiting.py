"""A supervisor's dealings with the queue."""

import contextlib
import importlib
import logging

from orchestrator.errors import ClusterctlError, Unreachable
from orchestrator.provision import takeover
from orchestrator.provision.branch import ParentUnreachable
from orchestrator.provision.host_check import UnfitHosts
from orchestrator.provision.reservation import HostsTaken
from orchestrator.provision.takeover import HostsBusy
from orchestrator.runs import queue
from orchestrator.runs.occupancy import Occupancy
from orchestrator.runs.resume_point import CheckpointUnknown
from orchestrator.store.host_states import record_faults
from orchestrator.store.runs import RunStore
from orchestrator.supervisor.errors import AttemptFailed, BackInQueue
from orchestrator.util.polling import Wait

log = logging.getLogger(__name__)
_LOOK_SECONDS = 10


def wait_for_turn(run: RunStore) -> None:
    if fleet := run.read().spec.fleet:
        # It takes seconds, for which the GPUs would be idle later.
        importlib.import_module("orchestrator.clients.dstack.api")
    looked = 0.0
    for wait in Wait(None, interval=0.25):
        if not run.read().is_queued:
            return
        if wait.elapsed - looked > _LOOK_SECONDS:
            looked = wait.elapsed
            if fleet:
                with contextlib.suppress(ClusterctlError):
                    takeover.forget_dead_ray_clusters(fleet)
            queue.advance(fleet)


def note_fault(run: RunStore, fault: AttemptFailed) -> None:
    """From now on no waiting run gets a host that this one needs as a spare."""
    if fault.lost_hosts and (fleet := run.read().spec.fleet):
        record_faults(fleet, dict.fromkeys(fault.lost_hosts, str(fault)))


def note_refusal(run: RunStore, error: ClusterctlError) -> None:
    """Tells the queue what a launch that failed has found out."""
    record = run.read()
    fleet, is_unattended = str(record.spec.fleet), record.has_waited and not record.has_started
    is_of_hosts = isinstance(error, Unreachable | UnfitHosts | HostsTaken)
    if isinstance(error, ParentUnreachable):
        return
    if isinstance(error, HostsBusy):
        queue.hold_busy(fleet, error.hosts, error.what, error.slot.number if error.slot else None)
    elif is_unattended and is_of_hosts and not Occupancy(fleet).lost_by(record):
        queue.hold_busy(fleet, record.held_hosts, f"a fault ({error.problems[0].message})")
    needs_own_hosts = isinstance(error, CheckpointUnknown) and record.has_started
    if needs_own_hosts != record.queue.needs_own_hosts:
        with run.editing() as stored:
            stored.queue.needs_own_hosts = needs_own_hosts
    if needs_own_hosts:
        queue.claim(run, record.cluster.hosts)


def give_way(run: RunStore, error: ClusterctlError, *, is_late: bool = False) -> None:
    """Raises BackInQueue if the run has lost hosts that waiting can replace.

    After a fault a run keeps its other hosts, since a lost one often returns, until it `is_late`.
    """
    record = run.read()
    if record.has_started:
        is_refused = record.status.is_reopened and isinstance(error, HostsBusy)
        may_leave = is_refused or (is_late and not isinstance(error, CheckpointUnknown))
    else:
        may_leave = not record.is_starting_cluster
    is_slot_busy = isinstance(error, HostsBusy) and error.slot == record.slot
    is_taken = is_slot_busy or isinstance(error, HostsTaken)
    if (
        may_leave
        and record.spec.fleet
        and queue.give_back(run, is_recovering=is_late, is_taken=is_taken)
    ):
        log.info("back in the queue: %s", error)
        raise BackInQueue
