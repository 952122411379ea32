"""verl's PPO and GRPO trainer, as a Ray job."""

from orchestrator.frameworks.verl import checkpoints, inputs, merger, pasted, plan
from orchestrator.frameworks.verl.dropped_rows import DroppedRows
from orchestrator.models.framework import Framework
from orchestrator.node.prepare.epochs import STEPS
from orchestrator.node.trainers import step_lines, verl

FRAMEWORK = Framework(
    plan=plan.plan,
    step_reader=step_lines.step_reader,
    find_checkpoints=verl.find_checkpoints,
    node_module="verl",
    only_validates=checkpoints.only_validates,
    given_step=checkpoints.given_step,
    resume_command=checkpoints.resume_command,
    read_total_steps=step_lines.read_total_steps,
    read_resume=step_lines.read_resume,
    loads_whole_checkpoint=False,
    local_modules=("torch", "verl"),
    recipe_keys=("framework_version", "source", "eval_data", "local_overrides", "toy_overrides"),
    note_reader=DroppedRows,
    asked=pasted.asked,
    merger=merger.merger,
    steps_setting=STEPS,
    with_steps=checkpoints.with_steps,
    branch_words=checkpoints.branch_words,
    named_inputs=inputs.named_inputs,
)
