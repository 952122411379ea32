"""Renders `fleets/`, `tasks/` and each recipe's commands. `make examples` writes them."""

import os
import re
import tempfile
from dataclasses import replace
from pathlib import Path

from orchestrator.models.recipe import load_recipe, recipe_files, schema_text
from orchestrator.planning.plan import Submission, planner
from orchestrator.render.fleet import fleet_path, render_fleet
from orchestrator.render.tasks import render_check, render_ray
from orchestrator.store.generated import sealed, write_generated
from tests.builders import cluster_of
from tests.lab.sysfs import broadcom_host

COMMANDS = Path(__file__).parent / "frameworks/commands"


def examples():
    cluster = cluster_of(broadcom_host("gpu-1"), broadcom_host("gpu-2"))
    cluster = replace(cluster, fleet_name="mi325x")
    key = {"identity_files": (str(Path.home() / ".ssh/id_ed25519"),)}
    logins = [host.login.model_copy(update=key) for host in cluster.hosts]
    fleet = render_fleet("mi325x", logins, [host.address for host in cluster.hosts], {})
    recipe = load_recipe("ppo-gsm8k")
    tasks = [render_check(cluster), render_ray(cluster, recipe.image, recipe.env, ["HF_TOKEN"])]
    return {fleet_path("mi325x"): fleet} | {task.path: task.files[task.path] for task in tasks}


def sealed_examples():
    return sealed(examples())


def commands_of(recipe):
    """One argument a line, for the GPUs that the recipe is sized for."""
    submission = Submission(load_recipe(recipe), name="example")
    plan = planner(submission, is_dry_run=True)(submission)
    lines = ["# prepare", *plan.launch.prepare, "", "# train", *plan.launch.command, ""]
    # The name of a cache entry changes with the code that fills it.
    return re.sub(r"(?<=/)[0-9a-f]{16}\b", "DIGEST", "\n".join(lines))


if __name__ == "__main__":
    os.chdir(Path(__file__).parent.parent)
    write_generated(examples(), force=True)
    Path("recipes/recipe.schema.json").write_text(schema_text())
    with tempfile.TemporaryDirectory() as os.environ["CLUSTERCTL_HOME"]:
        for name in recipe_files():
            (COMMANDS / f"{name}.txt").write_text(commands_of(name))
