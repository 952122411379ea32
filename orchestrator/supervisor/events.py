"""What the supervisor says: to whoever follows the run, and on the run's timeline."""

import contextlib
import json
import logging

from orchestrator.models.run_status import Event, EventKind
from orchestrator.store.runs import RunStore

log = logging.getLogger(__name__)


class MessagesHandler(logging.Handler):
    def __init__(self, run: RunStore) -> None:
        super().__init__()
        self._file = run.messages_file

    def emit(self, record: logging.LogRecord) -> None:
        line = {"time": record.created, "level": record.levelno, "message": record.getMessage()}
        # A full disk must not end the supervision.
        with contextlib.suppress(OSError), self._file.open("a") as file:
            file.write(json.dumps(line) + "\n")


def record_event(run: RunStore, kind: EventKind, message: str) -> None:
    with run.editing() as record:
        record.status.events.append(Event(kind=kind, message=message))
    log.log(logging.WARNING if kind in ("fault", "contact") else logging.INFO, "%s", message)
