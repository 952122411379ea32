"""VeOmni's checkpoints: which are complete, and how to continue from one."""

from collections.abc import Sequence

from orchestrator.frameworks.common import flags as f
from orchestrator.frameworks.common.checkpoint_folders import missing_files, numbered_folders
from orchestrator.models.framework import Checkpoint
from orchestrator.node.host.checkpoint_files import Listing


def find_checkpoints(listings: Sequence[Listing]) -> list[Checkpoint]:
    found = []
    for step, folder, files in numbered_folders(listings, "global_step_"):
        ranks = sum(file.startswith("extra_state/") for file in files)
        states = [f"extra_state/extra_state_rank_{rank}.pt" for rank in range(ranks or 1)]
        flaw = missing_files(files, [".metadata", *states])
        found.append(Checkpoint(step, folder, flaw, files.get(".metadata", False), ranks))
    return found


def resume_command(command: Sequence[str], path: str) -> list[str]:
    """By its path: with `auto`, a rank that sees no checkpoint starts from step 0."""
    return f.with_flag(command, "--train.checkpoint.load_path", path)
