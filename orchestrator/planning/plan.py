"""All that a submit will do, worked out with no connection."""

import logging
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.frameworks import framework
from orchestrator.frameworks.common.settings import scratch_warnings
from orchestrator.models.cluster import ClusterSpec, digest
from orchestrator.models.framework import Asked, Framework, Launch, Request, Source
from orchestrator.models.recipe import Checkout, Recipe
from orchestrator.models.run import FabricCheckOptions, Origin, Policy, RunRecord, RunSpec
from orchestrator.models.validation import (
    check_arguments,
    check_env,
    check_numbers,
    check_requirement,
    host_path,
)
from orchestrator.node.prepare import toy
from orchestrator.planning import branch, check_task, placement, sources, training_task
from orchestrator.planning.data_preview import DataPreview, preview
from orchestrator.store.home import home
from orchestrator.store.runs import RunStore

log = logging.getLogger(__name__)
# A recipe's thread count is meant for a server.
_LOCAL_ENV = {"OMP_NUM_THREADS": "1"}
_SOURCES = ("model", "data", "eval_data", "files", "source")


@dataclass(frozen=True)
class Submission:
    recipe: Recipe
    overrides: Sequence[str] = ()
    name: str | None = None
    where: placement.Placement = field(default_factory=placement.Placement)
    image: str | None = None
    model: str | None = None
    data: str | None = None
    secrets: Sequence[str] = ()
    # None skips the fabric check.
    gate: FabricCheckOptions | None = field(default_factory=FabricCheckOptions)
    check_image: bool = True
    policy: Policy = field(default_factory=Policy)
    on_finish: str | None = field(default=None, repr=False)
    local: bool = False
    force: bool = False
    # What --from names.
    origin: str | None = None
    record_of: Callable[[str], RunRecord] = branch.stored_record
    priority: int = 0
    may_wait: bool = True
    # Apart from `name`, so that a repeated sweep finds its runs whatever they were called.
    name_in_sweep: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "where", self.where.for_recipe(self.recipe))


@dataclass(frozen=True)
class Plan:
    """All that a submit does. A dry run prints it, and a real one carries it out."""

    submission: Submission
    run: RunStore
    request: Request
    launch: Launch
    # These are None for a local run.
    cluster: ClusterSpec | None = None
    image: str | None = None
    secrets: Sequence[str] = ()
    origin: Origin | None = None
    data: DataPreview | None = None

    @property
    def sources(self) -> dict[str, Source]:
        return {name: each for name in _SOURCES if (each := getattr(self.request, name))}

    @property
    def spec(self) -> RunSpec:
        submission, request = self.submission, self.request
        env = {**self.launch.env, **submission.recipe.env}
        return RunSpec(
            recipe=submission.recipe.name,
            framework=submission.recipe.framework,
            request=self._request_digest(),
            launch=self.launch,
            checkpoint_dir=request.checkpoint_dir,
            fleet=self.cluster.fleet_name if self.cluster else None,
            image=self.image,
            nodes=request.nodes,
            gpus_per_node=request.gpus_per_node,
            env=env | _LOCAL_ENV if submission.local else env,
            user_env=dict(submission.where.env),
            secrets=[] if submission.local else list(self.secrets),
            sources=self.sources,
            exclude=list(submission.where.exclude),
            gate=submission.gate,
            check_image=submission.check_image,
            origin=self.origin,
            volumes=[] if submission.local else request.recipe.volumes,
            pip=[request.on_nodes(each) for each in request.recipe.pip],
            packages_dir=request.packages_dir,
        )

    def _request_digest(self) -> str:
        submission, where = self.submission, self.submission.where
        given = [submission.name, where.checkpoint_dir, dict(where.env), list(where.exclude)]
        named = [[str(s), s.version if s.local_path else ""] for s in self.sources.values()]
        shape = [self.request.nodes, self.image, submission.local]
        # Without the later keys, a submit still finds the same job of an earlier release.
        unset = {
            key for key in ("pip", "volumes", "columns") if not getattr(submission.recipe, key)
        }
        recipe = submission.recipe.model_dump(exclude=unset)
        origin = [str(self.origin)] if self.origin else []
        words = [*self.launch.words_from_files, *submission.overrides]
        return digest([recipe, words, given, named, shape, *origin])

    def files(self) -> dict[str, str]:
        if self.cluster is None:
            return {}
        files = training_task.task_for(self.cluster, self.spec).files
        if gate := self.submission.gate:
            return check_task.render(self.cluster, check_task.options_of(gate)).files | files
        return files


def asked_by(recipe: Recipe, overrides: Sequence[str]) -> Asked:
    read = framework(recipe.framework).asked
    return read(recipe, overrides) if read else Asked()


def _stamp() -> str:
    return f"{datetime.now():%m%d-%H%M}-{secrets.token_hex(2)}"


def new_run_name(recipe: Recipe, stamp: str | None = None) -> str:
    return f"{recipe.name}-{stamp or _stamp()}"


def make_plan(submission: Submission, cluster: ClusterSpec | None) -> Plan:
    recipe, stamp = submission.recipe, _stamp()
    name = submission.name_in_sweep or submission.name
    run = RunStore(new_run_name(recipe, stamp) if name is None else name)
    hosts_cache = cluster.cache_dir if cluster else None
    cache_dir = hosts_cache or str(home() / "cache")
    trainer = framework(recipe.framework)
    if cluster is None and trainer.local_modules is None:
        raise BadInput(f"{recipe.framework} cannot train without GPUs", "leave out --local")
    recipe.refuse_unread_keys(trainer.recipe_keys)
    check_env(recipe.env)
    volumes = [host_path(each, "volumes:") for each in recipe.volumes]
    recipe = recipe.model_copy(update={"volumes": volumes})
    model, data = _inputs(submission, trainer, stamp, hosts_cache, cache_dir)
    if cluster:
        checkpoint_dir = f"{cluster.checkpoint_dir}/{run.name}"
    elif submission.where.checkpoint_dir:
        checkpoint_dir = str(
            Path(submission.where.checkpoint_dir).expanduser().resolve() / run.name
        )
    else:
        checkpoint_dir = str(run.local_checkpoint_dir)
    values = training_task.secrets_from_shell(submission.secrets)
    image = training_task.choose_image(recipe, cluster, submission.image) if cluster else None
    has_own_image = cluster is not None and image == recipe.image_for(cluster.gpu.target)
    request = Request(
        recipe=recipe,
        run_name=run.name,
        overrides=submission.overrides,
        nodes=cluster.nodes if cluster else 1,
        gpus_per_node=cluster.gpus_per_node if cluster else 1,
        model=model,
        data=data,
        checkpoint_dir=checkpoint_dir,
        cache_dir=cache_dir,
        on_cpu=cluster is None,
        framework_version=recipe.framework_version if has_own_image else None,
        eval_data=sources.resolve(recipe.eval_data, "eval_data", stamp, hosts_cache)
        if recipe.eval_data
        else None,
        files=sources.resolve_files(recipe.files_folder, recipe.files, hosts_cache)
        if recipe.files
        else None,
        variables=frozenset([*(cluster or submission.where).env, *recipe.env, *values]),
        image=image,
        gpu_name=cluster.gpu.name if cluster else None,
        source=sources.resolve_code(recipe.source, hosts_cache)
        if isinstance(recipe.source, str)
        else None,
        packages_dir=f"{cache_dir}/pip/runs/{run.name}" if recipe.pip else None,
    )
    for requirement in recipe.pip:
        check_requirement(requirement, is_file=request.on_nodes(requirement) != requirement)
    words = [*request.recipe_overrides, *recipe.model_flags, *recipe.command, *submission.overrides]
    check_numbers(words)
    launch = trainer.plan(request)
    if request.packages_dir and request.packages_dir not in launch.python_path:
        launch = replace(launch, python_path=[*launch.python_path, request.packages_dir])
    # A trainer's own refusal comes first, since it knows the variable to use instead.
    repository = [recipe.source.repository] if isinstance(recipe.source, Checkout) else []
    check_arguments([*words, *launch.words_from_files, *repository, *recipe.pip])
    origin = None
    if submission.origin is not None:
        fleet = cluster.fleet_name if cluster else None
        origin = branch.origin_of(submission.origin, request, launch, fleet, submission.record_of)
    rows, notes = preview(request, launch)
    mounts = [
        f"{at} is mounted from the hosts, unless the image has it" for at in launch.host_paths
    ]
    launch = replace(
        launch,
        notes=[*launch.notes, *notes, *mounts],
        warnings=[*launch.warnings, *scratch_warnings(launch.command, request)],
    )
    _log_notes(request, launch)
    return Plan(submission, run, request, launch, cluster, image, list(values), origin, rows)


def _log_notes(request: Request, launch: Launch) -> None:
    for note in launch.notes:
        log.info("note: %s", note)
    for warning in launch.warnings:
        log.warning("%s", warning)
    if request.model and request.model.kind == "generated":
        log.info("note: the model is a tiny generated one; --model takes a real one")
    if request.data and request.data.kind == "generated":
        log.info("note: the problems are generated, in GSM8K's format; --data takes a real set")


def _inputs(
    submission: Submission, trainer: Framework, stamp: str, hosts_cache: str | None, cache_dir: str
) -> tuple[Source | None, Source | None]:
    """A local run downloads only what a flag names, and generates what the recipe has on a hub."""
    version = digest(Path(toy.__file__).read_text())
    made = Source("generated", f"{cache_dir}/models/tiny-{version}", version)
    found: list[Source | None] = []
    for key in ("model", "data"):
        given, usual = getattr(submission, key), getattr(submission.recipe, key)
        named = usual if given is None else given
        is_elsewhere = given is None and not (usual or "").startswith("/")
        if submission.local and trainer.needs_inputs and is_elsewhere:
            found.append(made)
        elif named is None and trainer.needs_inputs:
            raise BadInput(f"{submission.recipe.name} names no {key}", f"give --{key}")
        elif named is None:
            found.append(None)
        elif key == "model":
            found.append(sources.resolve_model(named, stamp, hosts_cache))
        else:
            found.append(sources.resolve(named, "--data", stamp, hosts_cache))
    return found[0], found[1]


def planner(submission: Submission, *, is_dry_run: bool) -> Callable[[Submission], Plan]:
    """For this submission, and any that differs from it only in its overrides and name."""
    if submission.local:
        cluster = None
    elif is_dry_run:
        cluster = placement.place_for_dry_run(submission.where, submission.recipe.sized_for)
    else:
        cluster = placement.place(submission.where)[1]

    def plan(each: Submission) -> Plan:
        asked = {asked_by(one.recipe, one.overrides) for one in (each, submission)}
        if len(asked) > 1:
            raise BadInput(
                "a sweep's runs share their number of GPUs, their folder and their pruning",
                "submit one run for each value",
            )
        made = make_plan(each, cluster)
        if is_dry_run:
            made.run.check_unused()
        return made

    return plan
