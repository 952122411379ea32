"""Reads VeOmni's steps from its progress bar, and its checkpoints."""

from __future__ import annotations

import re
from typing import Sequence

from ..container import OTHER_NODE_PREFIX
from ..host.checkpoint_files import Listing
from .folders import missing_files, numbered_folders
from .records import Checkpoint, Step

_BAR = re.compile(r"Epoch (\d{1,6})/(\d{1,6}):.{0,200}? (\d{1,12})/(\d{1,12}) \[([^\]]*)\]")
_PACE = re.compile(r"(\d+\.\d+)(s/it|it/s)")
_METRIC = re.compile(r"([A-Za-z_][\w/()]*): (-?(?:\d+\.?\d*(?:e[+-]?\d+)?|nan|inf))")
_LOADED = re.compile(r"Load distributed checkpoint from .{0,4096}global_step_(\d{1,12})")


class ProgressBar:
    """Its count starts again with each epoch, it is redrawn, and every node has one."""

    def __init__(self) -> None:
        self._last: int | None = None

    def __call__(self, line: str) -> Step | None:
        if "Epoch " not in line or line.startswith(OTHER_NODE_PREFIX):
            return None
        bar = _BAR.search(line)
        if bar is None:
            return None
        number = (int(bar[1]) - 1) * int(bar[4]) + int(bar[3])
        metrics = {name: float(value) for name, value in _METRIC.findall(bar[5])}
        is_new, self._last = number != self._last, number
        if not (metrics and is_new):
            return None
        pace = _PACE.search(bar[5])
        rate = float(pace[1]) if pace else 0
        seconds = (rate if pace and pace[2] == "s/it" else 1 / rate) if rate else None
        return Step(
            number,
            metrics,
            seconds=seconds,
            loss=metrics.get("total_loss", metrics.get("loss")),
            # A drawing of the bar is complete only when the next begins, so it arrives late.
            near_epoch_end=int(bar[3]) >= int(bar[4]) - 2,
        )


step_reader = ProgressBar


def read_total_steps(line: str) -> int | None:
    bar = _BAR.search(line) if "Epoch " in line else None
    return int(bar[2]) * int(bar[4]) if bar else None


def read_resume(line: str) -> int | None:
    match = _LOADED.search(line)
    return int(match[1]) if match else None


def find_checkpoints(listings: Sequence[Listing]) -> list[Checkpoint]:
    found = []
    for step, folder, files in numbered_folders(listings, "global_step_"):
        ranks = sum(file.startswith("extra_state/") for file in files)
        states = [f"extra_state/extra_state_rank_{rank}.pt" for rank in range(ranks or 1)]
        flaw = missing_files(files, [".metadata", *states])
        found.append(Checkpoint(step, folder, flaw, files.get(".metadata", False), ranks))
    return found
