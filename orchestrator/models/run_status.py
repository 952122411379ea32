"""Where a run stands, its attempts, and the transitions between its states."""

from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Literal, get_args

from pydantic import BaseModel, Field

from orchestrator.models.warnings import RunWarning

EndState = Literal["succeeded", "failed", "stopped"]
State = Literal["queued", "preparing", "running", "recovering", EndState]
# A supervisor of the last release reads every run's file, and refuses a kind that is new to it.
FaultKind = Literal["crash", "hang", "cluster", "host"]
EventKind = Literal[
    "sent",
    "fault",
    "recovery",
    "waiting",
    "resumed",
    "resume",
    "contact",
    "reconnected",
    "webhook",
    "released",
    EndState,
]


def now() -> datetime:
    return datetime.now(timezone.utc)


class ProcessId(BaseModel):
    pid: int
    # With the pid, tells the process from a later one that got the same number.
    started: float
    # After a reboot, a service's processes may well get the same numbers at the same times.
    boot: str | None = None


class Attempt(BaseModel):
    job_id: str
    command: list[str]
    hosts: list[str]
    # Where its output begins in the run's log.
    log_offset: int
    # The step of the checkpoint that it was told to continue from.
    resumed_from: int | None = None
    checkpoint_folder: str | None = None
    sent: datetime | None = None
    # The last step that it reported, and when that was seen.
    step: int | None = None
    progressed: datetime | None = None
    ended: datetime | None = None
    fault: FaultKind | None = None
    lost_hosts: list[str] = []
    # Where its log ends in steps that are not finite, the first of them.
    non_finite_since: int | None = None


class Event(BaseModel):
    time: datetime = Field(default_factory=now)
    kind: EventKind
    message: str


class QueueWait(BaseModel):
    since: datetime = Field(default_factory=now)
    until: datetime | None = None


class Rollback(BaseModel, frozen=True):
    """Keeps the next attempt from the newest checkpoint."""

    at_most: int
    # Why the later ones are skipped.
    reason: str
    healthy_only: bool = False
    by_user: bool = False


class RunStatus(BaseModel):
    """Where a run stands. Only the methods below change its state; docs/runs.md has the diagram.

    A command may end a run while its supervisor is still writing, so an ended run ignores every
    transition but `reopen`.
    """

    state: State = "preparing"
    reason: str | None = None
    ended: datetime | None = None
    history: list[Attempt] = []
    events: list[Event] = []
    waits: list[QueueWait] = []
    warnings: list[RunWarning] = []
    warnings_posted: int = 0
    # The newest checkpoint that was seen complete, and the newest with a copy on a second host.
    checkpoint_step: int | None = None
    mirrored_step: int | None = None
    # The furthest that was exported or downloaded to this machine.
    saved_step: int | None = None
    # What keeps checkpoints from being mirrored or pruned.
    checkpoint_problem: str | None = None
    # The furthest that any checkpoint has got, and the faults since.
    furthest_step: int = 0
    failures: int = 0
    rollback: Rollback | None = None
    # From `resume` until its attempt begins.
    is_reopened: bool = False
    went_back_from_non_finite: bool = False
    # The longest time between two steps, without saving and validation.
    longest_step_seconds: float = 0
    # On adoption it is set once the job has been looked at, so that the record is current.
    supervisor: ProcessId | None = None
    out_of_contact: bool = False
    stop_requested: bool = False
    stop_reason: str | None = None
    # What is left to do when the run has ended. A new run has no cluster to release yet.
    notified: bool = False
    released: bool = True

    @property
    def is_over(self) -> bool:
        return self.state in get_args(EndState)

    @property
    def has_unsaved_work(self) -> bool:
        return (self.checkpoint_step or 0) > (self.saved_step or 0)

    def note_saved(self, step: int) -> None:
        self.saved_step = max(step, self.saved_step or 0)

    def set_queued(self, *, keeps_place: bool) -> None:
        if self.is_over:
            return
        self.state = "queued"
        if keeps_place and self.waits:
            self.waits[-1].until = None
        else:
            self.waits.append(QueueWait())

    def leave_queue(self) -> None:
        if self.state == "queued":
            self.state = "recovering" if self.history else "preparing"
            self.waits[-1].until = now()

    def add_attempt(self, attempt: Attempt) -> None:
        if not self.is_over:
            self.history.append(attempt)
            self.rollback, self.is_reopened = None, False

    def set_running(self, attempt: Attempt) -> None:
        """The last attempt's job is submitted, and has got as far as `attempt` says."""
        if not self.is_over:
            self.state, self.history[-1] = "running", attempt

    def set_recovering(
        self, fault: FaultKind, got_further: bool, lost_hosts: Sequence[str] = ()
    ) -> None:
        if self.is_over:
            return
        self.state, self.out_of_contact = "recovering", False
        self.history[-1].ended, self.history[-1].fault = now(), fault
        self.history[-1].lost_hosts = list(lost_hosts)
        self.failures = 1 if got_further else self.failures + 1

    def request_stop(self, reason: str | None = None) -> None:
        if not self.is_over:
            self.stop_requested, self.stop_reason = True, reason

    def finish(self, state: EndState, reason: str | None = None) -> None:
        if self.is_over:
            return
        if self.state == "queued":
            self.waits[-1].until = now()
        self.state, self.reason, self.ended = state, reason, now()
        self.events.append(Event(kind=state, message=reason or f"the run has {state}"))
        for attempt in self.history:
            attempt.ended = attempt.ended or self.ended

    def reopen(self, checkpoint_step: int | None) -> None:
        self.state, self.reason, self.ended = "recovering", None, None
        self.failures, self.checkpoint_step = 0, checkpoint_step
        self.furthest_step, self.went_back_from_non_finite = checkpoint_step or 0, False
        self.is_reopened = True
        self.stop_requested = self.notified = False
        self.events.append(Event(kind="resume", message="resumed on request"))

    def reach_checkpoint(self, step: int | None) -> None:
        """Steps that are lost again at the next fault are no progress; a checkpoint is."""
        if step is not None and step > (self.checkpoint_step or 0):
            self.checkpoint_step = step
            # After a rollback, saving the same step again must not renew the retries.
            if step > self.furthest_step:
                self.furthest_step, self.failures = step, 0

    def continue_from(self, step: int | None) -> None:
        """A checkpoint from before the last fault, seen only now, does not undo that fault."""
        had_fault = self.failures > 0
        self.reach_checkpoint(step)
        if had_fault:
            self.failures = max(self.failures, 1)
        self.checkpoint_step = step
        if (self.mirrored_step or 0) > (step or 0):
            self.mirrored_step = None
        if (self.saved_step or 0) > (step or 0):
            self.saved_step = None

    def mark_notified(self) -> None:
        """Like `mark_released`, this is void if the run has been resumed meanwhile."""
        if self.is_over:
            self.notified = True

    def mark_released(self) -> None:
        if self.is_over:
            self.released = True
