"""VeOmni's text trainer, under torchrun on each node."""

from orchestrator.frameworks.veomni import checkpoints, plan
from orchestrator.models.framework import Framework
from orchestrator.node.trainers import veomni

FRAMEWORK = Framework(
    plan=plan.plan,
    step_reader=veomni.step_reader,
    find_checkpoints=veomni.find_checkpoints,
    node_module="veomni",
    resume_command=checkpoints.resume_command,
    read_total_steps=veomni.read_total_steps,
    estimates_total=True,
    read_resume=veomni.read_resume,
    checkpoint_subfolder="checkpoints",
    local_modules=("torch", "transformers", "datasets", "einops", "veomni"),
    local_installs={"veomni": "with 3.11 or 3.12: pip install --no-deps --group no-deps"},
    recipe_keys=("framework_version", "source", "max_rows", "local_overrides"),
    merger=checkpoints.merger,
    assets_folder=checkpoints.ASSETS,
    branch_words=checkpoints.branch_words,
)
