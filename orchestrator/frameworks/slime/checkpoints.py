"""The checkpoints of slime and Miles, whose rollout 0 is step 1 here."""

from collections.abc import Sequence

from orchestrator.frameworks.common.checkpoint_folders import (
    merged_folders,
    missing_files,
    numbered_folders,
)
from orchestrator.models.framework import Checkpoint
from orchestrator.node.host.checkpoint_files import Listing

_TRACKER = "latest_checkpointed_iteration.txt"


def find_checkpoints(listings: Sequence[Listing]) -> list[Checkpoint]:
    states = merged_folders(listings).get("rollout", {})
    found = []
    for rollout, folder, files in numbered_folders(listings, "iter_"):
        # The data's position is saved after the weights, and .metadata after the weights' shards.
        position = f"global_dataset_state_dict_{rollout}.pt"
        flaw = missing_files(files, [".metadata"]) or missing_files(states, [position])
        trackers = {_TRACKER: str(rollout)}
        found.append(
            Checkpoint(rollout + 1, folder, flaw, states.get(position, False), trackers=trackers)
        )
    return found
