"""A command of the user's own, as a Ray job or on each node."""

from orchestrator.frameworks.command import plan
from orchestrator.frameworks.common import step_lines
from orchestrator.models.framework import Framework

FRAMEWORK = Framework(
    plan=plan.plan,
    step_reader=lambda: step_lines.read_step,
    find_checkpoints=lambda _: [],
    resume_command=lambda command, _: list(command),
    read_total_steps=step_lines.read_total_steps,
    local_modules=(),
    needs_inputs=False,
    recipe_keys=("source", "local_overrides", "command", "launch", "resumes_itself"),
)
