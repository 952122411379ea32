"""A command of the user's own, as a Ray job or on each node."""

from orchestrator.frameworks.command import plan
from orchestrator.models.framework import Framework
from orchestrator.node.trainers import step_lines

FRAMEWORK = Framework(
    plan=plan.plan,
    step_reader=step_lines.step_reader,
    find_checkpoints=lambda _: [],
    resume_command=lambda command, _: list(command),
    read_total_steps=step_lines.read_total_steps,
    local_modules=(),
    needs_inputs=False,
    recipe_keys=("source", "local_overrides", "command", "launch", "resumes_itself"),
)
