"""What the webhook is told: each warning at once, and the result."""

import contextlib
import json
import logging
import time

from orchestrator.clients import webhook
from orchestrator.errors import Unreachable
from orchestrator.store.runs import RunStore
from orchestrator.supervisor.events import record_event

log = logging.getLogger(__name__)
_PAUSES = (2, 10, 60, 0)


def post_result(run: RunStore) -> None:
    summary = run.read().summary()
    text = f"{summary.name} {summary.state} at step {summary.step or 0}"
    if summary.reason:
        text += f": {summary.reason}"
    _post(run, "the result", {"text": text})


def post_warnings(run: RunStore) -> None:
    """The result has them all, so none is sent by itself once the run has ended."""
    with contextlib.suppress(OSError):
        while (status := run.read().status).warnings[
            status.warnings_posted :
        ] and not status.is_over:
            warning = status.warnings[status.warnings_posted]
            text = f"{run.name} at step {warning.step}: {warning.kind}: {warning.message}"
            _post(run, "a warning", {"text": text, "warning": warning.model_dump()})
            with run.editing() as record:
                record.status.warnings_posted = status.warnings_posted + 1


def _post(run: RunStore, what: str, more: dict[str, object]) -> None:
    if not run.webhook_file.exists():
        return
    body = json.loads(run.read().summary().model_dump_json()) | more
    for pause in _PAUSES:
        try:
            webhook.post(run.webhook_file.read_text(), body)
            return
        except Unreachable as error:
            trouble = error
            if pause:
                log.warning("%s; trying again in %d s", error, pause)
            time.sleep(pause)
    record_event(run, "webhook", f"{what} was not delivered: {trouble}")
