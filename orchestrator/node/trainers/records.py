"""What a trainer's log and checkpoint folder are read into."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Mapping, Sequence


@dataclass(frozen=True)
class Step:
    # Counted from 1.
    number: int
    # All of the trainer's metrics, under its own names.
    metrics: Mapping[str, float]
    reward: float | None = None
    validation: float | None = None
    seconds: float | None = None
    tokens_per_gpu_second: float | None = None
    # The first is a part of `seconds`, and the second is not.
    saving_seconds: float | None = None
    validation_seconds: float | None = None
    loss: float | None = None
    # The trainer's own number for it, where that differs.
    logged_as: int | None = None
    # The step is not done yet, and more lines about it are to come.
    partial: bool = False
    # The trainer may save soon, whatever its interval.
    near_epoch_end: bool = False


@dataclass(frozen=True)
class Checkpoint:
    step: int
    # Its name within the run's folder.
    folder: str
    # What it lacks; None when it is complete on all ranks.
    flaw: str | None
    # The trainer got to the end of saving it, whatever has become of it since.
    was_finished: bool
    world_size: int | None = None
    # Written on one host and read on any, so each host needs a copy.
    driver_files: Sequence[str] = ()
    # Files in the run's folder, with the text that points the trainer at this checkpoint.
    trackers: Mapping[str, str] = field(default_factory=dict)
    # Files of this checkpoint that lie outside its folder, by path from the run's.
    files_outside: Sequence[str] = ()
