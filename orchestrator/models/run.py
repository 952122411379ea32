"""What is kept about a run: enough for a new supervisor to carry on where another has died."""

import getpass
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel, Field

from orchestrator.models.framework import Launch, Source
from orchestrator.models.run_status import (
    EndState,
    Event,
    ProcessId,
    RunStatus,
    State,
    now,
)
from orchestrator.models.slot import Slot
from orchestrator.models.warnings import RunWarning, WarningKind


class Policy(BaseModel):
    """Times are in seconds."""

    # Restarts in a row with no new checkpoint in between.
    retries: int = 3
    startup_timeout: float = 1800
    # None learns it from the run's own pace.
    step_timeout: float | None = None
    host_timeout: float = 6 * 3600
    # 0 keeps them all.
    keep_checkpoints: int = 2
    idle_timeout: float = 300
    mirror: bool = True
    stop_on: list[WarningKind] = []


class FabricCheckOptions(BaseModel, frozen=True):
    min_busbw: float | None = None
    image: str | None = None
    binary: str | None = None


class Origin(BaseModel, frozen=True):
    """The checkpoint of another run, from which one starts."""

    version: Literal[1] = 1
    run: str
    step: int
    # Of that run.
    framework: str
    gpus: int
    command: list[str]
    total_steps: int | None
    model: str | None = None
    # Set for a downloaded copy.
    source: Source | None = None
    # What an attempt's command needs more while it starts from there.
    first_words: list[str] = []

    @classmethod
    def of(cls, record: "RunRecord", step: int, model: Source | None = None) -> "Origin":
        # A branch's first checkpoint holds the optimizer of the run that saved it.
        earlier = record.spec.origin
        saver = earlier if earlier and earlier.step == step else record.spec.launch
        return cls(
            run=record.name,
            step=step,
            framework=record.spec.framework,
            gpus=record.spec.nodes * record.spec.gpus_per_node,
            command=saver.command,
            total_steps=record.progress.total_steps,
            model=model.location if model else None,
        )

    def __str__(self) -> str:
        return f"{self.run}:{self.step}"


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # in a container, a user may have only a number
        return "unknown"


class RunSpec(BaseModel, frozen=True):
    """What was asked for: all that any attempt needs to build its cluster and start its job."""

    recipe: str
    framework: str
    # Equal for two submits that ask for the same job.
    request: str
    launch: Launch
    checkpoint_dir: str
    # These two are None for a run on this machine.
    fleet: str | None = None
    image: str | None = None
    nodes: int = 1
    gpus_per_node: int = 1
    # The recipe's variables, the user's, and the names of those that travel as secrets.
    env: dict[str, str] = {}
    user_env: dict[str, str] = {}
    secrets: list[str] = []
    # By purpose: model, data, eval_data, files and source.
    sources: dict[str, Source] = {}
    exclude: list[str] = []
    gate: FabricCheckOptions | None = None
    check_image: bool = False
    owner: str = Field(default_factory=user_name)
    origin: Origin | None = None
    volumes: list[str] = []
    # Requirements, and the path at which the job finds them.
    pip: list[str] = []
    packages_dir: str | None = None

    @property
    def is_local(self) -> bool:
        return self.fleet is None

    @property
    def all_sources(self) -> list[Source]:
        downloaded = self.origin.source if self.origin else None
        return [*self.sources.values(), *filter(None, [downloaded])]


class RunProgress(BaseModel):
    """What the trainer's log has said so far."""

    step: int | None = None
    total_steps: int | None = None
    recent_rewards: list[float] = []
    # The first validation score and the latest, by step.
    validations: dict[int, float] = {}
    loss: float | None = None
    tokens_per_gpu_second: float | None = None
    seconds_left: float | None = None
    step_seconds: float | None = None
    # JSON has no NaN, so the latest reward or loss stands here, as text, while it is not finite.
    non_finite: dict[str, str] = {}

    @property
    def reward(self) -> float | None:
        if "reward" in self.non_finite:
            return float(self.non_finite["reward"])
        return self.recent_rewards[-1] if self.recent_rewards else None


class RunCluster(BaseModel):
    """What the run holds: hosts and a dstack task, or a Ray node on this machine."""

    # dstack's id for the task, or a local node's own. None while one is being started.
    id: str | None = None
    # The id of the last cluster whose nodes were prepared.
    prepared_id: str | None = None
    hosts: list[str] = []
    # The hosts that no other run may have. None for a run that never went through the queue.
    reserved: list[str] | None = None
    slot: int = 1
    checkpoints_shared: bool = False
    # By host: where the disk with the run's checkpoints was mounted when the host joined.
    mount_points: dict[str, str] = {}
    # No fabric check came before this cluster, so its image check has to stand for one.
    is_fabric_unmeasured: bool = False
    # What the image's name meant at the first attempt, which every later one uses too.
    image_digests: list[str] = []
    # The same for the versions of its `pip` packages.
    package_pins: list[str] | None = None
    metrics_url: str | None = None
    dashboard_port: int | None = None
    ray_daemon: ProcessId | None = None


class QueueRequest(BaseModel):
    """How the run asks for hosts."""

    priority: int = 0
    may_wait: bool = True
    # The hosts that hold the checkpoint which it continues from.
    required: list[str] = []
    # It was submitted while too few hosts were in service, and so checks the failed ones anew.
    tries_failed: bool = False
    # It gave its hosts up after a fault, and goes first.
    is_recovering: bool = False
    # No spare can stand in for the host that it has lost.
    needs_own_hosts: bool = False


class QueuePlace(BaseModel, frozen=True):
    position: int
    waiting_for: str

    def __str__(self) -> str:
        return f"number {self.position} in the queue, and waits for {self.waiting_for}"


class RunSummary(BaseModel, frozen=True):
    """What scripts, webhooks and the Python API rely on."""

    name: str
    recipe: str
    framework: str
    state: State
    reason: str | None
    created: datetime
    ended: datetime | None
    attempts: int
    events: list[Event]
    warnings: list[RunWarning]
    out_of_contact: bool
    step: int | None
    total_steps: int | None
    reward: float | None
    recent_rewards: list[float]
    loss: float | None
    tokens_per_gpu_second: float | None
    seconds_left: float | None
    checkpoint_dir: str
    checkpoint_step: int | None
    mirrored_step: int | None
    fleet: str | None
    hosts: list[str]
    image: str | None
    image_digests: list[str]
    metrics_url: str | None
    command: list[str]
    owner: str
    outputs_dir: str | None
    priority: int
    # Both None unless it is queued.
    queue_position: int | None
    waiting_for: str | None


def _seconds_after(since: datetime, periods: Iterable[tuple[datetime, datetime]]) -> float:
    return sum(max((end - max(start, since)).total_seconds(), 0) for start, end in periods)


class RunRecord(BaseModel):
    name: str
    created: datetime = Field(default_factory=now)
    spec: RunSpec
    policy: Policy = Field(default_factory=Policy)
    status: RunStatus = Field(default_factory=RunStatus)
    progress: RunProgress = Field(default_factory=RunProgress)
    cluster: RunCluster = Field(default_factory=RunCluster)
    queue: QueueRequest = Field(default_factory=QueueRequest)
    # It follows from the other runs, so it is not stored.
    place: QueuePlace | None = Field(default=None, exclude=True)

    @property
    def is_over(self) -> bool:
        return self.status.is_over

    @property
    def is_queued(self) -> bool:
        return self.status.state == "queued"

    @property
    def slot(self) -> Slot:
        return Slot(str(self.spec.fleet), self.cluster.slot)

    @property
    def is_starting_cluster(self) -> bool:
        """Whichever task is in its slot is then its own."""
        return self.cluster.id is None and not self.status.released

    @property
    def held_hosts(self) -> list[str]:
        """Once it has ended, a next run may take its cluster over, but not a half-started one."""
        lingers = not self.status.released and (self.spec.is_local or self.cluster.id is None)
        if self.is_queued or (self.is_over and not lingers):
            return []
        return self.cluster.hosts if self.cluster.reserved is None else self.cluster.reserved

    @property
    def wants_hosts(self) -> bool:
        """To start, or in place of any that it has lost."""
        if self.status.state == "recovering" and not self.queue.needs_own_hosts:
            return bool(self.cluster.reserved)
        return self.is_queued

    @property
    def has_waited(self) -> bool:
        """Since its user last submitted or resumed it."""
        waits = self.status.waits
        return bool(waits) and waits[-1].since >= self._starts()[-1]

    def enter_queue(self, *, keeps_place: bool = False) -> None:
        self.status.set_queued(keeps_place=keeps_place)
        self.cluster.reserved = []

    def return_to_queue(self, *, is_recovering: bool) -> None:
        self.enter_queue(keeps_place=self.has_waited and not is_recovering)
        self.queue.tries_failed, self.queue.is_recovering = False, is_recovering

    def take_hosts(self, hosts: Sequence[str], slot: int) -> None:
        if not self.is_over:
            self.status.leave_queue()
            self.cluster.reserved, self.cluster.slot = list(hosts), slot

    @property
    def needs_supervisor(self) -> bool:
        return not (self.is_over and self.status.notified and self.status.released)

    @property
    def has_started(self) -> bool:
        """It has had a cluster and an attempt on it."""
        return bool(self.status.history)

    @property
    def attempts(self) -> int:
        return max(len(self.status.history), 1)

    @property
    def is_in_users_hands(self) -> bool:
        """It has ended or was just resumed, so its user may have moved its checkpoints."""
        return self.is_over or self.status.is_reopened

    @property
    def mirrors(self) -> bool:
        """Whether each checkpoint is to have a copy on a second host."""
        return self.policy.mirror and self.spec.nodes > 1 and not self.cluster.checkpoints_shared

    @property
    def hosts_used(self) -> list[str]:
        """Those that may hold files of it, the present ones first."""
        earlier = (host for attempt in self.status.history for host in attempt.hosts)
        return list(dict.fromkeys([*self.cluster.hosts, *earlier]))

    @property
    def outputs_dir(self) -> str | None:
        """A command's is the folder that it was given."""
        launch = self.spec.launch
        return launch.outputs_dir if launch.reports_steps else self.spec.checkpoint_dir

    @property
    def is_unsaved(self) -> bool:
        """A command's checkpoints cannot be seen, so it may always have some."""
        is_command = not self.spec.launch.reports_steps
        return self.has_started and (self.status.has_unsaved_work or is_command)

    def _starts(self) -> list[datetime]:
        return [self.created, *(each.time for each in self.status.events if each.kind == "resume")]

    def active_seconds(self, since: datetime) -> float:
        """From `submit` and from each `resume` to the end that followed, but for the queue."""
        ends = [each.time for each in self.status.events if each.kind in get_args(EndState)]
        periods = zip(self._starts(), [*ends, now()], strict=False)
        return _seconds_after(since, periods) - self.queued_seconds(since)

    def queued_seconds(self, since: datetime) -> float:
        return _seconds_after(since, [(w.since, w.until or now()) for w in self.status.waits])

    def claim_cluster(self, cluster_id: str | None = None) -> None:
        """The run must release it. With no id, that is whichever cluster it is about to start."""
        if cluster_id:
            self.queue.needs_own_hosts = False
        self.cluster.id, self.status.released = cluster_id, False

    def leave_machine(self) -> None:
        """For a run that has ended. Its supervisor and its dstack server stay behind."""
        status, cluster = self.status, self.cluster
        status.supervisor, status.notified, status.released = None, True, True
        cluster.id = cluster.prepared_id = cluster.metrics_url = None
        cluster.reserved, cluster.slot = [], 1

    def summary(self) -> RunSummary:
        parts = (self, self.spec, self.status, self.progress, self.cluster)
        return RunSummary.model_validate(
            {
                **{name: value for part in parts for name, value in part},
                "reward": self.progress.reward,
                "attempts": self.attempts,
                "priority": self.queue.priority,
                "queue_position": self.place and self.place.position,
                "waiting_for": self.place and self.place.waiting_for,
                "outputs_dir": self.outputs_dir,
                "command": self.spec.launch.command,
            }
        )
