"""What passes between clusterctl and a training framework."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal

from orchestrator.models.recipe import FRAMEWORK_KEYS, Recipe
from orchestrator.node.host.checkpoint_files import Listing
from orchestrator.node.host.samples import OUTPUTS
from orchestrator.node.in_image.convert import Merger as Merger
from orchestrator.node.trainers.records import Checkpoint as Checkpoint
from orchestrator.node.trainers.records import Step as Step

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


@dataclass(frozen=True)
class Source:
    """Where a model or a data set comes from."""

    kind: Literal["hub", "path", "generated"]
    # A hub name, or a path as the nodes see it.
    location: str
    # Differs whenever the content may, so it can name a cache entry.
    version: str
    # Set when the content is on this machine. If `location` differs, it is copied there.
    local_path: Path | None = None
    # The files and folders in `local_path` that belong to it; empty for all.
    members: tuple[str, ...] = ()

    @property
    def is_copy(self) -> bool:
        """Whether `local_path` is a controller's copy, which nobody edits."""
        return self.local_path is not None and self.local_path.parent.name == self.version

    def __str__(self) -> str:
        return "generated" if self.kind == "generated" else str(self.local_path or self.location)


@dataclass(frozen=True)
class Request:
    recipe: Recipe
    run_name: str
    overrides: Sequence[str]
    nodes: int
    gpus_per_node: int
    model: Source | None
    data: Source | None
    checkpoint_dir: str
    cache_dir: str
    on_cpu: bool = False
    # None when the image is the user's own.
    framework_version: str | None = None
    # The names of the variables that the user gives the job, secrets included.
    variables: frozenset[str] = frozenset()
    eval_data: Source | None = None
    # The recipe's own files.
    files: Source | None = None
    # These are None for a local run.
    image: str | None = None
    gpu_name: str | None = None
    # The trainer's code, where the recipe names a folder.
    source: Source | None = None
    # Where the recipe's `pip` packages will be.
    packages_dir: str | None = None

    @property
    def outputs_dir(self) -> str:
        return f"{self.checkpoint_dir}/{OUTPUTS}"

    @property
    def total_gpus(self) -> int:
        return self.nodes * self.gpus_per_node

    @property
    def recipe_overrides(self) -> list[str]:
        return [*self.recipe.overrides, *(self.recipe.local_overrides if self.on_cpu else [])]

    def on_nodes(self, text: str) -> str:
        """The name of one of the recipe's files becomes its path there. Other text stays."""
        path, files = PurePosixPath(text), self.files
        shipped = files and any(path.is_relative_to(member) for member in files.members)
        return f"{files.location}/{path}" if files and shipped and ".." not in path.parts else text


def hosts_for(groups: Sequence[int], gpus_per_host: int) -> int:
    """The hosts that these groups of GPUs take, where no group spans two."""
    free: list[int] = []
    for group in sorted(groups, reverse=True):
        place = next((at for at, left in enumerate(free) if left >= group), len(free))
        if place == len(free):
            free.append(gpus_per_host)
        free[place] -= group
    return len(free)


@dataclass(frozen=True)
class Asked:
    """What a trainer's own settings say of things that have a flag. A given flag outranks them."""

    nodes: int | None = None
    gpus_per_node: int | None = None
    # The GPUs beside the trainer's, as groups that each lie on one host.
    other_groups: tuple[int, ...] = ()
    checkpoint_dir: str | None = None
    keep_checkpoints: int | None = None
    # For messages: the setting that gives `nodes`.
    nodes_setting: str = ""

    def hosts(self, gpus_per_host: int) -> int | None:
        if self.nodes is None or not self.other_groups:
            return self.nodes
        own = [self.gpus_per_node or gpus_per_host] * self.nodes
        return hosts_for([*own, *self.other_groups], gpus_per_host)


@dataclass(frozen=True)
class Memory:
    """Of one GPU: the estimate of what the job needs, and what there is. None where unknown."""

    needed_bytes: int | None = None
    gpu_bytes: int | None = None


@dataclass(frozen=True)
class Launch:
    # A job that checks the command and readies the nodes, and then the trainer itself.
    prepare: list[str]
    command: list[str]
    # One command on each node, in place of a Ray job.
    on_each_node: bool = False
    # For the containers, and for the trainer alone.
    env: Mapping[str, str] = field(default_factory=dict)
    job_env: Mapping[str, str] = field(default_factory=dict)
    python_path: Sequence[str] = ()
    working_dir: str | None = None
    notes: Sequence[str] = ()
    on_gpus: bool = True
    # In steps; None for never.
    save_every: int | None = None
    validate_every: int | None = None
    # An estimate, where the model's size can be told beforehand.
    checkpoint_bytes: int | None = None
    # Where the log does not say.
    total_steps: int | None = None
    # Each host saves its own shards and loads everyone's, so a resume first gathers them.
    needs_shared_disk: bool = False
    # Silence is no sign of a hang in a command that may never report a step.
    reports_steps: bool = True
    # It finds its own checkpoint, so it can simply be run again.
    resumes_itself: bool = False
    warnings: Sequence[str] = ()
    memory: Memory = Memory()
    # The trainer and its Ray workers run in this folder, so that what they write stays.
    outputs_dir: str | None = None
    # Where the trainer writes each step's prompts and answers.
    rollouts_dir: str | None = None
    # Those in its settings, and whether it writes each. They are mounted unless the image has them.
    host_paths: Mapping[str, bool] = field(default_factory=dict)
    # What the data's rows are converted to; None where the trainer reads them as they are.
    row_format: str | None = None
    # The GPUs that train, where others of the run serve another model.
    ranks: int | None = None
    # Those of the command that were read from a file of the user's.
    words_from_files: Sequence[str] = ()

    @property
    def enter(self) -> str:
        """The start of a line for /bin/sh that goes to the trainer's folder."""
        if self.outputs_dir:
            return "mkdir -p {0} && cd {0} && ".format(shlex.quote(self.outputs_dir))
        return f"cd {shlex.quote(self.working_dir)} && " if self.working_dir else ""

    def shell(self, command: Sequence[str]) -> str:
        """The trainer's command as a line for /bin/sh, in its folder and with its variables."""
        words = [f"{name}={shlex.quote(value)}" for name, value in self.job_env.items()]
        if self.python_path:
            words.append(f'PYTHONPATH={shlex.quote(":".join(self.python_path))}:"$PYTHONPATH"')
        return self.enter + " ".join([*words, "exec", shlex.join(command)])


StepReader = Callable[[str], Step | None]


def _nothing(_: object) -> None:
    return None


@dataclass(frozen=True)
class Framework:
    plan: Callable[[Request], Launch]
    # A new one for each pass over a log, so it may remember earlier lines.
    step_reader: Callable[[], StepReader]
    # From what each host has in the checkpoint folder; oldest first.
    find_checkpoints: Callable[[Sequence[Listing]], list[Checkpoint]]
    # The command that continues from the checkpoint at this path.
    resume_command: Callable[[Sequence[str], str], list[str]]
    read_total_steps: Callable[[str], int | None] = _nothing
    # The step that the trainer says it continues from; 0 for a start from scratch.
    read_resume: Callable[[str], int | None] = _nothing
    # Where the checkpoints are within the run's folder.
    checkpoint_subfolder: str = ""
    # A host cannot resume from its own shards alone.
    loads_whole_checkpoint: bool = True
    # What --local must be able to import; None where the trainer needs GPUs.
    local_modules: Sequence[str] | None = None
    # False for a command, which may do without a model and data.
    needs_inputs: bool = True
    # Those of the recipe's FRAMEWORK_KEYS that `plan` reads. A recipe with another is refused.
    recipe_keys: Sequence[str] = FRAMEWORK_KEYS
    # The module of `node/trainers/` that reads its checkpoints beside the job. Without one they
    # are not mirrored, and only a running supervisor prunes them.
    node_module: str | None = None
    # The step of a checkpoint that the user's own command starts from.
    given_step: Callable[[Sequence[str]], int | None] = _nothing
    # Whether this command trains no step.
    only_validates: Callable[[Sequence[str]], bool | None] = _nothing
    # Its total is an estimate, so a run may rightly end before it.
    estimates_total: bool = False
    # How the checkpoint in this folder, of these files, becomes a model. Paths start at the run's.
    merger: Callable[[Launch, str, Sequence[str]], Merger] | None = None
    # A folder of the run whose files `merger` is offered too.
    assets_folder: str | None = None
    # The setting for the number of steps, and the command that trains to another.
    steps_setting: str | None = None
    with_steps: Callable[[Sequence[str], int], list[str]] | None = None
    # From the recipe and the overrides, before the hosts are chosen.
    asked: Callable[[Recipe, Sequence[str]], Asked] | None = None
    # Given another run's command and its own: what that needs more to start from its checkpoint.
    branch_words: Callable[[Sequence[str], Sequence[str]], list[str]] | None = None
    # As `step_reader`, for what the user should be told of a line.
    note_reader: Callable[[], Callable[[str], str | None]] | None = None
    # By each of `local_modules` that the `local` extra lacks: how to install it.
    local_installs: Mapping[str, str] = field(default_factory=dict)
    # Given the run's model: the other models and data that its command names, by purpose.
    named_inputs: Callable[[Launch, Source | None], dict[str, Source]] = lambda launch, model: {}
