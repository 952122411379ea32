"""What is kept about a run: enough for a new supervisor to carry on where another has died."""

from datetime import datetime, timezone
from typing import Literal

from pydantic import BaseModel, Field

from orchestrator.models.framework import Launch, Source

State = Literal["preparing", "running", "recovering", "succeeded", "failed", "stopped"]


def now() -> datetime:
    return datetime.now(timezone.utc)


class ProcessId(BaseModel):
    pid: int
    # With the pid, tells the process from a later one that got the same number.
    started: float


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


class FabricCheckOptions(BaseModel):
    min_busbw: float | None = None
    image: str | None = None
    binary: str | None = None


class RunSpec(BaseModel):
    """What was asked for, so that the run's cluster can be built again."""

    launch: Launch
    nodes: int = 1
    gpus_per_node: int = 1
    # The recipe's variables, the user's, and the names of those that travel as secrets.
    env: dict[str, str] = {}
    user_env: dict[str, str] = {}
    secrets: list[str] = []
    # By purpose: model, data, eval_data and files.
    sources: dict[str, Source] = {}
    exclude: list[str] = []
    gate: FabricCheckOptions | None = None
    check_image: bool = False


class Attempt(BaseModel):
    job_id: str
    command: list[str]
    hosts: list[str]
    # Where its output begins in the run's log.
    log_offset: int
    # The step of the checkpoint that it was told to continue from.
    resumed_from: int | None = None
    sent: datetime | None = None
    # The last step that it reported, and when that was seen.
    step: int | None = None
    progressed: datetime | None = None
    ended: datetime | None = None
    fault: Literal["crash", "hang", "cluster", "host"] | None = None


class Event(BaseModel):
    time: datetime = Field(default_factory=now)
    kind: str
    message: str


class RunRecord(BaseModel):
    version: Literal[1] = 1
    name: str
    recipe: str
    framework: str
    # Equal for two submits that ask for the same job.
    request: str
    job: RunSpec
    policy: Policy = Field(default_factory=Policy)
    checkpoint_dir: str
    created: datetime = Field(default_factory=now)

    state: State = "preparing"
    reason: str | None = None
    ended: datetime | None = None
    history: list[Attempt] = []
    events: list[Event] = []
    step: int | None = None
    total_steps: int | None = None
    recent_rewards: list[float] = []
    # The first validation score and the latest, by step.
    validations: dict[int, float] = {}
    loss: float | None = None
    tokens_per_gpu_second: float | None = None
    seconds_left: float | None = None
    # The newest checkpoint that was seen complete, and the faults since.
    checkpoint_step: int | None = None
    failures: int = 0

    # Set once the supervisor has looked at the job, so that the rest of the record is current.
    supervisor: ProcessId | None = None
    out_of_contact: bool = False
    stop_requested: bool = False
    # The cluster: dstack's id for its task, or a local node's own. And the last one readied.
    cluster_id: str | None = None
    prepared_on: str | None = None
    # What is left to do when the run has ended.
    notified: bool = False
    released: bool = False

    # A run on a fleet.
    fleet: str | None = None
    hosts: list[str] = []
    checkpoints_shared: bool = False
    image: str | None = None
    # What that name meant at the first attempt, which every later one uses too.
    image_digests: list[str] = []
    metrics_url: str | None = None
    # A run on this machine.
    dashboard_port: int | None = None
    keeper: ProcessId | None = None

    @property
    def is_over(self) -> bool:
        return self.state in ("succeeded", "failed", "stopped")

    @property
    def needs_supervisor(self) -> bool:
        return not (self.is_over and self.notified and self.released)

    @property
    def attempts(self) -> int:
        return max(len(self.history), 1)

    @property
    def reward(self) -> float | None:
        return self.recent_rewards[-1] if self.recent_rewards else None

    def reach_checkpoint(self, step: int | None) -> None:
        """Steps that are lost again at the next fault are no progress; a checkpoint is."""
        if step is not None and step > (self.checkpoint_step or 0):
            self.checkpoint_step, self.failures = step, 0

    def summary(self) -> dict[str, object]:
        """The keys that scripts and webhooks rely on."""
        shown = {
            *("name", "recipe", "framework", "state", "reason", "created", "ended", "step"),
            *("total_steps", "tokens_per_gpu_second", "seconds_left", "recent_rewards", "events"),
            *("checkpoint_dir", "checkpoint_step", "fleet", "hosts", "image", "metrics_url"),
            *("out_of_contact", "loss", "image_digests"),
        }
        return self.model_dump(mode="json", include=shown) | {
            "reward": self.reward,
            "attempts": self.attempts,
            "command": self.job.launch.command,
        }
