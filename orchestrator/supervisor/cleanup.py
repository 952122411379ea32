"""What is left when a run has ended: telling the webhook, and freeing the GPUs."""

import logging
import time

from orchestrator.clients import webhook
from orchestrator.errors import ClusterctlError, Unreachable
from orchestrator.models.run import now
from orchestrator.store.runs import RunStore
from orchestrator.supervisor.backend import Backend
from orchestrator.supervisor.events import record_event

log = logging.getLogger(__name__)
_WEBHOOK_PAUSES = (2, 10, 60, 0)
_ASK_AGAIN_SECONDS = 30


def clean_up(run: RunStore, backend: Backend) -> None:
    """Returns early if the run is resumed meanwhile."""
    if run.read().fleet is None:
        _release(run, backend)
    if not run.read().notified:
        _notify(run)
        _mark(run, "notified")
    _release(run, backend)


def _mark(run: RunStore, duty: str) -> None:
    with run.editing() as record:
        setattr(record, duty, record.is_over)


def _notify(run: RunStore) -> None:
    if not run.webhook_file.exists():
        return
    record = run.read()
    text = f"{record.name} {record.state} at step {record.step or 0}"
    result = record.summary() | {"text": text + (f": {record.reason}" if record.reason else "")}
    for pause in _WEBHOOK_PAUSES:
        try:
            webhook.post(run.webhook_file.read_text(), result)
            return
        except Unreachable as error:
            trouble = error
            if pause:
                log.warning("%s; trying again in %d s", error, pause)
            time.sleep(pause)
    record_event(run, "webhook", f"the result was not delivered: {trouble}")


def _release(run: RunStore, backend: Backend) -> None:
    not_before = 0.0
    while (record := run.read()).is_over and not record.released:
        idle = (now() - (record.ended or now())).total_seconds()
        due = record.fleet is None or idle >= record.policy.idle_timeout
        if due and time.monotonic() >= not_before:
            try:
                if backend.release():
                    _mark(run, "released")
                    return
            except ClusterctlError as error:
                log.warning("the GPUs are not released yet: %s", error)
            not_before = time.monotonic() + _ASK_AGAIN_SECONDS
        time.sleep(0.5)
