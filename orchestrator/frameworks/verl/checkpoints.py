"""verl's checkpoints: which are complete, how large they get, and how to continue from one."""

import re
from collections.abc import Sequence

from orchestrator.frameworks.common.checkpoint_folders import Files, missing_files, numbered_folders
from orchestrator.frameworks.verl.overrides import parse_overrides, setting
from orchestrator.models.framework import Checkpoint
from orchestrator.node.host.checkpoint_files import Listing

_SHARD = re.compile(r"(\w+)/(model|optim|extra_state)_world_size_([0-9]{1,7})_rank_[0-9]+\.pt")
# The driver writes this once every rank has saved, and the tracker after it.
_DATA_ORDER = "data.pt"
_TRACKER = "latest_checkpointed_iteration.txt"


def find_checkpoints(listings: Sequence[Listing]) -> list[Checkpoint]:
    trackers = (listing.trackers.get(_TRACKER, "") for listing in listings)
    tracked = max((int(text) for text in trackers if re.fullmatch("[0-9]+", text)), default=0)
    return [_checkpoint(*each, tracked) for each in numbered_folders(listings, "global_step_")]


def _checkpoint(step: int, folder: str, files: Files, tracked: int) -> Checkpoint:
    shards = {match.groups() for file in files if (match := _SHARD.fullmatch(file))}
    sizes = {int(size) for _, _, size in shards}
    world_size = max(sizes, default=None)
    parts = {(role, kind) for role, kind, _ in shards} | ({("actor", "model")} if shards else set())
    needed = [
        f"{role}/{kind}_world_size_{world_size}_rank_{rank}.pt"
        for role, kind in sorted(parts)
        for rank in range(world_size or 0)
    ]
    flaw = missing_files(files, [*needed, _DATA_ORDER])
    if (
        not flaw
        and not shards
        and (tracked < step or not any(file.startswith("actor/") for file in files))
    ):
        # Megatron's layout names no ranks, so verl's own word for it has to do.
        flaw = "verl has not recorded it as saved"
    of_driver = [
        file for file in files if file == _DATA_ORDER or file.startswith("transfer_queue/")
    ]
    return Checkpoint(step, folder, flaw, files.get(_DATA_ORDER, False), world_size, of_driver)


def resume_command(command: Sequence[str], path: str) -> list[str]:
    """verl's own `auto` starts from step 0 when its driver lands on a host without the tracker."""
    resume = [
        setting("trainer.resume_mode", "resume_path"),
        setting("trainer.resume_from_path", path),
    ]
    keys = {override.key for override in resume}
    kept = [str(each) for each in parse_overrides(command[3:]) if each.key not in keys]
    return [*command[:3], *kept, *map(str, resume)]


def estimate_bytes(parameters: int, has_critic: bool, uses_lora: bool) -> int:
    """Weights in float32, and Adam's two moments for those that are trained."""
    return parameters * ((4 if uses_lora else 12) + (12 if has_critic else 0))
