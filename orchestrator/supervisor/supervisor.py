"""A run from its record to its end. Every step can be taken up again from the record alone."""

import contextlib
import functools
import logging
import os
import time

from orchestrator.clients.processes import identify
from orchestrator.errors import ClusterctlError, Failed, Unreachable
from orchestrator.frameworks import framework
from orchestrator.models.framework import Checkpoint
from orchestrator.models.run import Attempt, RunRecord, now
from orchestrator.provision import preflight
from orchestrator.runs import checkpoints, diagnosis
from orchestrator.store.runs import RunStore, write_log_at
from orchestrator.supervisor.attempt import AttemptMonitor, prune
from orchestrator.supervisor.backend import Backend
from orchestrator.supervisor.errors import AttemptFailed, FatalError
from orchestrator.supervisor.events import record_event
from orchestrator.util.durations import format_duration
from orchestrator.util.parallel import within
from orchestrator.util.polling import Wait

log = logging.getLogger(__name__)
_PAUSE_SECONDS, _PAUSE_AFTER_A_CHECK_SECONDS = 10, 600
_JOB_STOPS_SECONDS = 60


class Supervisor:
    def __init__(self, run: RunStore, backend: Backend) -> None:
        self._run, self._backend = run, backend
        self.mark_attached = functools.cache(self._sign)

    def _sign(self) -> None:
        with self._run.editing() as record:
            record.supervisor = identify(os.getpid())

    def supervise(self) -> None:
        while not (record := self._run.read()).is_over:
            try:
                if not record.history or record.history[-1].ended:
                    self.mark_attached()
                    self._begin_attempt()
                else:
                    self._watch_attempt()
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
                if record.history and not record.history[-1].ended:
                    self._backend.raise_if_broken(wait.elapsed, 0)
                    self._stop_jobs()
                    # Steps and saves have gone on since the request.
                    AttemptMonitor(self._run, self._backend, self.mark_attached).read_log(
                        to_the_end=True
                    )
                    prune(self._run, self._backend, only_look=True)
                break
            except Unreachable as error:
                self._backend.disconnect()
                wait.report(f"cannot stop the job yet: {error}")
            except (AttemptFailed, FatalError):
                break
        self._run.finish("stopped", "it was stopped on request")

    def _stop_jobs(self) -> None:
        history = self._run.read().history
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
            raise Unreachable(f"{job_id} has not stopped", "clusterctl ray down --force")
        if history[-1].sent:
            text = within(120, functools.partial(jobs.log, job_id))
            write_log_at(self._run.log_file, history[-1].log_offset, text)

    def _watch_attempt(self) -> None:
        try:
            job = AttemptMonitor(self._run, self._backend, self.mark_attached).to_the_end()
        except AttemptFailed as fault:
            self._end_attempt(fault)
            return
        except Failed as refusal:
            if len(self._run.read().history) == 1:
                raise FatalError(f"{refusal}\n  fix: {refusal.hint}") from refusal
            # The same job has been readied before, so this time the cluster is to blame.
            self._end_attempt(AttemptFailed("cluster", str(refusal)))
            return
        if job.status == "succeeded":
            for _ in Wait(15):  # a supervisor that has just started is still connecting
                if prune(self._run, self._backend):
                    break
            self._run.finish("succeeded")
        elif job.status == "stopped":
            self._run.finish("stopped", "its job was stopped on the cluster")
        else:
            # Ray appends the log's last lines to its message; they are in the stored log too.
            cause = job.message.partition(", last available logs")[0].strip()
            self._end_attempt(AttemptFailed("crash", f"the trainer failed: {cause}"))

    def _end_attempt(self, fault: AttemptFailed) -> None:
        found = diagnosis.of_last_attempt(self._run, str(fault))
        root = next((each for each in found if each.rank not in ("warning", "fallback")), None)
        where = f" on {root.host}" if root and root.host else ""
        hint = f" ({root.category}{where})" if root and fault.kind in ("crash", "hang") else ""
        record_event(self._run, "fault", f"{fault}{hint}")
        if root and fault.kind == "crash":
            if not root.retryable:
                raise FatalError(f"a retry cannot help: {root.cause}")
            if (
                root.rank == "unknown"
                and self._run.read().step is None
                and self._run.read().job.launch.reports_steps
                and not self._run.read().history[1:]
            ):
                last_line = root.evidence.splitlines()[-1]
                raise FatalError(f"the trainer failed before its first step: {last_line}")
        with self._run.editing() as record:
            record.history[-1].ended, record.history[-1].fault = now(), fault.kind
            record.failures = 1 if _got_further_by_itself(record) else record.failures + 1
            record.out_of_contact = False
            record.state = record.state if record.is_over else "recovering"

    def _begin_attempt(self) -> None:
        run, record = self._run, self._run.read()
        is_first = not record.history and record.cluster_id is not None
        chosen = None if is_first else self._recover(record)
        with run.editing() as record:
            before = record.failures
            record.reach_checkpoint(chosen.step if chosen else None)
            # A checkpoint from before the fault, seen only now, does not undo that fault.
            record.failures = max(record.failures, min(before, 1))
        if chosen and record.total_steps and chosen.step >= record.total_steps:
            run.update(step=chosen.step)
            run.finish("succeeded", "the last step was saved before the fault")
            return
        if record.failures > record.policy.retries:
            raise FatalError(_exhausted(record))
        command, number = record.job.launch.command, len(record.history) + 1
        if chosen:
            path = f"{checkpoints.folder_of(record)}/{chosen.folder}"
            command = framework(record.framework).resume_command(command, path)
        elif record.history and not record.job.launch.resumes_itself:
            record_event(
                run, "recovery", "no checkpoint was due yet, so training starts again from step 0"
            )
        size = run.log_file.stat().st_size if run.log_file.exists() else 0
        divider = f"\n---- clusterctl: attempt {number} ----\n".encode() if record.history else b""
        write_log_at(run.log_file, size, divider)
        attempt = Attempt(
            job_id=f"{run.name}.attempt-{number}" if record.history else run.name,
            command=command,
            hosts=record.hosts,
            log_offset=size + len(divider),
            resumed_from=chosen.step if chosen else None,
        )
        run.update(history=[*record.history, attempt], step=attempt.resumed_from)

    def _recover(self, record: RunRecord) -> Checkpoint | None:
        """The cheapest way first: the live cluster, a new one, a spare, or the host's return."""
        if record.failures > record.policy.retries and not self._has_new_checkpoint():
            raise FatalError(_exhausted(record))
        fault = record.history[-1].fault if record.history else None
        # A frozen process keeps its GPU, and only the end of its container is sure to free that.
        restart = fault in ("hang", "cluster", "host") or record.failures > 1
        doubt_fabric = fault == "host" or record.failures > 1
        wait, last_trouble = Wait(None), ""
        while True:
            try:
                return self._backend.recover(restart, doubt_fabric)
            except checkpoints.NoCheckpoint as error:
                raise FatalError(f"it cannot be resumed: {error}") from error
            except ClusterctlError as error:
                if record.fleet is None:
                    raise FatalError(str(error)) from error
                if wait.elapsed > record.policy.host_timeout:
                    waited = format_duration(wait.elapsed)
                    raise FatalError(
                        f"no healthy cluster was available in {waited}: {error}"
                    ) from error
                # By its start, since the end of a message may hold figures that keep changing.
                if str(error)[:40] != last_trouble:
                    record_event(self._run, "waiting", f"waiting for the hosts: {error}")
                last_trouble, restart = str(error)[:40], True
                pause = (
                    _PAUSE_AFTER_A_CHECK_SECONDS
                    if isinstance(error, preflight.FabricCheckFailed)
                    else _PAUSE_SECONDS
                )
                time.sleep(min(pause, max(record.policy.host_timeout - wait.elapsed, 1)))

    def _has_new_checkpoint(self) -> bool:
        prune(self._run, self._backend)
        record = self._run.read()
        return record.policy.retries > 0 and record.failures == 0


def _got_further_by_itself(record: RunRecord) -> bool:
    """The checkpoints of a command cannot be seen, so its steps or its time show progress."""
    *earlier, last = record.history
    if not record.job.launch.resumes_itself:
        return False
    if last.step is not None:
        return last.step > max((each.step or 0 for each in earlier), default=0)
    return (now() - (last.sent or now())).total_seconds() > record.policy.startup_timeout


def _exhausted(record: RunRecord) -> str:
    last = next(event.message for event in reversed(record.events) if event.kind == "fault")
    if not record.policy.retries:
        return last
    return f"{record.policy.retries} restarts in a row reached no new checkpoint; at last {last}"
