"""Sends one attempt's jobs and watches them to their end. A job's status decides, not its log."""

import functools
import logging
import re
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.clients.jobs.base import Jobs, JobState
from orchestrator.errors import ClusterctlError, Failed, NotListening, Unreachable
from orchestrator.frameworks import framework
from orchestrator.models.framework import Launch, Step
from orchestrator.models.run import now
from orchestrator.provision import dstack_runs
from orchestrator.runs import checkpoints
from orchestrator.runs.progress import LogReader, Progress
from orchestrator.store.runs import RunStore, write_log_at
from orchestrator.supervisor.backend import Backend
from orchestrator.supervisor.errors import AttemptFailed, FatalError
from orchestrator.supervisor.events import record_event
from orchestrator.supervisor.hang_timeout import HangTimeout
from orchestrator.util.durations import format_duration
from orchestrator.util.parallel import within
from orchestrator.util.polling import Wait
from orchestrator.util.text import last_lines, read_text, strip_colours

log = logging.getLogger(__name__)
_PROBE_SECONDS, _WHOLE_LOG_SECONDS = 8, 600
_OUTAGE_WORTH_TELLING_SECONDS = 10
_UNKNOWN_PROBES = 3
_PRUNE_SECONDS = 300
# Downloads and conversions can take far longer than the trainer's start.
_PREPARATION_IN_STARTUPS = 6


class AttemptMonitor:
    def __init__(self, run: RunStore, backend: Backend, mark_attached: Callable[[], None]) -> None:
        self._run, self._backend, self._mark_attached = run, backend, mark_attached
        record = run.read()
        self._attempt, self._launch = record.status.history[-1], record.spec.launch
        self._framework = framework(record.spec.framework)
        self._progress = Progress(self._framework, self._launch.total_steps)
        self._limit = HangTimeout(record.policy, self._launch)
        self._reader = LogReader(run.log_file)
        # Earlier attempts teach the pace, and this one's own lines are judged.
        for line in self._reader.new_lines(until=self._attempt.log_offset):
            if step := self._progress.read(line):
                self._limit.learn(step)
        self._progress.step = self._attempt.resumed_from
        self._pruner: threading.Thread | None = None
        self._wants_pruning, self._pruned = False, time.monotonic()

    def to_the_end(self) -> JobState:
        """Raises AttemptFailed or FatalError when the job does not get to an end of its own."""
        if self._run.read().cluster.prepared_id != self._run.read().cluster.id:
            self._prepare()
        attempt = self._attempt
        job = self._follow(
            attempt.job_id,
            attempt.command,
            self._run.log_file,
            attempt.log_offset,
            self._look_at_trainer,
            sent=bool(attempt.sent),
        )
        self.read_log(to_the_end=True)
        # The last pruning follows a success. After a fault, nothing waits for a slow disk.
        if self._pruner and job.status == "succeeded":
            self._pruner.join()
        return job

    def _prepare(self) -> None:
        run, wait, image_check = self._run, Wait(None), self._backend.image_check()
        prepare_id = f"{self._attempt.job_id}.prepare"

        limit = _PREPARATION_IN_STARTUPS * run.read().policy.startup_timeout

        def say(message: str) -> None:
            wait.report(message)
            if wait.elapsed > limit:
                raise AttemptFailed(
                    "hang", f"preparing the nodes has taken over {format_duration(limit)}"
                )

        def meanwhile(jobs: Jobs) -> None:
            _send_once(jobs, prepare_id, self._launch.prepare)
            say("checking the training image")

        def report(_: Jobs) -> None:
            text = read_text(run.prepare_log_file)
            say(dstack_runs.last_node_message(text) or "preparing the nodes")

        for file in (run.image_log_file, run.prepare_log_file):
            file.write_bytes(b"")
        if image_check:
            check_id = f"{self._attempt.job_id}.image-check"
            self._follow(check_id, image_check.command, run.image_log_file, 0, meanwhile)
            image_check.require(strip_colours(read_text(run.image_log_file)))
        job = self._follow(prepare_id, self._launch.prepare, run.prepare_log_file, 0, report)
        if job.status != "succeeded":
            raise Failed(_explain_preparation(run, job), f"see {run.prepare_log_file}")
        with run.editing() as record:
            record.cluster.prepared_id = record.cluster.id

    def _follow(
        self,
        job_id: str,
        command: Sequence[str],
        log_file: Path,
        offset: int,
        each_probe: Callable[[Jobs], None],
        sent: bool = False,
    ) -> JobState:
        heard = listening = time.monotonic()
        while True:
            self._backend.raise_if_broken(time.monotonic() - heard, time.monotonic() - listening)
            try:
                jobs = self._backend.jobs()
                if not sent:
                    is_trainer = job_id == self._attempt.job_id
                    _send_once(jobs, job_id, command, self._launch if is_trainer else None)
                    sent = True
                receive = functools.partial(_write_from, log_file, offset)
                receive(
                    0, within(_WHOLE_LOG_SECONDS, functools.partial(_log_if_known, jobs, job_id))
                )
                with jobs.streaming_log(job_id, receive):
                    while not (job := self._probe(jobs, job_id)).is_over:
                        heard = listening = time.monotonic()
                        each_probe(jobs)
                        self._mark_attached()
                        self._backend.raise_if_broken(0, 0)
                        time.sleep(0.5)
                receive(0, within(_WHOLE_LOG_SECONDS, functools.partial(jobs.log, job_id)))
                return job
            except Unreachable as error:
                self._backend.disconnect()
                listening = listening if isinstance(error, NotListening) else time.monotonic()
                if time.monotonic() - heard > _OUTAGE_WORTH_TELLING_SECONDS:
                    self._set_contact(error)
                    self._mark_attached()
                time.sleep(1)

    def _probe(self, jobs: Jobs, job_id: str) -> JobState:
        for _ in range(_UNKNOWN_PROBES):
            if job := within(_PROBE_SECONDS, functools.partial(jobs.job, job_id)):
                self._set_contact(None)
                return job
            time.sleep(1)
        raise AttemptFailed("cluster", f"the job is lost: the cluster does not know {job_id}")

    def _set_contact(self, trouble: Unreachable | None) -> None:
        if self._run.read().status.out_of_contact != bool(trouble):
            with self._run.editing() as record:
                record.status.out_of_contact = bool(trouble)
            message = f"the cluster cannot be reached, and the job is left alone: {trouble}"
            record_event(
                self._run,
                "contact" if trouble else "reconnected",
                message if trouble else "the cluster answers again",
            )

    def _look_at_trainer(self, jobs: Jobs) -> None:
        attempt = self._attempt
        if attempt.sent is None:
            attempt.sent = now()
            with self._run.editing() as record:
                record.status.set_running(attempt)
            start = (
                f"from step {attempt.resumed_from}" if attempt.resumed_from else "from the start"
            )
            record_event(self._run, "sent", f"job submitted, to train {start}")
        self.read_log()
        if self._overdue():
            # The stream may be what has stalled.
            whole = within(_WHOLE_LOG_SECONDS, functools.partial(jobs.log, attempt.job_id))
            _write_from(self._run.log_file, attempt.log_offset, 0, whole)
            self.read_log()
            if limit := self._overdue():
                what = "no first step" if self._is_starting else f"no step after {attempt.step}"
                raise AttemptFailed(
                    "hang", f"the trainer hangs: {what} within {format_duration(limit)}"
                )
        if self._wants_pruning and not (self._pruner and self._pruner.is_alive()):
            self._wants_pruning, self._pruned = False, time.monotonic()
            self._pruner = threading.Thread(target=self._prune, daemon=True)
            self._pruner.start()

    @property
    def _is_starting(self) -> bool:
        """A validation before training is logged under the step that it starts from."""
        return (self._attempt.step or 0) <= (self._attempt.resumed_from or 0)

    def _overdue(self) -> float | None:
        attempt = self._attempt
        last_step = None if self._is_starting else attempt.step
        limit = self._limit.seconds(last_step, self._progress.total_steps)
        idle = (now() - (attempt.progressed or attempt.sent or now())).total_seconds()
        return limit if idle > limit else None

    def read_log(self, to_the_end: bool = False) -> None:
        before = self._progress.metrics()
        for line in self._reader.new_lines(to_the_end):
            said = self._framework.read_resume(line)
            if said is not None and self._is_starting:
                self._require_continuation(said, f"says that it starts from step {said}")
            if step := self._progress.read(line):
                self._take_step(step)
        if (metrics := self._progress.metrics()) != before:
            with self._run.editing() as record:
                record.status.set_running(self._attempt)
                record.progress = metrics

    def _take_step(self, step: Step) -> None:
        attempt = self._attempt
        self._limit.learn(step)
        start = attempt.resumed_from
        if start and self._is_starting and (step.number != start or step.validation is None):
            self._require_continuation(min(step.number - 1, start), f"reports step {step.number}")
            if not step.partial:
                record_event(self._run, "resumed", f"training has continued from step {start}")
        # Some trainers report a step before they save it, and some also save when an epoch ends.
        every = self._launch.save_every
        is_due = (
            bool(every and step.number % every < 2)
            or time.monotonic() - self._pruned > _PRUNE_SECONDS
        )
        self._wants_pruning |= step.saving_seconds is not None or is_due
        # After an adoption, the steps that the last supervisor saw come by again.
        if attempt.step is None or step.number > attempt.step:
            attempt.step = attempt.step if step.partial else step.number
            attempt.progressed = now()

    def _require_continuation(self, start: int, evidence: str) -> None:
        wanted = self._attempt.resumed_from
        if wanted and start != wanted:
            raise FatalError(
                f"the trainer was told to continue from step {wanted} and {evidence}, so it was "
                "stopped before it could overwrite a checkpoint"
            )

    def _prune(self) -> None:
        self._wants_pruning |= not prune(self._run, self._backend)


def prune(run: RunStore, backend: Backend, only_look: bool = False) -> bool:
    """False when a host is away, so that it has to be done later."""
    disks, keep = backend.disks(), 0 if only_look else run.read().policy.keep_checkpoints
    try:
        newest = checkpoints.prune(disks, run.read(), keep) if disks is not None else None
    except ClusterctlError as error:
        log.warning("old checkpoints could not be removed: %s", error)
        return True
    with run.editing() as record:
        record.status.reach_checkpoint(newest)
    return disks is not None


def _send_once(
    jobs: Jobs, job_id: str, command: Sequence[str], launch: Launch | None = None
) -> None:
    """The id is on record first, and can be used only once, so no job runs twice."""
    if within(_PROBE_SECONDS, lambda: jobs.job(job_id)) is None:
        within(60, lambda: jobs.submit(job_id, command, launch))


def _log_if_known(jobs: Jobs, job_id: str) -> bytes:
    return jobs.log(job_id) if jobs.job(job_id) else b""


def _write_from(file: Path, start: int, offset: int, data: bytes) -> None:
    write_log_at(file, start + offset, data)


def _explain_preparation(run: RunStore, job: JobState) -> str:
    text = strip_colours(read_text(run.prepare_log_file))
    errors = re.findall(r"clusterctl: error: (.*)", text)
    return (
        "\n".join(errors) or f"preparing the nodes {job.status}:{last_lines(text or job.message)}"
    )
