"""verl's checkpoints, and which of them are complete."""

from __future__ import annotations

import re
from typing import Iterator, Sequence

from ..host.checkpoint_files import Listing
from ..host.shard_files import DCP_METADATA
from .folders import Files, missing_files, numbered_folders
from .records import Checkpoint
from .step_lines import step_reader as step_reader

# The settings with which verl removes checkpoints itself, seeing one host only.
KEEPS = ("trainer.max_actor_ckpt_to_keep", "trainer.max_critic_ckpt_to_keep")
KEEPS_ONE = "trainer.remove_previous_ckpt_in_save"
DELETES = "trainer.del_local_ckpt_after_load"
PRUNING = (*KEEPS, KEEPS_ONE, DELETES)

_SHARD = re.compile(r"(\w+)/(model|optim|extra_state)_world_size_([0-9]{1,7})_rank_[0-9]+\.pt")
# The driver writes this once every rank has saved, and the tracker after it.
_DATA_ORDER = "data.pt"
_TRACKER = "latest_checkpointed_iteration.txt"
# Megatron's folder in verl 0.9, whose list of contents is written last.
_IN_PARTS = re.compile(r"(\w+)/(model|optimizer|extra)/(dist_ckpt|huggingface)/")
_CONTENTS = "ckpt_contents.json"


def find_checkpoints(listings: Sequence[Listing]) -> list[Checkpoint]:
    trackers = (listing.trackers.get(_TRACKER, "") for listing in listings)
    tracked = max((int(text) for text in trackers if re.fullmatch("[0-9]+", text)), default=0)
    # Only the driver's host has the tracker, and a manifest shows that it once vouched for a step.
    noted = {folder for listing in listings for folder in listing.manifests}
    return [
        _checkpoint(step, folder, files, is_tracked=step <= tracked or folder in noted)
        for step, folder, files in numbered_folders(listings, "global_step_")
    ]


def _checkpoint(step: int, folder: str, files: Files, is_tracked: bool) -> Checkpoint:
    shards = {match.groups() for file in files if (match := _SHARD.fullmatch(file))}
    sizes = {int(size) for _, _, size in shards}
    world_size = max(sizes, default=None)
    parts = {(role, kind) for role, kind, _ in shards} | ({("actor", "model")} if shards else set())
    needed = [
        f"{role}/{kind}_world_size_{world_size}_rank_{rank}.pt"
        for role, kind in sorted(parts)
        for rank in range(world_size or 0)
    ]
    if not shards:
        needed = list(dict.fromkeys(_needed_without_ranks(files)))
    flaw = missing_files(files, [*needed, _DATA_ORDER])
    has_actor = any(file.startswith("actor/") or file.endswith(".distcp") for file in files)
    if not flaw and not shards and not (is_tracked and has_actor):
        # Megatron may go on writing after the driver has, and then moves the tracker itself.
        flaw = "verl has not recorded it as saved"
    of_driver = [
        file for file in files if file == _DATA_ORDER or file.startswith("transfer_queue/")
    ]
    return Checkpoint(step, folder, flaw, files.get(_DATA_ORDER, False), world_size, of_driver)


def _needed_without_ranks(files: Files) -> Iterator[str]:
    """In Megatron's and TorchTitan's layouts. The metadata then names the other shards."""
    for file in sorted(files):
        if file.endswith(".distcp"):
            yield f"{file.rpartition('/')[0]}/{DCP_METADATA}"
        if role := _IN_PARTS.match(file):
            yield f"{role[1]}/{_CONTENTS}"
        # Megatron resumes from these.
        if file.endswith(".safetensors"):
            yield file
