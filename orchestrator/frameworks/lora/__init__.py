"""LoRA fine-tuning with TRL, under torchrun on each node."""

from orchestrator.frameworks.common import step_lines
from orchestrator.frameworks.lora import plan
from orchestrator.frameworks.lora.checkpoints import find_checkpoints, resume_command
from orchestrator.models.framework import Framework

FRAMEWORK = Framework(
    plan=plan.plan,
    step_reader=lambda: step_lines.read_step,
    find_checkpoints=find_checkpoints,
    resume_command=resume_command,
    read_total_steps=step_lines.read_total_steps,
    read_resume=step_lines.read_resume,
    local_modules=("torch", "peft", "trl"),
    recipe_keys=("max_rows", "local_overrides"),
)
