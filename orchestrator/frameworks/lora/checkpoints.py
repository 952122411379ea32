"""How the LoRA script continues from a checkpoint."""

from collections.abc import Sequence

from orchestrator.frameworks.common import flags as f


def resume_command(command: Sequence[str], path: str) -> list[str]:
    return f.with_flag(command, "--resume-from", path)
