"""Reads the log of transformers' `Trainer`, and so of TRL: `{'loss': '0.715', ..., 'epoch': '1'}`.

Such a record has no step number. To print one, tqdm blanks the progress bar, writes the record and
draws the bar again, at the record's step. The bar goes to stderr and the record to stdout, so in a
file the records can come many steps late.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from orchestrator.models.framework import Step
from orchestrator.util.text import strip_colours

log = logging.getLogger(__name__)
_BAR = re.compile(r"%\|[^|]{0,400}\| ?(\d{1,12})/(\d{1,12}) \[")
# After a bar that is drawn below the trainer's, as the evaluation's is.
_CURSOR_UP = "\x1b[A"
# transformers 5 puts numbers in quotes, and 4 does not.
_METRIC = re.compile(
    r"[{ ]'([^']{1,200})': (?:'|np\.\w+\()?(-?(?:\d+(?:\.\d*)?(?:e[+-]?\d+)?|nan|inf))['),}]"
)


@dataclass
class _Write:
    """One time that the bar was blanked and drawn again."""

    step: int | None = None
    records: int = 0


@dataclass(frozen=True)
class _Record:
    metrics: dict[str, float]
    bar_before: int | None
    # The write in which it came, if any.
    write: _Write | None
    writes_before: int

    @property
    def is_evaluation(self) -> bool:
        return any(name.startswith("eval_") for name in self.metrics)


@dataclass
class _Training:
    total: int | None = None
    bar: int | None = None
    is_over: bool = False
    writes: list[_Write] = field(default_factory=list)
    records: list[_Record] = field(default_factory=list)

    @property
    def has_trained(self) -> bool:
        return any(not record.is_evaluation for record in self.records)

    @property
    def open_write(self) -> _Write | None:
        return self.writes[-1] if self.writes and self.writes[-1].step is None else None

    def numbers(self) -> list[int] | None:
        """The step of each record, if the bars show it."""
        for candidate in self._candidates():
            known = [number for number in candidate if number is not None]
            if len(known) == len(self.records):
                own = [n for n, r in zip(known, self.records, strict=True) if not r.is_evaluation]
                if all(earlier < later for earlier, later in pairwise(own)):
                    return known
        return None

    def _candidates(self) -> Iterator[Sequence[int | None]]:
        records = self.records
        if all(each.write and each.write.records == 1 for each in records):
            yield [each.write.step for each in records if each.write]
        elif self._has_a_write_for_each_record():
            yield [write.step for write in self.writes[: len(records)]]
        # In an excerpt. tqdm skips steps that take under 0.1 s, so this is the last resort.
        yield [each.bar_before for each in records]

    def _has_a_write_for_each_record(self) -> bool:
        """Not if the log's start is cut off, or if other text went through tqdm."""
        if self.is_over and len(self.writes) != len(self.records) + 1:  # the summary has one too
            return False
        return all(each.writes_before > place for place, each in enumerate(self.records))


class TransformersLog:
    """Takes a log's lines with their escape codes, split at carriage returns too."""

    def __init__(self) -> None:
        self._trainings = [_Training()]

    def read(self, line: str) -> None:
        if "%|" in line and _CURSOR_UP not in line:
            self._read_bar(strip_colours(line))
        training = self._trainings[-1]
        if "'epoch': " in line:
            self._read_record(training, strip_colours(line))
        elif line.isspace() and training.open_write is None and training.bar is not None:
            training.writes.append(_Write())

    def _read_bar(self, line: str) -> None:
        bar = _BAR.search(line)
        # Other bars have a title, as in `Map: 100%|`.
        if bar is None or line[: bar.start()].rstrip("0123456789").rstrip().endswith(":"):
            return
        training, step, total = self._trainings[-1], int(bar[1]), int(bar[2])
        starts_again = total == training.total and step == 0 and bool(training.bar)
        is_another = total != training.total and (training.is_over or not training.has_trained)
        if starts_again or is_another:
            self._trainings.append(training := _Training(total))
        training.total = training.total or total
        if total == training.total:
            training.bar = step
            if write := training.open_write:
                write.step = step

    @staticmethod
    def _read_record(training: _Training, line: str) -> None:
        text = line[line.find("{'") :] if "{'" in line else ""
        metrics = {name: float(value) for name, value in _METRIC.findall(text)}
        if "train_runtime" in metrics:
            training.is_over = True
            return
        # With no bar, the first process of each node prints it. As text, NaN equals itself.
        recent = (str(each.metrics) for each in training.records[-8:])
        is_copy = training.bar is None and str(metrics) in recent
        if is_copy or "epoch" not in metrics or not any("loss" in name for name in metrics):
            return
        if write := training.open_write:
            write.records += 1
        training.records.append(_Record(metrics, training.bar, write, len(training.writes)))

    def steps(self) -> Iterator[Step]:
        """In the log's order. An evaluation has the number of the step before it."""
        last, is_counted = 0, False
        trained = [each for each in self._trainings if each.has_trained]
        for training in trained:
            numbers = training.numbers()
            is_counted |= numbers is None
            for place, record in enumerate(training.records):
                last = numbers[place] if numbers else last + (not record.is_evaluation)
                yield _step(last, record.metrics)
        if is_counted:
            log.warning("no progress bar numbers the log's steps, so its records are counted")


def _step(number: int, metrics: dict[str, float]) -> Step:
    return Step(
        number=number,
        metrics=metrics,
        loss=metrics.get("loss"),
        reward=metrics.get("reward"),
        validation=metrics.get("eval_reward", metrics.get("eval_loss")),
        seconds=metrics.get("step_time"),
    )
