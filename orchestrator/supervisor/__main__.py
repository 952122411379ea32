"""The supervisor's process: `python -m orchestrator.supervisor RUN`."""

import contextlib
import importlib
import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator

from orchestrator.errors import BadInput
from orchestrator.runs.supervisor_process import STAND_BY
from orchestrator.store.home import sole_holder
from orchestrator.store.runs import Run, run_names
from orchestrator.supervisor import cleanup
from orchestrator.supervisor.backend import Ground
from orchestrator.supervisor.errors import Interrupted
from orchestrator.supervisor.events import MessagesHandler
from orchestrator.supervisor.fleet_backend import OnFleet
from orchestrator.supervisor.local_backend import OnThisMachine
from orchestrator.supervisor.supervisor import Supervisor

log = logging.getLogger("orchestrator")
_MOST_SURPRISES = 10


@contextlib.contextmanager
def _until_stopped(run: Run) -> Iterator[None]:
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
                if record.stop_requested or record.is_over:
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, interrupt)
    with contextlib.suppress(Interrupted):
        try:
            threading.Thread(target=listen, daemon=True).start()
            yield
        finally:
            done.set()


def _supervise(run: Run, ground: Ground) -> None:
    supervisor = Supervisor(run, ground)
    while (record := run.read()).needs_supervisor:
        if record.is_over:
            supervisor.caught_up()
            ground.close()
            cleanup.wind_up(run, ground)
        elif record.stop_requested:
            supervisor.stop()
        else:
            with _until_stopped(run):
                supervisor.carry_on()


def main(run: Run) -> None:
    log.handlers, log.propagate = [MessagesHandler(run)], False
    log.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # The files of a restart are written here, and never over the user's.
    os.chdir(run.folder)
    with sole_holder(run.supervisor_lock_file) as is_sole:
        for _ in range(_MOST_SURPRISES if is_sole else 0):
            ground: Ground = OnFleet(run) if run.read().fleet else OnThisMachine(run)
            try:
                _supervise(run, ground)
                return
            except Exception as error:  # the job is left alone, and taken up again from its record
                traceback.print_exc()
                log.warning("the supervisor tripped: %s; see %s", error, run.supervisor_log_file)
                time.sleep(5)
            finally:
                ground.close()


def _stand_by(run: Run) -> None:
    for slow in ("orchestrator.clients.dstack", "aiohttp"):
        importlib.import_module(slow)
    sys.stdin.read()
    if run.name not in run_names():
        sys.exit()
    with run.supervisor_log_file.open("ab") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())


if __name__ == "__main__":
    if STAND_BY in sys.argv[2:]:
        _stand_by(Run(sys.argv[1]))
    main(Run(sys.argv[1]))
