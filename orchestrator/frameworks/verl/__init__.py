"""verl's PPO and GRPO trainer, as a Ray job."""

from orchestrator.frameworks.common import step_lines
from orchestrator.frameworks.verl import checkpoints, plan
from orchestrator.models.framework import Framework

FRAMEWORK = Framework(
    plan=plan.plan,
    step_reader=lambda: step_lines.read_step,
    find_checkpoints=checkpoints.find_checkpoints,
    resume_command=checkpoints.resume_command,
    read_total_steps=step_lines.read_total_steps,
    read_resume=step_lines.read_resume,
    loads_whole_checkpoint=False,
    local_modules=("torch", "verl"),
    recipe_keys=("framework_version", "local_overrides", "toy_overrides"),
)
