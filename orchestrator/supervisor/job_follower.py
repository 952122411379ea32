"""Sends one job and follows it to its end. Its status decides that, and not its log."""

import functools
import logging
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.clients.jobs.base import LOG_PIECE_BYTES, Jobs, JobState
from orchestrator.errors import NotListening, Unreachable
from orchestrator.models.framework import Launch
from orchestrator.store.runs import RunStore, write_log_at
from orchestrator.supervisor.backend import Backend
from orchestrator.supervisor.errors import AttemptFailed
from orchestrator.supervisor.events import record_event
from orchestrator.util.parallel import within
from orchestrator.util.polling import Stopwatch

log = logging.getLogger(__name__)
_PROBE_SECONDS, _UNKNOWN_PROBES = 8, 3
_OUTAGE_WORTH_TELLING_SECONDS = 10
# After the job's end, for a log that cannot be read.
_LAST_LINES_SECONDS = 180
# The log leaves this much of the disk to the records, without which nothing can be recovered.
_RESERVED_BYTES = 64 * 2**20


class LogCopy:
    """Appends a job's log to a file here, in which it starts at `start`."""

    def __init__(self, job_id: str, file: Path, start: int = 0) -> None:
        self.job_id, self._file, self._start = job_id, file, start
        self.problem: str | None = None

    def fetch(self, jobs: Jobs) -> bool:
        """Takes the next piece. Returns whether the copy has caught up."""
        size = self._file.stat().st_size if self._file.exists() else 0
        offset, before = max(size - self._start, 0), self.problem
        try:
            piece = jobs.log(self.job_id, offset)
            self._store(offset, piece)
        except (Unreachable, OSError) as error:
            self.problem = str(error)
            if before is None:
                log.warning("the job's log cannot be copied for now: %s", error)
            return False
        self.problem = None
        return len(piece) < LOG_PIECE_BYTES

    def _store(self, offset: int, piece: bytes) -> None:
        if not piece:
            return
        if shutil.disk_usage(self._file.parent).free < _RESERVED_BYTES:
            raise OSError(f"the disk of {self._file} is full")
        # A progress bar's carriage returns end lines too. The length stays, and so the offsets do.
        piece = piece.replace(b"\r\n", b" \n").replace(b"\r", b"\n")
        write_log_at(self._file, self._start + offset, piece)

    def fetch_rest(self, jobs: Jobs) -> None:
        while not self.fetch(jobs) and not self.problem:
            pass


class JobFollower:
    def __init__(self, run: RunStore, backend: Backend, mark_attached: Callable[[], None]) -> None:
        self._run, self._backend, self._mark_attached = run, backend, mark_attached
        self._silence, self._refusal = Stopwatch(), Stopwatch()
        self._is_out_of_contact = run.read().status.out_of_contact

    def until(self, is_done: Callable[[Jobs], bool]) -> None:
        """Asks again through any outage. Raises AttemptFailed once the cluster is surely lost."""
        self._heard()
        while True:
            self._backend.raise_if_broken(self._silence.read(), self._refusal.read())
            try:
                if is_done(self._backend.jobs()):
                    return
                self._heard()
            except Unreachable as error:
                self._backend.disconnect()
                if not isinstance(error, NotListening):
                    self._refusal.restart()
                if self._silence.read() > _OUTAGE_WORTH_TELLING_SECONDS:
                    self._set_contact(error)
                    self._mark_attached()
                time.sleep(1)

    def send(self, job_id: str, command: Sequence[str], launch: Launch | None = None) -> None:
        """The id is on record first, and can be used only once, so no job runs twice."""

        def send_once(jobs: Jobs) -> bool:
            if within(_PROBE_SECONDS, lambda: jobs.job(job_id)) is None:
                within(60, lambda: jobs.submit(job_id, command, launch))
            return True

        self.until(send_once)

    def _heard(self) -> None:
        self._silence.restart()
        self._refusal.restart()

    def follow(self, copy: LogCopy, each_probe: Callable[[Jobs, bool], None]) -> JobState:
        """`each_probe` is also told whether the copy of the log is current."""
        ended: list[JobState] = []
        unreadable, following = Stopwatch(), Stopwatch()

        def look(jobs: Jobs) -> bool:
            job = self._probe(jobs, copy.job_id)
            is_current = copy.fetch(jobs)
            if not copy.problem:
                unreadable.restart()
            if job.is_over and (is_current or unreadable.read() > _LAST_LINES_SECONDS):
                ended.append(job)
                return True
            if not job.is_over:
                unreadable.restart()
                each_probe(jobs, is_current)
            if (is_current and not job.is_over) or following.read() > _OUTAGE_WORTH_TELLING_SECONDS:
                self._mark_attached()
            if is_current or copy.problem:
                time.sleep(0.5)
            return False

        self.until(look)
        return ended[0]

    def _probe(self, jobs: Jobs, job_id: str) -> JobState:
        for _ in range(_UNKNOWN_PROBES):
            if job := within(_PROBE_SECONDS, functools.partial(jobs.job, job_id)):
                self._set_contact(None)
                return job
            time.sleep(1)
        raise AttemptFailed("cluster", f"the job is lost: the cluster does not know {job_id}")

    def _set_contact(self, trouble: Unreachable | None) -> None:
        if self._is_out_of_contact != bool(trouble):
            with self._run.editing() as record:
                record.status.out_of_contact = self._is_out_of_contact = bool(trouble)
            message = f"the cluster cannot be reached, and the job is left alone: {trouble}"
            record_event(
                self._run,
                "contact" if trouble else "reconnected",
                message if trouble else "the cluster answers again",
            )
