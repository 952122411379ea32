"""How the LoRA script continues from a checkpoint, and which of its files are the adapter."""

import re
from collections.abc import Sequence

from orchestrator.frameworks.common import flags as f
from orchestrator.frameworks.common.settings import words_by_name
from orchestrator.models.framework import Launch, Merger

STEPS = "--max-steps"
_TRAINING_STATE = re.compile(r"\.(pt|pth|bin)$|/(trainer_state\.json|README\.md|saved-by-\d+)$")


def resume_command(command: Sequence[str], path: str) -> list[str]:
    return f.with_flag(command, "--resume-from", path)


def with_steps(command: Sequence[str], steps: int) -> list[str]:
    return f.with_flag(command, STEPS, str(steps))


def branch_words(parent: Sequence[str], command: Sequence[str]) -> list[str]:
    return f.refuse_new_rate(parent, command, "--learning-rate")


def merger(launch: Launch, _checkpoint: str, files: Sequence[str]) -> Merger:
    return Merger(
        files=[name for name in files if not _TRAINING_STATE.search(name)],
        is_adapter=True,
        base_folder=words_by_name(launch.command)["--model"],
    )
