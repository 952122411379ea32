"""Keeps a few of each step's rollouts, out of the whole batches that verl writes."""

from __future__ import annotations

import contextlib
import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Within the run's folder.
OUTPUTS = "outputs"
ROLLOUTS, SAMPLES = f"{OUTPUTS}/latest-rollouts", f"{OUTPUTS}/samples"
MAX_ROWS, MAX_CHARACTERS, MAX_STEPS = 8, 8000, 500
_RECENT_STEPS = 100


@dataclass(frozen=True)
class Sample:
    step: int
    prompt: str
    response: str
    # None if it is not finite.
    reward: float | None


def _files(folder: str | Path) -> dict[int, Path]:
    found = Path(folder).glob("*.jsonl")
    return {int(path.stem): path for path in found if re.fullmatch("[0-9]{1,12}", path.stem)}


def _shortened(text: str) -> str:
    """An answer's result is at its end."""
    gap = "\n[...]\n"
    half = (MAX_CHARACTERS - len(gap)) // 2
    return text if len(text) <= MAX_CHARACTERS else text[:half] + gap + text[-half:]


def _chosen(file: Path) -> list[dict[str, Any]]:
    """Evenly from the best reward to the worst."""
    rows: list[dict[str, Any]] = []
    with file.open("rb") as lines:
        for line in lines:
            with contextlib.suppress(ValueError, LookupError, TypeError):  # still being written
                row = json.loads(line)
                texts = {key: _shortened(str(row[key])) for key in ("input", "output")}
                rows.append({**texts, "score": float(row["score"])})
    rows.sort(key=lambda row: -math.inf if math.isnan(row["score"]) else row["score"], reverse=True)
    if len(rows) <= MAX_ROWS:
        return rows
    return [rows[place * (len(rows) - 1) // (MAX_ROWS - 1)] for place in range(MAX_ROWS)]


def trim_samples(run_folder: str) -> None:
    """The newest batch stays whole, since the trainer may be writing it."""
    kept = Path(run_folder, SAMPLES)
    with contextlib.suppress(OSError):  # no reason to hold up the care of the checkpoints
        batches = _files(Path(run_folder, ROLLOUTS)).values()
        for file in sorted(batches, key=lambda path: (path.stat().st_mtime, int(path.stem)))[:-1]:
            kept.mkdir(exist_ok=True)
            (kept / file.name).write_text("".join(json.dumps(r) + "\n" for r in _chosen(file)))
            file.unlink()
        files = _files(kept)
        for step in thinned_out(sorted(files)):
            files[step].unlink()


def thinned_out(steps: list[int]) -> list[int]:
    """Those to remove, so that the first, the recent ones and an even spread between stay."""
    middle, spacing = steps[1:-_RECENT_STEPS], 1
    while sum(step % spacing == 0 for step in middle) > MAX_STEPS - _RECENT_STEPS - 1:
        spacing *= 2
    return [step for step in middle if step % spacing]


def steps_with_samples(folders: list[str]) -> dict[int, float]:
    """And when each was written."""
    found = {}
    for step, path in (pair for folder in folders for pair in _files(folder).items()):
        with contextlib.suppress(FileNotFoundError):
            found[step] = path.stat().st_mtime
    return found


def read_samples(folders: list[str], step: int) -> list[Sample]:
    for folder in folders:
        with contextlib.suppress(FileNotFoundError):
            return [
                Sample(step, row["input"], row["output"], _finite(row["score"]))
                for row in _chosen(Path(folder, f"{step}.jsonl"))
            ]
    return []


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
