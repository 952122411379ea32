"""Has an attempt's checkpoints looked after: by the keeper on the hosts, or else from here."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable

from orchestrator.clients.jobs.base import Jobs
from orchestrator.clients.keeper import KeeperStatus
from orchestrator.errors import ClusterctlError, Unreachable
from orchestrator.frameworks import framework
from orchestrator.models.framework import Step
from orchestrator.models.run import RunRecord
from orchestrator.node.checkpoints.service import Settings
from orchestrator.node.checkpoints.step_health import StepHealth
from orchestrator.runs import checkpoints, resume_point
from orchestrator.store.runs import RunStore
from orchestrator.supervisor.backend import Backend
from orchestrator.supervisor.errors import AttemptFailed
from orchestrator.util.parallel import within
from orchestrator.util.polling import Wait

log = logging.getLogger(__name__)
_LOOK_SECONDS, _KEEPER_SECONDS, _SOON_SECONDS = 300, 60, 3
# A large last checkpoint is mirrored after the run has ended, while its containers are kept.
_FINISH_SECONDS = 20
_STALLED_DISK_SECONDS = 20


class CheckpointCare:
    def __init__(self, run: RunStore, backend: Backend) -> None:
        self._run, self._backend, self._record = run, backend, run.read()
        self._attempt = self._record.status.history[-1]
        self._health = StepHealth()
        self._unfinished: set[str] = set()
        self._looker: threading.Thread | None = None
        self._wants_look, self._looked = False, time.monotonic()
        self._ask_keeper_at = 0.0
        # None until the containers have been asked.
        self._has_keeper: bool | None = None
        self._restoring: Wait | None = None

    def is_restored(self, jobs: Jobs) -> bool:
        """Whether each host has all that it will load. Comes before the trainer is sent."""
        record, folder = self._record, self._attempt.checkpoint_folder
        if (
            not folder
            or record.cluster.checkpoints_shared
            or not (keeper := self._backend.keeper())
        ):
            return True
        if self._restoring is None:
            keeper.start(self._settings(jobs, restore=folder))
            self._restoring = Wait(None)
        status = keeper.status()
        if status.report.is_restored:
            return True
        step = self._attempt.resumed_from
        if not status.is_running:
            cause = status.report.problem or "the keeper has ended"
            raise AttemptFailed(
                "cluster", f"step {step} could not be copied to every host: {cause}"
            )
        if self._restoring.elapsed > _SOON_SECONDS:
            self._restoring.report(
                f"copying the checkpoint of step {step} to the hosts that lack it"
            )
        return False

    def _settings(self, jobs: Jobs, restore: str | None = None) -> Settings:
        record, attempt = self._record, self._attempt
        hosts = list(self._backend.addresses().items())
        return Settings(
            job_id=attempt.job_id,
            log_file=jobs.log_file(attempt.job_id),
            folder=checkpoints.folder_of(record),
            node_module=str(framework(record.spec.framework).node_module),
            hosts=dict(hosts[:1] if record.cluster.checkpoints_shared else hosts),
            keep=record.policy.keep_checkpoints,
            mirror=record.mirrors,
            restore=restore,
            restore_whole=resume_point.needs_whole(
                record, attempt.resumed_from or 0, attempt.hosts
            ),
        )

    def take_step(self, step: Step) -> None:
        self._health.read(step)
        # Some trainers report a step before they save it, and some also save when an epoch ends.
        every = self._record.spec.launch.save_every
        if step.saving_seconds is not None or (every and step.number % every < 2):
            self._wants_look = True
            self._ask_keeper_at = min(self._ask_keeper_at, time.monotonic() + _SOON_SECONDS)
        self._wants_look |= time.monotonic() - self._looked > _LOOK_SECONDS

    def each_probe(self, jobs: Jobs) -> None:
        if time.monotonic() >= self._ask_keeper_at:
            self._ask_keeper_at = time.monotonic() + _KEEPER_SECONDS
            with contextlib.suppress(Unreachable):
                self._keep_keeper_running(jobs)
        if self._wants_look and not (self._looker and self._looker.is_alive()):
            self._wants_look, self._looked = False, time.monotonic()
            self._looker = threading.Thread(target=self._look_later, daemon=True)
            self._looker.start()

    def _keep_keeper_running(self, jobs: Jobs) -> None:
        keeper = self._backend.keeper()
        self._has_keeper = keeper is not None
        if keeper is None:
            return
        if not self._take_report(keeper.status()):
            self._ask_keeper_at = min(self._ask_keeper_at, time.monotonic() + _SOON_SECONDS * 3)
        keeper.start(self._settings(jobs))

    def _take_report(self, keeper: KeeperStatus) -> bool:
        """Returns whether the keeper has caught up."""
        status, report = self._run.read().status, keeper.report
        mirrored = report.mirrored_step if self._record.mirrors else None
        mirrored = status.mirrored_step if mirrored is None else mirrored
        if (mirrored, report.problem) != (status.mirrored_step, status.checkpoint_problem):
            with self._run.editing() as record:
                record.status.mirrored_step = mirrored
                record.status.checkpoint_problem = report.problem
            if report.problem and not status.checkpoint_problem:
                log.warning("checkpoints are not being looked after: %s", report.problem)
        return not self._record.mirrors or mirrored == status.checkpoint_step

    def _look_later(self) -> None:
        with contextlib.suppress(OSError):
            self._wants_look |= not self._look()

    def _look(self) -> bool:
        """False when a host is away, so that it has to be done later."""
        if self._has_keeper is False:
            return _note_newest(self._run, self._backend, self._prune)
        return _note_newest(self._run, self._backend)

    def _prune(self, disks: checkpoints.Disks, record: RunRecord) -> int | None:
        return checkpoints.prune(disks, record, self._health, self._unfinished)

    def finish(self) -> None:
        """After the job's own end, or a stop. No stalled disk can hold that up."""
        with contextlib.suppress(ClusterctlError):
            keeper = self._backend.keeper()
            self._has_keeper = keeper is not None
            if keeper:
                # It has not been started yet if the job has ended with no one watching.
                keeper.start(self._settings(self._backend.jobs()))
                for _ in Wait(_FINISH_SECONDS):
                    if not (status := keeper.finish()).is_running:
                        break
                self._take_report(status)
        with contextlib.suppress(Unreachable):
            within(_STALLED_DISK_SECONDS, self._last_look)

    def _last_look(self) -> None:
        if self._looker:
            self._looker.join()
        for _ in Wait(15):  # a supervisor that has just started is still connecting
            if self._look():
                return


def note_newest(run: RunStore, backend: Backend) -> RunRecord:
    with contextlib.suppress(Unreachable):
        within(_STALLED_DISK_SECONDS, lambda: _note_newest(run, backend))
    return run.read()


def _note_newest(
    run: RunStore,
    backend: Backend,
    look: Callable[[checkpoints.Disks, RunRecord], int | None] = checkpoints.newest_step,
) -> bool:
    disks, before = backend.disks(), run.read()
    if disks is None or not before.spec.launch.reports_steps:
        return disks is not None
    try:
        newest = look(disks, before)
    except ClusterctlError as error:
        log.warning("the checkpoints could not be looked at: %s", error)
        return True
    with run.editing() as record:
        # A slow look must not bring back what a later attempt has set aside.
        if len(record.status.history) == len(before.status.history):
            record.status.reach_checkpoint(newest)
    return True
