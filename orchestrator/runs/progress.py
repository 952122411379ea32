"""Turns a run's stored log into steps, as it grows."""

import contextlib
import math
import statistics
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TypeGuard

from orchestrator.models.framework import Framework, Step
from orchestrator.models.run import RunProgress
from orchestrator.node.container import MESSAGE_PREFIX
from orchestrator.util.durations import format_duration
from orchestrator.util.text import strip_colours

_RECENT_STEPS = 20
_MAX_LINE_BYTES = 2**20


class LogReader:
    def __init__(self, path: Path, offset: int = 0) -> None:
        self._path = path
        self._offset = offset

    def new_lines(self, to_the_end: bool = False, until: float = math.inf) -> Iterator[str]:
        """Holds back a last line that is still being written, unless the log is complete."""
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            while data := file.readline(_MAX_LINE_BYTES):
                is_whole = to_the_end or data.endswith(b"\n") or len(data) == _MAX_LINE_BYTES
                if self._offset >= until or not is_whole:
                    return
                self._offset += len(data)
                yield from strip_colours(data.decode(errors="replace")).splitlines()


def pieces_of_log(path: Path, offset: int = 0) -> Iterator[str]:
    """Each ends with a line, so that no character or colour code is cut."""
    with path.open("rb") as file:
        file.seek(offset)
        while data := file.read(_MAX_LINE_BYTES) + file.readline(_MAX_LINE_BYTES):
            yield strip_colours(data.decode(errors="replace"))


class Notes:
    """The lines of a trainer's log, other than steps, that whoever follows the run should see."""

    def __init__(self, framework: Framework) -> None:
        self._read = framework.note_reader() if framework.note_reader else None

    def __call__(self, line: str) -> str | None:
        if line.startswith(MESSAGE_PREFIX):
            return line.removeprefix(MESSAGE_PREFIX)
        return self._read(line) if self._read else None


def _is_number(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)


class Progress:
    def __init__(self, framework: Framework, total_steps: int | None = None) -> None:
        self._framework, self._read_step = framework, framework.step_reader()
        self.total_steps = total_steps
        self._loss: float | None = None
        self.step: int | None = None
        # By step, so that one that is repeated after a restart counts once.
        self._rewards: dict[int, float] = {}
        self._validations: dict[int, float] = {}
        self._seconds: deque[float] = deque(maxlen=_RECENT_STEPS)
        self._throughput: float | None = None
        self._non_finite: dict[str, str] = {}

    def read(self, line: str) -> Step | None:
        self.total_steps = self._framework.read_total_steps(line) or self.total_steps
        step = self._read_step(line)
        if step is None:
            return None
        if not step.partial:
            self.step = step.number
        self._note_non_finite(step)
        if _is_number(step.reward):
            self._rewards[step.number] = step.reward
        if _is_number(step.validation):
            self._validations[step.number] = step.validation
        if step.loss is not None:
            self._loss = step.loss if _is_number(step.loss) else None
        if _is_number(step.seconds):
            self._seconds.append(step.seconds + (step.validation_seconds or 0))
        if _is_number(step.tokens_per_gpu_second):
            self._throughput = step.tokens_per_gpu_second
        return step

    def _note_non_finite(self, step: Step) -> None:
        for name, value in (("reward", step.reward), ("loss", step.loss)):
            if _is_number(value):
                self._non_finite.pop(name, None)
            elif value is not None:
                self._non_finite[name] = str(value)

    @property
    def seconds_left(self) -> float | None:
        if not (self.total_steps and self._seconds):
            return None
        left = max(self.total_steps - (self.step or 0), 0) * statistics.mean(self._seconds)
        return left if math.isfinite(left) else None

    def metrics(self) -> RunProgress:
        steps = [
            n
            for n in range((self.step or 0) - _RECENT_STEPS + 1, (self.step or 0) + 1)
            if n in self._rewards
        ]
        validated = sorted(n for n in self._validations if n <= (self.step or 0))
        return RunProgress(
            step=self.step,
            total_steps=self.total_steps,
            recent_rewards=[self._rewards[number] for number in steps],
            validations={n: self._validations[n] for n in validated[:1] + validated[-1:]},
            loss=self._loss,
            tokens_per_gpu_second=self._throughput,
            seconds_left=self.seconds_left,
            step_seconds=statistics.median_low(self._seconds) if self._seconds else None,
            non_finite=dict(self._non_finite),
        )

    def describe(self, step: Step) -> str:
        parts = [f"step {step.number}" + (f"/{self.total_steps}" if self.total_steps else "")]
        if step.reward is not None:
            parts.append(f"reward {step.reward:.3f}")
        if step.loss is not None:
            parts.append(f"loss {step.loss:.4g}")
        if step.tokens_per_gpu_second is not None:
            parts.append(f"{step.tokens_per_gpu_second:,.0f} tokens/s/GPU")
        if step.seconds is not None:
            parts.append(f"{step.seconds:.1f} s")
        if self.seconds_left:
            parts.append(f"{format_duration(self.seconds_left)} left")
        if step.validation is not None:
            parts.append(f"validation {step.validation:.3f}")
        return "  ".join(parts)
