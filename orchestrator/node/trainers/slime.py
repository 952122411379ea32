"""The log and the checkpoints of slime and Miles, whose rollout 0 is step 1 here."""

from __future__ import annotations

import re
from typing import Sequence

from ..host.checkpoint_files import Listing
from .folders import merged_folders, missing_files, numbered_folders
from .records import Checkpoint, Step

_TRACKER = "latest_checkpointed_iteration.txt"
_LINE = re.compile(r"(?:^|\s)(rollout|step|perf|eval) (\d{1,12}): (\{.*)")
# By pattern, since a `nan` in it makes the dictionary no Python literal.
_METRIC = re.compile(r"'([^']{1,200})': (?:np\.\w+\()?(-?(?:\d+\.?\d*(?:e[+-]?\d+)?|nan|inf))")


class StepLines:
    """Several lines from several processes make up one rollout's metrics."""

    def __init__(self) -> None:
        self._rollout: int | None = None
        self._trained: int | None = None
        self._reward: float | None = None

    def __call__(self, line: str) -> Step | None:
        match = _LINE.search(line) if ": {" in line else None
        metrics = {name: float(value) for name, value in _METRIC.findall(match[3])} if match else {}
        if match is None or not metrics:
            return None
        # `step N` counts the optimizer's steps, of which a rollout can have several.
        if match[1] != "step":
            self._rollout = int(match[2])
        rollout = int(match[2]) if self._rollout is None else self._rollout
        self._reward = metrics.get("rollout/raw_reward", self._reward)
        scores = [
            value
            for name, value in metrics.items()
            if re.fullmatch(r"eval/[^/-]+", name) and name != "eval/step"
        ]
        seconds = metrics.get("perf/step_time")
        self._trained = self._trained if seconds is None else rollout
        return Step(
            number=rollout + 1,
            logged_as=rollout,
            metrics=metrics,
            reward=self._reward if seconds or "rollout/raw_reward" in metrics else None,
            validation=sum(scores) / len(scores) if scores else None,
            seconds=seconds,
            loss=metrics.get("train/loss"),
            # An evaluation can also come before a rollout, under its number.
            partial=seconds is None and not (scores and rollout == self._trained),
        )


step_reader = StepLines


def find_checkpoints(listings: Sequence[Listing]) -> list[Checkpoint]:
    states = merged_folders(listings).get("rollout", {})
    found = []
    for rollout, folder, files in numbered_folders(listings, "iter_"):
        # The data's position is saved after the weights, and .metadata after the weights' shards.
        position = f"global_dataset_state_dict_{rollout}.pt"
        flaw = missing_files(files, [".metadata"]) or missing_files(states, [position])
        trackers = {_TRACKER: str(rollout)}
        was_finished, outside = states.get(position, False), [f"rollout/{position}"]
        found.append(
            Checkpoint(
                rollout + 1, folder, flaw, was_finished, trackers=trackers, files_outside=outside
            )
        )
    return found
