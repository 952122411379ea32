"""The Ray cluster by itself, for the user's own jobs."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from typing_extensions import Unpack

from orchestrator.api import arguments
from orchestrator.api.arguments import PlacementOptions, adopting, checked
from orchestrator.commands import ray as command
from orchestrator.commands.ray import RayStatus
from orchestrator.controller import session, transfer
from orchestrator.models.recipe import load_recipe
from orchestrator.planning import training_task
from orchestrator.store.controller import load_link
from orchestrator.store.fleets import require_fleet
from orchestrator.store.generated import sealed

__all__ = ["RayStatus", "plan_ray", "ray_down", "ray_env", "ray_status", "ray_up"]


class RayOptions(PlacementOptions, total=False):
    image: str | None
    checkpoint_dir: str | None
    secret: Sequence[str] | None
    skip_check: bool
    force: bool


@adopting
def ray_up(recipe: str | Path = "ppo-gsm8k", **options: Unpack[RayOptions]) -> RayStatus:
    """Starts Ray on the fleet, with the recipe's image and variables."""
    return transfer.generating(
        load_link(),
        command.up,
        arguments.placement(options, options.get("checkpoint_dir")),
        load_recipe(str(arguments.location(recipe))),
        options.get("image"),
        training_task.secrets_from_shell(options.get("secret") or []),
        options.get("force", False),
        options.get("skip_check", False),
    )


@checked
def plan_ray(recipe: str | Path = "ppo-gsm8k", **options: Unpack[RayOptions]) -> dict[str, str]:
    """The files that `ray_up` would apply, by path."""
    where = arguments.placement(options, options.get("checkpoint_dir"))
    image, secrets = options.get("image"), options.get("secret") or []
    return sealed(
        training_task.dry_run(where, load_recipe(str(arguments.location(recipe))), image, secrets)
    )


@adopting
def ray_status(fleet: str | None = None) -> RayStatus:
    return session.on_fleet(fleet, command.status)


@adopting
def ray_down(fleet: str | None = None, *, force: bool = False) -> RayStatus:
    session.on_fleet(fleet, command.down, force)
    return RayStatus("down")


@contextlib.contextmanager
def ray_env(fleet: str | None = None) -> Iterator[Mapping[str, str]]:
    """RAY_ADDRESS and the token, for as long as the dashboard is forwarded to this machine."""
    with transfer.forwarded(load_link(), _env, fleet) as env:
        yield env


@contextlib.contextmanager
def _env(fleet: str | None) -> Iterator[Mapping[str, str]]:
    with command.opened(require_fleet(fleet)) as jobs:
        yield jobs.env
