"""A run from its record to its end. Every step can be taken up again from the record alone."""

import contextlib
import functools
import logging
import os
import secrets
import time

from orchestrator.clients.processes import identify
from orchestrator.errors import ClusterctlError, Failed, Unreachable
from orchestrator.frameworks import framework
from orchestrator.models.framework import Checkpoint
from orchestrator.models.run import RunRecord
from orchestrator.models.run_status import Attempt
from orchestrator.provision import host_records, preflight
from orchestrator.runs import checkpoints, diagnosis, resume_point, stacks
from orchestrator.store.home import write_whole
from orchestrator.store.runs import RunStore, write_log_at
from orchestrator.supervisor import launch_error, verdicts, waiting
from orchestrator.supervisor.attempt import AttemptMonitor
from orchestrator.supervisor.backend import Backend
from orchestrator.supervisor.checkpoint_care import note_newest
from orchestrator.supervisor.errors import (
    AttemptFailed,
    BackInQueue,
    FatalError,
    Hang,
    HangAfterError,
    NotFinite,
)
from orchestrator.supervisor.events import record_event
from orchestrator.supervisor.job_follower import LogCopy
from orchestrator.util.durations import format_duration
from orchestrator.util.parallel import within
from orchestrator.util.polling import Wait

log = logging.getLogger(__name__)
_PAUSE_SECONDS, _PAUSE_AFTER_A_CHECK_SECONDS = 10, 600
_JOB_STOPS_SECONDS, _LONGEST_TRY_SECONDS = 60, 240


class Supervisor:
    def __init__(self, run: RunStore, backend: Backend) -> None:
        self._run, self._backend = run, backend
        self._is_attached = False

    def mark_attached(self) -> None:
        if self._is_attached:
            return
        with self._run.editing() as record:
            record.status.supervisor = identify(os.getpid())
        self._is_attached = True

    def supervise(self) -> None:
        while not (record := self._run.read()).is_over:
            try:
                if record.is_queued:
                    self.mark_attached()
                    waiting.wait_for_turn(self._run)
                elif not record.status.history or record.status.history[-1].ended:
                    self.mark_attached()
                    self._begin_attempt()
                else:
                    self._watch_attempt()
            except BackInQueue:
                time.sleep(1)  # it may get the same hosts again at once, and must not spin
            except FatalError as reason:
                with contextlib.suppress(ClusterctlError, FatalError):
                    self._stop_jobs()
                self._run.finish("failed", str(reason))

    def stop(self) -> None:
        """Goes on until the jobs are stopped or their cluster is gone, so a stop is never a lie."""
        self.mark_attached()
        wait = Wait(None, interval=2)
        for _ in wait:
            try:
                record = self._run.read()
                if record.status.history and not record.status.history[-1].ended:
                    self._backend.raise_if_broken(wait.elapsed, 0)
                    self._stop_jobs()
                    # Steps and saves have gone on since the request.
                    monitor = AttemptMonitor(self._run, self._backend, self.mark_attached)
                    monitor.read_log(to_the_end=True)
                    monitor.checkpoints.finish()
                break
            except Unreachable as error:
                self._backend.disconnect()
                wait.report(f"cannot stop the job yet: {error}")
            except (AttemptFailed, FatalError):
                # The job may be alive in what is left, which therefore serves no next one.
                with self._run.editing() as record:
                    record.claim_cluster()
                break
        reason = self._run.read().status.stop_reason
        self._run.finish("stopped", reason or "it was stopped on request")

    def _stop_jobs(self) -> None:
        history = self._run.read().status.history
        if not history:
            return
        jobs, job_id = self._backend.jobs(), history[-1].job_id
        own = {job_id, f"{job_id}.prepare", f"{job_id}.image-check"}
        for _ in Wait(_JOB_STOPS_SECONDS):
            running = own & set(within(30, jobs.active_jobs))
            if not running:
                break
            for each in running:
                within(30, functools.partial(jobs.stop, each))
        else:
            raise Unreachable(
                f"{job_id} has not stopped", f"clusterctl stop --force {self._run.name}"
            )
        if history[-1].sent:
            LogCopy(job_id, self._run.log_file, history[-1].log_offset).fetch_rest(jobs)

    def _watch_attempt(self) -> None:
        monitor = AttemptMonitor(self._run, self._backend, self.mark_attached)
        try:
            job = monitor.to_the_end()
        except AttemptFailed as fault:
            self._end_attempt(fault)
            return
        except Failed as refusal:
            if len(self._run.read().status.history) == 1:
                raise FatalError(f"{refusal}\n  fix: {refusal.hint}") from refusal
            # The same job has been readied before, so this time the cluster is to blame.
            self._end_attempt(AttemptFailed("cluster", str(refusal)))
            return
        if job.status == "failed":
            # Ray appends the log's last lines to its message; they are in the stored log too.
            cause = job.message.partition(", last available logs")[0].strip()
            self._end_attempt(AttemptFailed("crash", f"the trainer failed: {cause}"))
            return
        monitor.checkpoints.finish()
        if job.status == "stopped":
            self._run.finish("stopped", "its job was stopped on the cluster")
        else:
            self._run.finish(*verdicts.of_clean_exit(self._run.read(), monitor.log_copy.problem))

    def _end_attempt(self, fault: AttemptFailed) -> None:
        run, root = self._run, None
        if fault.kind in ("crash", "hang") and not isinstance(fault, NotFinite):
            found = diagnosis.of_last_attempt(run, str(fault), only_the_end=True)
            root = next((each for each in found if each.rank not in ("warning", "fallback")), None)
        where = f" on {root.host}" if root and root.host else ""
        hint = f" ({root.category}{where})" if root else ""
        if isinstance(fault, Hang) and not isinstance(fault, HangAfterError):
            hint += self._dump_stacks()
        record_event(run, "fault", f"{fault}{hint}")
        waiting.note_fault(run, fault)
        rollback = verdicts.rollback_after(run, fault, root)
        with run.editing() as record:
            record.status.rollback = rollback
        verdicts.require_retry_can_help(record, fault, root)
        with run.editing() as record:
            record.status.went_back_from_non_finite |= isinstance(fault, NotFinite)
            record.status.set_recovering(
                fault.kind, verdicts.got_further_by_itself(record), fault.lost_hosts
            )

    def _dump_stacks(self) -> str:
        """The restart is about to destroy the only evidence of a hang."""
        record, disks = self._run.read(), self._backend.disks()
        if not disks:
            return ""
        found = stacks.collect(record, disks)
        write_whole(self._run.stacks_file(len(record.status.history)), found.text())
        return f"; {found.verdict()}"

    def _begin_attempt(self) -> None:
        run = self._run
        chosen = self._provision(run.read())
        step = chosen.step if chosen else None
        with run.editing() as record:
            record.status.continue_from(step)
        if step and record.progress.total_steps and step >= record.progress.total_steps:
            with run.editing() as record:
                record.progress.step = step
                record.status.finish("succeeded", "the last step was saved before the fault")
            return
        if record.status.failures > record.policy.retries:
            raise FatalError(_exhausted(record))
        command, number = record.spec.launch.command, len(record.status.history) + 1
        if chosen:
            path = f"{checkpoints.folder_of(record)}/{chosen.folder}"
            command = framework(record.spec.framework).resume_command(command, path)
            if record.spec.origin and step == record.spec.origin.step:
                command += record.spec.origin.first_words
        elif record.has_started and not record.spec.launch.resumes_itself:
            start = resume_point.given_step(record) or 0
            message = f"no checkpoint was due yet, so training starts again from step {start}"
            record_event(run, "recovery", message)
        size = run.log_file.stat().st_size if run.log_file.exists() else 0
        divider = f"\n---- clusterctl: attempt {number} ----\n".encode() if number > 1 else b""
        write_log_at(run.log_file, size, divider)
        attempt = Attempt(
            # A cluster remembers its jobs for longer than a run's name stays taken.
            job_id=f"{run.name}.attempt-{number}.{secrets.token_hex(4)}",
            command=command,
            hosts=record.cluster.hosts,
            log_offset=size + len(divider),
            resumed_from=step,
            checkpoint_folder=chosen.folder if chosen else None,
        )
        with run.editing() as record:
            record.status.add_attempt(attempt)
            record.progress.step, record.progress.non_finite = step, {}
        host_records.save(record)

    def _provision(self, record: RunRecord) -> Checkpoint | None:
        """A first attempt fails at once, while the user can still act. Later ones wait."""
        if record.has_started:
            return self._recover(record)
        if record.cluster.id is not None and not record.spec.origin:
            return None  # the supervisor before this one got that far
        try:
            return self._backend.provision(restart=False, doubt_fabric=False)
        except FatalError:
            raise
        except Exception as raised:  # a supervisor that tried again for ever would hold the GPUs
            error = launch_error.explain(self._run, raised)
            waiting.give_way(self._run, error)
            if not record.spec.is_local:
                launch_error.save(self._run, error)
            fix = f"\n  fix: {error.hint}" if error.hint else ""
            raise FatalError(f"{error}{fix}") from raised

    def _recover(self, record: RunRecord) -> Checkpoint | None:
        """The cheapest way first: the live cluster, a new one, a spare, or the host's return."""
        failures, fault = record.status.failures, record.status.history[-1].fault
        if failures > record.policy.retries and not self._has_new_checkpoint():
            raise FatalError(_exhausted(record))
        # A frozen process keeps its GPU, and only the end of its container is sure to free that.
        restart = fault in ("hang", "cluster", "host") or failures > 1
        doubt_fabric = failures > 1 or (fault == "host" and not record.spec.check_image)
        if not restart:
            # One whose steps were not finite is still running.
            with contextlib.suppress(ClusterctlError):
                self._stop_jobs()
        waited, last_kind = 0.0, None
        while True:
            began = time.monotonic()
            try:
                return self._backend.provision(restart=restart, doubt_fabric=doubt_fabric)
            except resume_point.NoCheckpoint as error:
                raise FatalError(f"it cannot be resumed: {error}") from error
            except ClusterctlError as error:
                if record.spec.is_local:
                    raise FatalError(str(error)) from error
                # Added up, since this machine may sleep through hours in which the hosts are back.
                waited += min(time.monotonic() - began, _LONGEST_TRY_SECONDS)
                waiting.give_way(self._run, error, is_late=waited > record.policy.host_timeout)
                if waited > record.policy.host_timeout:
                    raise FatalError(
                        f"no healthy cluster was available in {format_duration(waited)}: {error}"
                    ) from error
                # A message may hold numbers that change at each try, and its fix does not.
                if (kind := (type(error), error.hint)) != last_kind:
                    record_event(self._run, "waiting", f"waiting for the hosts: {error}")
                last_kind, restart = kind, True
                pause = _PAUSE_SECONDS
                if isinstance(error, preflight.FabricCheckFailed):
                    pause = _PAUSE_AFTER_A_CHECK_SECONDS
                seconds = min(pause, max(record.policy.host_timeout - waited, 1))
                time.sleep(seconds)
                waited += seconds

    def _has_new_checkpoint(self) -> bool:
        record = note_newest(self._run, self._backend)
        return record.policy.retries > 0 and record.status.failures == 0


def _exhausted(record: RunRecord) -> str:
    last = next(event.message for event in reversed(record.status.events) if event.kind == "fault")
    if not record.policy.retries:
        return last
    return f"{record.policy.retries} restarts in a row reached no new checkpoint; at last {last}"
