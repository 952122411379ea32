"""Follows a run from a command. The supervisor does the work, and this reads its files."""

import json
import logging
import time
from collections.abc import Callable, Sequence

from orchestrator.clients.processes import is_alive
from orchestrator.errors import Failed
from orchestrator.frameworks import framework
from orchestrator.models.run import QueuePlace, RunRecord
from orchestrator.models.run_status import now
from orchestrator.runs import queue, supervisor_process
from orchestrator.runs.progress import LogReader, Notes, Progress
from orchestrator.store.runs import RunStore
from orchestrator.util.polling import Wait

log = logging.getLogger(__name__)
_ADOPTION_SECONDS, _MAX_ADOPTIONS = 15, 5
_RELEASE_SECONDS, _QUEUE_SECONDS = 60, 10


class Follower:
    """Shows the supervisor's messages from now on, and each step or else every line of the log."""

    def __init__(
        self,
        run: RunStore,
        show_line: Callable[[str], None] | None = None,
        shows_log: bool = True,
    ) -> None:
        self.run, self._show_line, self._shows_log = run, show_line, shows_log
        said = run.messages_file.stat().st_size if run.messages_file.exists() else 0
        self._messages = LogReader(run.messages_file, said)
        self._log = LogReader(run.log_file)
        self._progress: Progress | None = None
        self._notes: Notes | None = None
        self._place: QueuePlace | None = None
        self._next_look = 0.0

    def skip_old_logs(self) -> None:
        """The steps of earlier attempts would look like a new start."""
        record = self.run.read()
        self._progress = Progress(framework(record.spec.framework), record.spec.launch.total_steps)
        for line in self._log.new_lines():
            self._progress.read(line)

    def until(
        self, is_done: Callable[[RunRecord], bool], seconds: float | None = None
    ) -> RunRecord:
        supervised_at, adoptions = 0.0, 0
        starting = Wait(None)
        for wait in Wait(seconds, interval=0.2):
            record = self.run.read()
            self._show(record)
            if is_done(record):
                break
            if record.is_queued:
                self._show_place(record)
            if record.status.state != "running":
                starting = Wait(None)
            elif (
                record.progress.step is None
                and record.spec.launch.reports_steps
                and self._shows_log
                and not self._show_line
            ):
                starting.report(
                    "waiting for the first step: the trainer loads the model, and then trains"
                )
            if not supervisor_process.is_orphan(record):
                supervised_at, adoptions = wait.elapsed, 0
            elif wait.elapsed - supervised_at > _ADOPTION_SECONDS:
                supervised_at, adoptions = wait.elapsed, adoptions + 1
                if adoptions > _MAX_ADOPTIONS:
                    raise Failed(
                        f"the supervisor of {record.name} does not start; its job may be running",
                        f"see {self.run.supervisor_log_file}",
                    )
                supervisor_process.start(self.run)
        return record

    def _show_place(self, record: RunRecord) -> None:
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _QUEUE_SECONDS
        # The supervisor that was to do this may have died.
        queue.advance(record.spec.fleet)
        (record,) = queue.with_places([self.run.read()])
        if record.place and record.place != self._place:
            log.info("%s is %s", record.name, record.place)
        self._place = record.place

    def _show(self, record: RunRecord) -> None:
        progress = self._progress = self._progress or Progress(
            framework(record.spec.framework), record.spec.launch.total_steps
        )
        notes = self._notes = self._notes or Notes(framework(record.spec.framework))
        for line in self._log.new_lines(to_the_end=record.is_over) if self._shows_log else ():
            if self._show_line:
                self._show_line(line)
            elif not record.spec.launch.reports_steps:
                log.info("%s", line)
            elif (step := progress.read(line)) and not step.partial:
                log.info("%s", progress.describe(step))
            elif note := notes(line):
                log.info("note: %s", note)
        for line in self._messages.new_lines():
            try:
                message = json.loads(line)
            except ValueError:  # a supervisor was killed in the middle of it
                continue
            log.log(message["level"], "%s", message["message"])


def several(runs: Sequence[RunStore], is_done: Callable[[RunRecord], bool]) -> None:
    """Their steps would be too many to read, so only each change of state is shown."""
    shown: dict[str, str] = {}
    left, looked = list(runs), 0.0
    for wait in Wait(None, interval=1):
        records = [run.read() for run in left]
        for record in records:
            status = record.status
            if shown.get(record.name, "queued") != status.state:
                reason = f": {status.reason.splitlines()[0]}" if status.reason else ""
                log.info("%s: %s%s", record.name, status.state, reason)
            shown[record.name] = status.state
        if not (left := [RunStore(each.name) for each in records if not is_done(each)]):
            return
        if wait.elapsed - looked > _ADOPTION_SECONDS:
            looked = wait.elapsed
            queue.adopt_orphans()


def is_sent(record: RunRecord) -> bool:
    return record.status.state in ("queued", "running") or has_ended(record)


def has_ended(record: RunRecord) -> bool:
    """Also waits for what the next line of a script may need gone.

    That is a local run's Ray node and supervisor, and containers that serve no next job.
    """
    status = record.status
    if record.spec.is_local:
        return not record.needs_supervisor and not is_alive(status.supervisor)
    if status.ended is None or status.released or (record.has_started and record.cluster.id):
        return record.is_over
    return (now() - status.ended).total_seconds() > _RELEASE_SECONDS
