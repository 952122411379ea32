"""Acts on what a run's metrics say of its learning."""

import logging
import threading

from orchestrator.diagnosis.learning import LearningMonitor
from orchestrator.models.framework import Step
from orchestrator.models.warnings import RunWarning
from orchestrator.store.runs import RunStore
from orchestrator.supervisor import notifications
from orchestrator.supervisor.errors import NotFinite

log = logging.getLogger(__name__)
# verl skips an update whose gradient is not finite, so a single such step does no harm.
_NON_FINITE_STEPS = 5


class LearningWatch:
    def __init__(self, run: RunStore) -> None:
        self._run, self._monitor = run, LearningMonitor()
        self._new: list[RunWarning] = []
        self._poster: threading.Thread | None = None
        status = run.read().status
        self._has_unposted = status.warnings_posted < len(status.warnings)
        self._has_own_steps = False

    def take_step(self, step: Step, is_own: bool = True) -> None:
        """`is_own` is false for the steps of earlier attempts."""
        self._new += self._monitor.read(step)
        self._has_own_steps |= is_own

    def continue_from(self, step: int) -> None:
        self._monitor.continue_from(step)

    @property
    def non_finite_since(self) -> int | None:
        return self._monitor.non_finite_since

    def report(self, is_running: bool) -> None:
        if self._new:
            self._record_new(is_running)
        if self._has_unposted and not (self._poster and self._poster.is_alive()):
            self._has_unposted = False
            post = notifications.post_warnings
            self._poster = threading.Thread(target=post, args=(self._run,), daemon=True)
            self._poster.start()

    def _record_new(self, is_running: bool) -> None:
        with self._run.editing() as record:
            # After an adoption, those that the last supervisor saw come by again.
            known = {(each.kind, each.step) for each in record.status.warnings}
            new = [each for each in self._new if (each.kind, each.step) not in known]
            record.status.warnings += new
            for each in new:
                if is_running and each.kind in record.policy.stop_on:
                    record.status.request_stop(f"--stop-on {each.kind}: {each.message}")
        self._new, self._has_unposted = [], self._has_unposted or bool(new)
        for each in new:
            log.warning("%s: %s", each.kind, each.message)

    def require_finite(self, has_ended: bool = False) -> None:
        """At the end one such step is enough, since nothing shows that the weights are sound."""
        since, count = self._monitor.non_finite_since, self._monitor.non_finite_steps
        if (
            since is not None
            and self._has_own_steps
            and count >= (1 if has_ended else _NON_FINITE_STEPS)
        ):
            raise NotFinite(since, count)
