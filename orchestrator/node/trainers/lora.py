"""The LoRA script's checkpoints, and which of them are complete."""

from __future__ import annotations

import re
from typing import Sequence

from ..host.checkpoint_files import Listing
from .folders import missing_files, numbered_folders
from .records import Checkpoint
from .step_lines import step_reader as step_reader

_NEEDED = ("adapter_model.safetensors", "optimizer.pt", "scheduler.pt", "trainer_state.json")


def find_checkpoints(listings: Sequence[Listing]) -> list[Checkpoint]:
    found = []
    for step, folder, files in numbered_folders(listings, "checkpoint-"):
        # The script writes this once every rank has saved.
        marks = [int(file[9:]) for file in files if re.fullmatch("saved-by-[0-9]{1,7}", file)]
        flaw = missing_files(files, _NEEDED) or (None if marks else "not every rank had saved")
        found.append(Checkpoint(step, folder, flaw, bool(marks), max(marks, default=None)))
    return found
