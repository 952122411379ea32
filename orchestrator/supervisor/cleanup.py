"""What is left when a run has ended: telling the webhook, and freeing the GPUs."""

import logging
import time

from orchestrator.clients import webhook
from orchestrator.errors import ClusterctlError, Unreachable
from orchestrator.models.run import RunRecord, now
from orchestrator.store.runs import RunStore
from orchestrator.supervisor.backend import Backend
from orchestrator.supervisor.events import record_event

log = logging.getLogger(__name__)
_WEBHOOK_PAUSES = (2, 10, 60, 0)
_ASK_AGAIN_SECONDS = 30


def clean_up(run: RunStore, backend: Backend) -> None:
    """Returns early if the run is resumed meanwhile."""
    if not keeps_cluster(run.read()):
        _release(run, backend)
    if not run.read().status.notified:
        _notify(run)
        with run.editing() as record:
            record.status.mark_notified()
    _release(run, backend)


def keeps_cluster(record: RunRecord) -> bool:
    """Whether it stays up for a next job, until the idle timeout."""
    return record.has_started and not record.spec.is_local


def _notify(run: RunStore) -> None:
    if not run.webhook_file.exists():
        return
    summary = run.read().summary()
    text = f"{summary.name} {summary.state} at step {summary.step or 0}"
    if summary.reason:
        text += f": {summary.reason}"
    result = summary.model_dump(mode="json") | {"text": text}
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
    while (record := run.read()).is_over and not record.status.released:
        idle = (now() - (record.status.ended or now())).total_seconds()
        due = not keeps_cluster(record) or idle >= record.policy.idle_timeout
        if due and time.monotonic() >= not_before:
            try:
                if backend.release():
                    with run.editing() as stored:
                        stored.status.mark_released()
                    return
            except ClusterctlError as error:
                log.warning("the GPUs are not released yet: %s", error)
            not_before = time.monotonic() + _ASK_AGAIN_SECONDS
        time.sleep(0.5)
