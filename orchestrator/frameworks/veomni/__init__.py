"""VeOmni's text trainer, under torchrun on each node."""

from orchestrator.frameworks.veomni import plan
from orchestrator.frameworks.veomni.checkpoints import find_checkpoints, resume_command
from orchestrator.frameworks.veomni.logs import ProgressBar, read_resume, read_total_steps
from orchestrator.models.framework import Framework

FRAMEWORK = Framework(
    plan=plan.plan,
    step_reader=ProgressBar,
    find_checkpoints=find_checkpoints,
    resume_command=resume_command,
    read_total_steps=read_total_steps,
    read_resume=read_resume,
    checkpoint_subfolder="checkpoints",
    recipe_keys=("framework_version", "source", "max_rows"),
)
