"""How VeOmni continues from a checkpoint."""

from collections.abc import Sequence

from orchestrator.frameworks.common import flags as f


def resume_command(command: Sequence[str], path: str) -> list[str]:
    """By its path: with `auto`, a rank that sees no checkpoint starts from step 0."""
    return f.with_flag(command, "--train.checkpoint.load_path", path)
