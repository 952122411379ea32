"""Takes one attempt from its cluster to the end of its trainer, and judges the trainer's log."""

import math
import time
from collections.abc import Callable

from orchestrator.clients.jobs.base import Jobs, JobState
from orchestrator.diagnosis.fatal_lines import leaves_job_hanging
from orchestrator.frameworks import framework
from orchestrator.models.framework import Step
from orchestrator.models.run_status import now
from orchestrator.runs import resume_point
from orchestrator.runs.progress import LogReader, Progress
from orchestrator.store.runs import RunStore
from orchestrator.supervisor import preparation
from orchestrator.supervisor.backend import Backend
from orchestrator.supervisor.checkpoint_care import CheckpointCare
from orchestrator.supervisor.errors import FatalError, Hang, HangAfterError
from orchestrator.supervisor.events import record_event
from orchestrator.supervisor.hang_timeout import HangTimeout
from orchestrator.supervisor.job_follower import JobFollower, LogCopy
from orchestrator.supervisor.learning_watch import LearningWatch
from orchestrator.util.durations import format_duration
from orchestrator.util.polling import Stopwatch

# For a job to exit by itself after a fatal error, and for its other processes to say what they saw.
_AFTERMATH_SECONDS = 20


class AttemptMonitor:
    def __init__(self, run: RunStore, backend: Backend, mark_attached: Callable[[], None]) -> None:
        self._run, self._backend = run, backend
        record = run.read()
        self._attempt, self._launch = record.status.history[-1], record.spec.launch
        self._framework = framework(record.spec.framework)
        self._start = self._attempt.resumed_from or resume_point.given_step(record)
        self._follower = JobFollower(run, backend, mark_attached)
        self.checkpoints, self._learning = CheckpointCare(run, backend), LearningWatch(run)
        self._progress = Progress(self._framework, self._launch.total_steps)
        self._limit = HangTimeout(record.policy, self._launch, record.status)
        self._reader = LogReader(run.log_file)
        self.log_copy = LogCopy(self._attempt.job_id, run.log_file, self._attempt.log_offset)
        # Earlier attempts teach the pace, and this one's own lines are judged.
        for line in self._reader.new_lines(until=self._attempt.log_offset):
            if step := self._progress.read(line):
                self._limit.learn(step)
                self._learning.take_step(step, is_own=False)
        self._progress.step = self._attempt.resumed_from
        self._learning.continue_from(self._start or 0)
        self._last_number: int | None = None
        self._since_step, self._since_line = Stopwatch(), Stopwatch()
        self._since_fatal_line: Stopwatch | None = None
        self._unreadable, self._is_blind = Stopwatch(), False
        self._startup_timeout = record.policy.startup_timeout
        # Whether the last step was seen as it came, so that the time since then is a step's.
        self._is_timing = False

    def to_the_end(self) -> JobState:
        """Raises AttemptFailed or FatalError when the job does not get to an end of its own."""
        if self._attempt.sent is None:
            self._send()
        self._since_step.restart()
        job = self._follower.follow(self.log_copy, self._look_at_trainer)
        self.read_log(to_the_end=True)
        self._learning.report(is_running=False)
        if self._launch.reports_steps and job.status != "stopped":
            self._learning.require_finite(has_ended=job.status == "succeeded")
        return job

    def _send(self) -> None:
        attempt, cluster = self._attempt, self._run.read().cluster
        if cluster.prepared_id != cluster.id:
            preparation.prepare(self._run, self._follower, self._backend.image_check())
        self._follower.until(self._can_start)
        self._follower.send(attempt.job_id, attempt.command, self._launch)
        attempt.sent = now()
        with self._run.editing() as record:
            record.status.set_running(attempt)
        start = f"from step {self._start}" if self._start else "from the start"
        record_event(self._run, "sent", f"job submitted, to train {start}")

    def _can_start(self, jobs: Jobs) -> bool:
        # The supervisor before this one may have died just after it sent the job.
        if jobs.job(self._attempt.job_id) or self.checkpoints.is_restored(jobs):
            return True
        time.sleep(0.5)
        return False

    def _look_at_trainer(self, jobs: Jobs, is_current: bool) -> None:
        self.read_log()
        self._learning.report(is_running=True)
        self.checkpoints.each_probe(jobs)
        if not is_current:  # a log that cannot be read, or not yet, is no silence
            self._is_timing = False
            self._since_step.skip()
            self._report_unreadable_log()
            return
        self._unreadable.restart()
        self._is_blind = False
        if self._launch.reports_steps:
            self._learning.require_finite()
        # vLLM also reports its workers' deaths when it is shut down, as a command may do at will.
        is_done = (self._progress.step or 0) >= (self._progress.total_steps or math.inf)
        after_error = self._since_fatal_line.read() if self._since_fatal_line else 0
        if after_error > _AFTERMATH_SECONDS and self._launch.reports_steps and not is_done:
            raise HangAfterError("the trainer hangs after an error")
        last_step = None if self._is_starting else self._last_number
        idle, quiet = self._since_step.read(), self._since_line.read()
        limit = self._limit.seconds(last_step, self._progress.total_steps, quiet)
        if idle > limit:
            what = "no first step" if self._is_starting else f"no step after {last_step}"
            raise Hang(f"the trainer hangs: {what} within {format_duration(limit)}")

    def _report_unreadable_log(self) -> None:
        problem = self.log_copy.problem
        if problem and self._unreadable.read() > self._startup_timeout and not self._is_blind:
            self._is_blind = True
            message = f"the job's log cannot be read, so a hang would go unnoticed: {problem}"
            record_event(self._run, "contact", message)

    @property
    def _is_starting(self) -> bool:
        """A validation before training is logged under the step that it starts from."""
        return (self._attempt.step or 0) <= (self._start or 0)

    def read_log(self, to_the_end: bool = False) -> None:
        newest: Step | None = None
        was_starting, has_news = self._is_starting, False
        for line in self._reader.new_lines(to_the_end):
            self._since_line.restart()
            said = self._framework.read_resume(line)
            if said is not None and self._is_starting:
                self._require_continuation(said, f"says that it starts from step {said}")
            total = self._progress.total_steps
            if step := self._progress.read(line):
                newest = step if self._take_step(step) else newest
            elif not self._since_fatal_line and leaves_job_hanging(line):
                self._since_fatal_line = Stopwatch()
            has_news |= step is not None or total != self._progress.total_steps
        if newest:
            if self._is_timing and not was_starting:
                self._limit.observe(self._since_step.read(), newest)
            self._is_timing = True
            self._since_step.restart()
        if has_news:
            self._attempt.non_finite_since = self._learning.non_finite_since
            with self._run.editing() as record:
                record.status.set_running(self._attempt)
                record.status.longest_step_seconds = self._limit.longest_step
                record.progress = self._progress.metrics()

    def _take_step(self, step: Step) -> bool:
        """Returns whether it is progress. A counter may start again with each epoch."""
        attempt = self._attempt
        self._limit.learn(step)
        self._learning.take_step(step)
        self.checkpoints.take_step(step)
        start = attempt.resumed_from
        if start and self._is_starting and (step.number != start or step.validation is None):
            self._require_continuation(min(step.number - 1, start), f"reports step {step.number}")
            if not step.partial:
                record_event(self._run, "resumed", f"training has continued from step {start}")
        if step.number == self._last_number:
            return False
        if not step.partial:
            self._last_number, attempt.step = step.number, max(step.number, attempt.step or 0)
        attempt.progressed, self._since_fatal_line = now(), None
        return True

    def _require_continuation(self, start: int, evidence: str) -> None:
        wanted = self._attempt.resumed_from
        if wanted and start != wanted:
            raise FatalError(
                f"the trainer was told to continue from step {wanted} and {evidence}, so it was "
                "stopped before it could overwrite a checkpoint"
            )
