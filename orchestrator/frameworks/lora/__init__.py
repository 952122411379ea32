"""LoRA fine-tuning with TRL, under torchrun on each node."""

from orchestrator.frameworks.lora import checkpoints, plan
from orchestrator.models.framework import Framework
from orchestrator.node.trainers import lora, step_lines

FRAMEWORK = Framework(
    plan=plan.plan,
    step_reader=step_lines.step_reader,
    find_checkpoints=lora.find_checkpoints,
    node_module="lora",
    resume_command=checkpoints.resume_command,
    read_total_steps=step_lines.read_total_steps,
    read_resume=step_lines.read_resume,
    local_modules=("torch", "peft", "trl"),
    recipe_keys=("max_rows", "local_overrides"),
    merger=checkpoints.merger,
    steps_setting=checkpoints.STEPS,
    with_steps=checkpoints.with_steps,
    branch_words=checkpoints.branch_words,
)
