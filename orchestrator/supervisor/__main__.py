"""The supervisor's process: `python -m orchestrator.supervisor RUN`."""

import contextlib
import gc
import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator

from orchestrator.errors import BadInput
from orchestrator.store.home import sole_holder
from orchestrator.store.runs import RunStore
from orchestrator.supervisor import cleanup
from orchestrator.supervisor.backend import Backend
from orchestrator.supervisor.errors import Interrupted
from orchestrator.supervisor.events import MessagesHandler
from orchestrator.supervisor.fleet_backend import FleetBackend
from orchestrator.supervisor.local_backend import LocalBackend
from orchestrator.supervisor.supervisor import Supervisor
from orchestrator.util.files import is_disk_full

log = logging.getLogger("orchestrator")
# In a row, with none of them after so long a time of work.
_MAX_CRASHES, _SETTLED_SECONDS = 10, 600


@contextlib.contextmanager
def _until_stopped(run: RunStore) -> Iterator[None]:
    """Breaks into any wait, however deep, once a command has stopped or ended the run."""
    done = threading.Event()

    def interrupt(*_: object) -> None:
        if not done.is_set():
            done.set()
            raise Interrupted

    def listen() -> None:
        while not done.wait(0.5):
            with contextlib.suppress(BadInput):
                record = run.read()
                if record.status.stop_requested or record.is_over:
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, interrupt)
    with contextlib.suppress(Interrupted):
        try:
            threading.Thread(target=listen, daemon=True).start()
            yield
        finally:
            done.set()


def _supervise(run: RunStore, backend: Backend) -> None:
    supervisor = Supervisor(run, backend)
    while (record := run.read()).needs_supervisor:
        if record.is_over:
            supervisor.mark_attached()
            backend.close()
            cleanup.clean_up(run, backend)
        elif record.status.stop_requested:
            supervisor.stop()
        else:
            with _until_stopped(run):
                supervisor.supervise()


def main(run: RunStore) -> None:
    log.handlers, log.propagate = [MessagesHandler(run)], False
    log.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # The tasks' files are written here, and never over the user's.
    os.chdir(run.folder)
    with sole_holder(run.supervisor_lock_file) as is_sole:
        crashes = 0
        while is_sole and crashes < _MAX_CRASHES:
            began = time.monotonic()
            if _supervise_until_a_crash(run):
                return
            crashes = 1 if time.monotonic() - began > _SETTLED_SECONDS else crashes + 1


def _supervise_until_a_crash(run: RunStore) -> bool:
    """After one, the job is left alone, and taken up again from its record."""
    while True:
        backend: Backend = FleetBackend(run) if run.read().spec.fleet else LocalBackend(run)
        try:
            _supervise(run, backend)
            return True
        except Exception as error:
            # Space may come back at any time, so a full disk is waited out.
            if not is_disk_full(error):
                with contextlib.suppress(OSError):
                    traceback.print_exc()
                log.warning("the supervisor crashed: %s; see %s", error, run.supervisor_log_file)
                time.sleep(5)
                return False
        finally:
            backend.close()
        time.sleep(10)


if __name__ == "__main__":
    gc.set_threshold(100_000)  # as in the command line, for a long queue's records
    main(RunStore(sys.argv[1]))
