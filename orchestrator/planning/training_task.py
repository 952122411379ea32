"""The task that holds a job: its image, its secrets and its kind."""

import os
from collections.abc import Sequence

from orchestrator.errors import BadInput
from orchestrator.models.cluster import ClusterSpec
from orchestrator.models.recipe import Recipe
from orchestrator.models.run import RunSpec
from orchestrator.models.validation import check_variable_name
from orchestrator.planning import placement
from orchestrator.render.tasks import RAY_TOKEN, Task, render_nodes, render_ray

_USUAL_SECRETS = ("HF_TOKEN", "WANDB_API_KEY")


def secrets_from_shell(named: Sequence[str]) -> dict[str, str]:
    for name in named:
        if "=" in name:
            variable = name.partition("=")[0]
            raise BadInput(
                "--secret takes a name, not a value", f"export {variable}; --secret {variable}"
            )
        if not os.environ.get(check_variable_name(name)):
            raise BadInput(f"--secret {name}: that variable is not set", f"export {name}")
    names = [name for name in (*_USUAL_SECRETS, *named) if name != RAY_TOKEN]
    return {name: os.environ[name] for name in names if os.environ.get(name)}


def choose_image(recipe: Recipe, cluster: ClusterSpec, image: str | None) -> str:
    own = recipe.image_for(cluster.gpu.target)
    if image is None and own is None:
        targets = list(recipe.image) if isinstance(recipe.image, dict) else recipe.gpu_targets
        raise BadInput(
            f"the image of {recipe.name} is built for {' and '.join(targets)}, "
            f"and {cluster.gpu.name} is {cluster.gpu.target}"
            if recipe.image
            else f"{recipe.name} names no image",
            f"name an image for {cluster.gpu.target} with --image",
        )
    return str(own) if image is None else image


def mounted_folders(spec: RunSpec) -> list[str]:
    """Those that every host must have."""
    on_hosts = [s.location for s in spec.sources.values() if s.kind == "path" and not s.local_path]
    return [*on_hosts, *spec.volumes]


def task_for(cluster: ClusterSpec, spec: RunSpec, in_image: Sequence[str] = ()) -> Task:
    """`in_image` are those of the overrides' paths that a mount would hide."""
    named = [path for path in spec.launch.host_paths if path not in in_image]
    image, folders = str(spec.image), [*mounted_folders(spec), *named]
    if spec.launch.on_each_node:
        return render_nodes(cluster, image, spec.env, spec.secrets, folders, spec.launch)
    return render_ray(cluster, image, spec.env, spec.secrets, folders)


def dry_run(
    where: placement.Placement, recipe: Recipe, image: str | None, named_secrets: Sequence[str]
) -> dict[str, str]:
    cluster = placement.place_for_dry_run(where.for_recipe(recipe), recipe.sized_for)
    image = choose_image(recipe, cluster, image)
    return render_ray(cluster, image, recipe.env, list(secrets_from_shell(named_secrets))).files
