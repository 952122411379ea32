"""Follows and stops a run from a command. The supervisor does the work; these read its files."""

import json
import logging
from collections.abc import Callable

from orchestrator.clients.processes import is_alive
from orchestrator.errors import Failed, Unreachable
from orchestrator.frameworks import framework
from orchestrator.models.run import RunRecord, now
from orchestrator.provision import endpoints
from orchestrator.runs import supervisor_process
from orchestrator.runs.progress import LogReader, Progress
from orchestrator.store.runs import RunStore
from orchestrator.util.files import is_disk_full
from orchestrator.util.polling import Wait

log = logging.getLogger(__name__)
_ADOPTION_SECONDS, _MAX_ADOPTIONS = 15, 5
_STOP_SECONDS, _RELEASE_SECONDS = 120, 60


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
            if (
                record.status.state == "running"
                and record.progress.step is None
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

    def _show(self, record: RunRecord) -> None:
        progress = self._progress = self._progress or Progress(
            framework(record.spec.framework), record.spec.launch.total_steps
        )
        for line in self._log.new_lines(to_the_end=record.is_over) if self._shows_log else ():
            if self._show_line:
                self._show_line(line)
            elif not record.spec.launch.reports_steps:
                log.info("%s", line)
            elif (step := progress.read(line)) and not step.partial:
                log.info("%s", progress.describe(step))
        for line in self._messages.new_lines():
            try:
                message = json.loads(line)
            except ValueError:  # a supervisor was killed in the middle of it
                continue
            log.log(message["level"], "%s", message["message"])


def is_sent(record: RunRecord) -> bool:
    return record.status.state == "running" or has_ended(record)


def has_ended(record: RunRecord) -> bool:
    """Also waits for what the next line of a script may need gone.

    That is a local run's Ray node and supervisor, and the containers of a run that never started.
    """
    status = record.status
    if record.spec.is_local:
        return not record.needs_supervisor and not is_alive(status.supervisor)
    if status.ended is None or record.has_started or status.released:
        return record.is_over
    return (now() - status.ended).total_seconds() > _RELEASE_SECONDS


def stop(run: RunStore) -> RunRecord:
    try:
        with run.editing() as record:
            record.status.request_stop()
    except OSError as error:
        if not is_disk_full(error):
            raise
        return _stop_without_writing(run.read(), error)
    supervisor_process.adopt(run)
    if record.is_over:
        return record
    log.info("stopping %s", run.name)
    record = Follower(run, shows_log=False).until(has_ended, _STOP_SECONDS)
    if not record.is_over:
        raise Unreachable(
            f"{run.name} is not stopped yet, since its cluster does not answer; the supervisor "
            "keeps trying",
            "clusterctl ray down --force",
        )
    return record


def _stop_without_writing(record: RunRecord, error: OSError) -> RunRecord:
    """The supervisor finds the job stopped, and records that once there is space."""
    if record.is_over:
        return record
    if record.status.state != "running":
        raise Failed(f"cannot record the stop: {error}", "free some space on this machine")
    job_id = record.status.history[-1].job_id
    with endpoints.jobs_of_run(record) as jobs:
        for _ in Wait(_STOP_SECONDS):
            if job_id not in jobs.active_jobs():
                break
            jobs.stop(job_id)
        else:
            raise Unreachable(f"{job_id} has not stopped", "clusterctl ray down --force")
    log.warning("this machine's disk is full: free some space, so that the GPUs are released")
    record.status.finish("stopped", "it was stopped on request")
    return record
