"""Starts and finds the supervisors' processes, from the commands' side."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from orchestrator.clients.processes import end_process, identify, is_alive, start_detached
from orchestrator.errors import BadInput
from orchestrator.models.run import RunRecord
from orchestrator.models.run_status import ProcessId
from orchestrator.store.home import home
from orchestrator.store.runs import RunStore, all_runs
from orchestrator.util.polling import Wait

log = logging.getLogger(__name__)
_FIRST_LOOK_SECONDS, _LEAVING_SECONDS, _RELEASE_SECONDS = 40, 30, 120
# Those that this process has started. Each is on record only once it has looked at its job.
_started: dict[Path, ProcessId] = {}


def start(run: RunStore) -> ProcessId:
    """Harmless when there is one already: the second finds the run's lock taken, and leaves."""
    command = [sys.executable, "-m", "orchestrator.supervisor", run.name]
    env = {**os.environ, "CLUSTERCTL_HOME": str(home())}
    _started[run.folder] = identify(start_detached(command, env, run.supervisor_log_file))
    return _started[run.folder]


@contextlib.contextmanager
def first_start(run: RunStore) -> Iterator[ProcessId]:
    """Gives this process's id, to stand in the new record until its supervisor's replaces it.

    So no other command adopts the run meanwhile, from a shell with other variables.
    """
    own, supervisor = identify(os.getpid()), None
    try:
        yield own
        supervisor = start(run)
    finally:
        if run.exists():
            with run.editing() as record:
                if record.status.supervisor == own:
                    record.status.supervisor = supervisor


def dismiss(run: RunStore) -> None:
    """Ends the supervisor of a run that never started, so that a new run can take its name."""
    for wait in Wait(_RELEASE_SECONDS, interval=0.2):
        status = run.read().status
        if status.released:
            with run.editing() as record:
                record.status.mark_notified()
            end_process(status.supervisor)
            return
        wait.report(f"waiting until the last {run.name} has released its GPUs")
    raise BadInput(f"the last {run.name} has not released its GPUs yet", "choose another --name")


def is_orphan(record: RunRecord) -> bool:
    needs_one = record.needs_supervisor and not record.is_queued
    return needs_one and not is_alive(record.status.supervisor)


def adopt(run: RunStore, *, is_due: bool = False) -> RunRecord:
    """`is_due` is for a run that has its turn in the queue, or is the next."""
    record = run.read()
    if record.is_queued and not is_due:
        return record
    has_one = is_alive(record.status.supervisor) or is_alive(_started.get(run.folder))
    if record.needs_supervisor and not has_one:
        if record.status.supervisor and not record.is_over and not is_due:
            log.info("%s had lost its supervisor; adopting it", run.name)
        start(run)
    return record


def current(run: RunStore) -> RunRecord:
    """The record, once a supervisor that has just adopted the run has looked at the job."""
    adopt(run)
    for _ in Wait(_FIRST_LOOK_SECONDS, interval=0.1):
        record = run.read()
        if record.is_over or not is_orphan(record):
            return record
    log.warning(
        "%s has no supervisor, so this may be old; see %s", run.name, run.supervisor_log_file
    )
    return record


def wait_for_exit(fleet: str) -> None:
    """Waits for the supervisors of a fleet that is down. They leave by themselves."""
    staying = [record for record in all_runs() if record.spec.fleet == fleet]
    for wait in Wait(_LEAVING_SECONDS, interval=0.1):
        if not (staying := [record for record in staying if is_alive(record.status.supervisor)]):
            return
        wait.report(f"waiting for the supervisor of {staying[0].name} to leave")
    for record in staying:
        log.warning(
            "the supervisor of %s has not left yet, as when --on-finish does not answer; "
            "it leaves after its last try",
            record.name,
        )
