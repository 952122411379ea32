"""What is left when a run has ended: telling the webhook, and freeing the GPUs."""

import contextlib
import logging
import time

from orchestrator.errors import BadInput, ClusterctlError
from orchestrator.models.run import RunRecord
from orchestrator.models.run_status import now
from orchestrator.provision import host_records, run_secrets
from orchestrator.runs import diagnosis, queue
from orchestrator.store.runs import RunStore, admission_lock
from orchestrator.supervisor import notifications
from orchestrator.supervisor.backend import Backend

log = logging.getLogger(__name__)
_ASK_AGAIN_SECONDS = 30


def clean_up(run: RunStore, backend: Backend) -> None:
    """Returns early if the run is resumed meanwhile."""
    if not keeps_cluster(run.read()):
        _release(run, backend)
    _pass_on(run)
    if run.read().status.state == "failed":
        diagnosis.of_failed_run(run)
    if not run.read().status.notified:
        _forget_secrets(run)
        host_records.save(run.read())
        notifications.post_result(run)
        with run.editing() as record:
            record.status.mark_notified()
    _release(run, backend)


def _pass_on(run: RunStore) -> None:
    with contextlib.suppress(BadInput):
        queue.advance(run.read().spec.fleet)


def _forget_secrets(run: RunStore) -> None:
    """A run that failed or was stopped keeps them, for `resume`."""
    with admission_lock():
        record = run.read()
        if record.status.state == "succeeded" or (record.is_over and not record.has_started):
            run_secrets.forget([record])


def keeps_cluster(record: RunRecord) -> bool:
    """Whether it stays up for a next job, until the idle timeout."""
    return record.has_started and not record.spec.is_local and record.cluster.id is not None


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
