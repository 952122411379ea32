"""Starts and finds the supervisors' processes, from the commands' side."""

import contextlib
import logging
import os
import sys

from orchestrator.clients.processes import held_back, is_alive, start_detached
from orchestrator.errors import BadInput
from orchestrator.models.run import RunRecord
from orchestrator.store.home import home
from orchestrator.store.runs import RunStore, all_runs, run_names
from orchestrator.util.polling import Wait

log = logging.getLogger(__name__)
STAND_BY = "--stand-by"
_FIRST_LOOK_SECONDS, _LEAVING_SECONDS = 40, 30


def _process(run: RunStore, *flags: str) -> tuple[list[str], dict[str, str]]:
    command = [sys.executable, "-m", "orchestrator.supervisor", run.name, *flags]
    return command, {**os.environ, "CLUSTERCTL_HOME": str(home())}


def start(run: RunStore) -> None:
    """Harmless when there is one already: the second finds the run's lock taken, and leaves."""
    start_detached(*_process(run), run.supervisor_log_file)


def standing_by(run: RunStore) -> contextlib.AbstractContextManager[None]:
    """A supervisor that does its slow imports meanwhile, and then takes the run if there is one."""
    return held_back(*_process(run, STAND_BY))


def is_orphan(record: RunRecord) -> bool:
    return record.needs_supervisor and not is_alive(record.supervisor)


def adopt_orphans() -> None:
    for run in map(RunStore, run_names()):
        # A damaged record must not stop commands that have nothing to do with it.
        with contextlib.suppress(BadInput):
            record = run.read()
            if is_orphan(record):
                if record.supervisor and not record.is_over:
                    log.info("%s had lost its supervisor; adopting it", run.name)
                start(run)


def current(run: RunStore) -> RunRecord:
    """The record, once a supervisor that has just adopted the run has looked at the job."""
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
    staying = [record for record in all_runs() if record.fleet == fleet]
    for wait in Wait(_LEAVING_SECONDS, interval=0.1):
        if not (staying := [record for record in staying if is_alive(record.supervisor)]):
            return
        wait.report(f"waiting for the supervisor of {staying[0].name} to leave")
    for record in staying:
        log.warning(
            "the supervisor of %s has not left yet, as when --on-finish does not answer; "
            "it leaves after its last try",
            record.name,
        )
