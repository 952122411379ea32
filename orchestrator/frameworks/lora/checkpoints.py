"""The LoRA script's checkpoints: which are complete, and how to continue from one."""

import re
from collections.abc import Sequence

from orchestrator.frameworks.common import flags as f
from orchestrator.frameworks.common.checkpoint_folders import missing_files, numbered_folders
from orchestrator.models.framework import Checkpoint
from orchestrator.node.host.checkpoint_files import Listing

_NEEDED = ("adapter_model.safetensors", "optimizer.pt", "scheduler.pt", "trainer_state.json")


def find_checkpoints(listings: Sequence[Listing]) -> list[Checkpoint]:
    found = []
    for step, folder, files in numbered_folders(listings, "checkpoint-"):
        # The script writes this once every rank has saved.
        marks = [int(file[9:]) for file in files if re.fullmatch("saved-by-[0-9]{1,7}", file)]
        flaw = missing_files(files, _NEEDED) or (None if marks else "not every rank had saved")
        found.append(Checkpoint(step, folder, flaw, bool(marks), max(marks, default=None)))
    return found


def resume_command(command: Sequence[str], path: str) -> list[str]:
    return f.with_flag(command, "--resume-from", path)
