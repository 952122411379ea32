"""Reads VeOmni's steps and its checkpoints.

The steps are in the lines of `node/veomni/`. A run that began without those has the progress bar.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Callable, Sequence

from ..container import OTHER_NODE_PREFIX
from ..host.checkpoint_files import Listing
from . import step_lines
from .folders import missing_files, numbered_folders
from .records import Checkpoint, Step

_BAR = re.compile(r"Epoch (\d{1,6})/(\d{1,6}):.{0,200}? (\d{1,12})/(\d{1,12}) \[([^\]]*)\]")
_PACE = re.compile(r"(\d+\.\d+)(s/it|it/s)")
_METRIC = re.compile(r"([A-Za-z_][\w/()]*): (-?(?:\d+\.?\d*(?:e[+-]?\d+)?|nan|inf))")
_LOADED = re.compile(r"Load distributed checkpoint from .{0,4096}global_step_(\d{1,12})")
# The weight that tqdm's moving average gives the latest step.
_SMOOTHING = 0.3


class ProgressBar:
    """Its count starts again with each epoch, it is redrawn, and every node has one."""

    def __init__(self) -> None:
        self._last: int | None = None
        # The steps since the bar began, and their smoothed time. None once one has been missed.
        self._history: tuple[int, float] | None = None

    def __call__(self, line: str) -> Step | None:
        if "Epoch " not in line or line.startswith(OTHER_NODE_PREFIX):
            return None
        bar = _BAR.search(line)
        if bar is None:
            return None
        number = (int(bar[1]) - 1) * int(bar[4]) + int(bar[3])
        metrics = {name: float(value) for name, value in _METRIC.findall(bar[5])}
        last, self._last = self._last, number
        if not metrics:
            self._history = (0, 0)
        if not metrics or number == last:
            return None
        if last != number - 1:
            self._history = None
        # Rounded to two decimals, it says nothing.
        if re.search(r"\blr: \d\.\d\d(,|$)", bar[5]):
            metrics.pop("lr", None)
        return Step(
            number,
            metrics,
            seconds=self._seconds(bar[5]),
            loss=metrics.get("total_loss", metrics.get("loss")),
            # A drawing of the bar is complete only when the next begins, so it arrives late.
            near_epoch_end=int(bar[3]) >= int(bar[4]) - 2,
        )

    def _seconds(self, text: str) -> float | None:
        """Undoes the moving average, where every step has been drawn."""
        history, self._history = self._history, None
        pace = _PACE.search(text)
        if pace is None or not float(pace[1]):
            return None
        average = float(pace[1]) if pace[2] == "s/it" else 1 / float(pace[1])
        if history is None:
            return average
        count, before = history[0] + 1, history[1]
        smoothed = average * (1 - (1 - _SMOOTHING) ** count)
        self._history = count, smoothed
        seconds = (smoothed - (1 - _SMOOTHING) * before) / _SMOOTHING
        return seconds if seconds > 0 else None


def step_reader() -> Callable[[str], Step | None]:
    read_bar = ProgressBar()

    def read(line: str) -> Step | None:
        step = step_lines.read_step(line)
        if step is None:
            return read_bar(line)
        return replace(step, near_epoch_end=step.metrics.get("epoch", 0.5) % 1 == 0)

    return read


def read_total_steps(line: str) -> int | None:
    bar = _BAR.search(line) if "Epoch " in line else None
    return int(bar[2]) * int(bar[4]) if bar else step_lines.read_total_steps(line)


def read_resume(line: str) -> int | None:
    match = _LOADED.search(line)
    return int(match[1]) if match else step_lines.read_resume(line)


def find_checkpoints(listings: Sequence[Listing]) -> list[Checkpoint]:
    found = []
    for step, folder, files in numbered_folders(listings, "global_step_"):
        ranks = sum(file.startswith("extra_state/") for file in files)
        states = [f"extra_state/extra_state_rank_{rank}.pt" for rank in range(ranks or 1)]
        flaw = missing_files(files, [".metadata", *states])
        found.append(Checkpoint(step, folder, flaw, files.get(".metadata", False), ranks))
    return found
