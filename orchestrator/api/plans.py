"""A training job's arguments, and its plan. Nothing here loads an SSH or HTTP library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from typing_extensions import Unpack

from orchestrator.api import arguments
from orchestrator.api.arguments import PlacementOptions, PolicyOptions, checked
from orchestrator.controller import session
from orchestrator.errors import refuse_together
from orchestrator.models.framework import Memory
from orchestrator.models.recipe import load_recipe
from orchestrator.models.run import FabricCheckOptions, Policy, RunRecord
from orchestrator.planning import branch
from orchestrator.planning import plan as plans
from orchestrator.planning.data_preview import DataPreview
from orchestrator.planning.plan import Submission
from orchestrator.planning.sweep import plan_each
from orchestrator.store.generated import sealed


class SubmitOptions(PlacementOptions, PolicyOptions, total=False):
    name: str | None
    local: bool
    model: str | Path | None
    data: str | Path | None
    columns: Mapping[str, str] | None
    image: str | None
    checkpoint_dir: str | Path | None
    secret: Sequence[str] | None
    skip_check: bool
    skip_image_check: bool
    min_busbw: float | None
    rccl_image: str | None
    rccl_binary: str | None
    force: bool
    # `from` is a keyword.
    from_: str | Path | None


@dataclass(frozen=True)
class Plan:
    """What `submit` would do with the same arguments."""

    # The trainer's command, and the one that prepares the nodes for it.
    command: list[str]
    prepare: list[str]
    # The dstack files and their node code, by path.
    files: dict[str, str]
    notes: list[str]
    memory: Memory
    name: str
    overrides: list[str]
    # None unless the data is on this machine.
    data: DataPreview | None = None


@checked
def plan(
    recipe: str | Path, overrides: Sequence[str] = (), **options: Unpack[SubmitOptions]
) -> Plan:
    """Checks a job and works out its commands. Connects to nothing, and writes nothing."""
    wanted = submission(recipe, overrides, options)
    return _public(plans.planner(wanted, is_dry_run=True)(wanted))


@checked
def plan_sweep(
    recipe: str | Path,
    overrides: Sequence[str] = (),
    *,
    sweep: Sequence[str],
    **options: Unpack[SubmitOptions],
) -> list[Plan]:
    """The same for each combination of `sweep`, whose entries are KEY=A,B."""
    wanted = submission(recipe, overrides, options)
    return list(map(_public, plan_each(wanted, sweep, plans.planner(wanted, is_dry_run=True))))


def _public(planned: plans.Plan) -> Plan:
    launch, files = planned.launch, sealed(planned.files())
    notes = [*launch.notes, *launch.warnings]
    words = list(planned.submission.overrides)
    return Plan(
        launch.command,
        launch.prepare,
        files,
        notes,
        launch.memory,
        planned.run.name,
        words,
        planned.data,
    )


def _record_of(name: str) -> RunRecord:
    return session.call(session.link_for(name), branch.stored_record, name)


def submission(recipe: str | Path, overrides: Sequence[str], options: SubmitOptions) -> Submission:
    if options.get("local"):
        for_fleets = {f"--{key}": options.get(key) for key in ("fleet", "gpu", "exclude", "image")}
        if options.get("nodes") != 1:
            for_fleets["--nodes"] = options.get("nodes")
        refuse_together("--local", for_fleets)
    gate = FabricCheckOptions(
        min_busbw=options.get("min_busbw"),
        image=options.get("rccl_image"),
        binary=options.get("rccl_binary"),
    )
    policy = arguments.policy(options)
    loaded = load_recipe(str(arguments.location(recipe)))
    data = arguments.location(options.get("data"))
    where = arguments.placement(options, arguments.location(options.get("checkpoint_dir")))
    asked = plans.asked_by(loaded, overrides)
    if asked.keep_checkpoints is not None:
        policy.setdefault("keep_checkpoints", asked.keep_checkpoints)
    return Submission(
        policy=Policy(**policy),
        recipe=loaded.for_inputs(data, options.get("columns") or {}),
        overrides=list(overrides),
        name=options.get("name"),
        where=replace(where, asked=asked),
        image=options.get("image"),
        model=arguments.location(options.get("model")),
        data=data,
        secrets=options.get("secret") or [],
        gate=None if options.get("skip_check") else gate,
        on_finish=arguments.webhook_url(options),
        check_image=not options.get("skip_image_check"),
        local=options.get("local", False),
        force=options.get("force", False),
        origin=arguments.location(options.get("from_")),
        record_of=_record_of,
        priority=options.get("priority") or 0,
        may_wait=not options.get("no_queue"),
    )
