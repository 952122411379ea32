"""Gives a user's command its folder and variables."""

from orchestrator.errors import BadInput
from orchestrator.frameworks.common.preparation import Preparation
from orchestrator.models.framework import Launch, Request
from orchestrator.node.spmd.main import rank_variables


def plan(request: Request) -> Launch:
    recipe = request.recipe
    if not recipe.command:
        raise BadInput(
            f"{recipe.name} has no command", "add one, as in `command: [python3, train.py]`"
        )
    prepare = Preparation(request, through_ray=recipe.launch == "ray")
    source = prepare.source()
    env = {"CHECKPOINT_DIR": request.checkpoint_dir}
    env |= {"MODEL_PATH": prepare.model()} if request.model else {}
    env |= {"DATA_PATH": request.data.location} if request.data else {}
    env |= {"SOURCE_DIR": source} if source else {}
    if request.on_cpu:
        env |= rank_variables(0, 1, 1, "127.0.0.1")
    folders = [each for each in (request.files and request.files.location, source) if each]
    return Launch(
        prepare=prepare.command,
        command=[*recipe.command, *request.recipe_overrides, *request.overrides],
        on_each_node=recipe.launch == "each-node",
        job_env=env,
        python_path=folders,
        working_dir=folders[0] if folders else None,
        reports_steps=False,
        resumes_itself=recipe.resumes_itself,
    )
