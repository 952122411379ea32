"""The keeper over time: what it is told, when it looks, and what it reports."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Callable, Iterable, Protocol, Sequence

from ..trainers.records import Step
from .copies import Copy
from .keeper import Disks, Keeper, KeeperError
from .step_health import StepHealth

_MAX_PAUSE_SECONDS = 256
# Some trainers report a step before they save it, and the next one once they have.
_STEPS_TO_WATCH = 2


@dataclass(frozen=True)
class Settings:
    job_id: str
    log_file: str
    folder: str
    node_module: str
    # Each host's address, by name. Of hosts that share the folder, one is enough.
    hosts: dict[str, str]
    keep: int
    mirror: bool
    # The folder of a checkpoint that the hosts get first, and whether each needs all of it.
    restore: str | None = None
    restore_whole: bool = False


@dataclass
class Report:
    is_restored: bool = False
    # The newest checkpoint that outlives the loss of any one host.
    mirrored_step: int | None = None
    problem: str | None = None


class Container(Protocol):
    """What the keeper has around it."""

    @property
    def disks(self) -> Disks: ...

    def copy(self, copies: Sequence[Copy]) -> None: ...

    def new_lines(self) -> Iterable[str]:
        """Of the job's log."""

    def changes(self) -> object:
        """A cheap look at this host's folder, which differs once a save has begun."""

    def is_finishing(self) -> bool: ...

    def report(self, report: Report) -> None: ...

    def sleep(self, seconds: float) -> None: ...


class Service:
    def __init__(self, settings: Settings, container: Container) -> None:
        self._settings, self._container, self._report = settings, container, Report()
        self._changes: object = None
        self._steps_to_watch = 0
        package = str(__package__).rpartition(".")[0]
        trainer = importlib.import_module(f"{package}.trainers.{settings.node_module}")
        self._read_step: Callable[[str], Step | None] = trainer.step_reader()
        self._keeper = Keeper(
            container.disks, trainer.find_checkpoints, settings.keep, StepHealth()
        )

    def run(self) -> None:
        settings, container = self._settings, self._container
        try:
            if settings.restore:
                self._keeper.restore(settings.restore, settings.restore_whole, container.copy)
        except KeeperError as error:
            container.report(Report(problem=str(error)))
            return
        self._report.is_restored = True
        container.report(self._report)
        self._keep()

    def _keep(self) -> None:
        """Every look asks every host, so they grow rare until the next save begins."""
        container, pause = self._container, 1
        while True:
            is_finishing = container.is_finishing()
            self._has_news()
            has_copied = self._tend()
            container.report(self._report)
            if has_copied:
                container.sleep(1)  # whatever undoes a copy must not make this spin
                continue
            if is_finishing:
                return
            pause = 1 if self._wait(pause) else min(2 * pause, _MAX_PAUSE_SECONDS)

    def _wait(self, seconds: int) -> bool:
        """Whether something cut the wait short."""
        for _ in range(seconds):
            self._container.sleep(1)
            is_finishing = self._container.is_finishing()
            if self._has_news() or is_finishing:
                return True
        return False

    def _has_news(self) -> bool:
        before, self._changes = self._changes, self._container.changes()
        has_news = before != self._changes
        if has_news:
            self._steps_to_watch = _STEPS_TO_WATCH
        for line in self._container.new_lines():
            if step := self._read_step(line):
                self._keeper.health.read(step)
                has_news |= self._steps_to_watch > 0 or step.validation is not None
                self._steps_to_watch -= not step.partial
        return has_news

    def _tend(self) -> bool:
        """Whether it copied anything."""
        try:
            if self._settings.mirror:
                held, has_copied = self._keeper.prune_and_mirror(self._container.copy)
            else:
                held, has_copied = self._keeper.note(), False
                self._keeper.prune(held, mirrors=False)
        except KeeperError as error:
            self._report.problem = str(error)
            return False
        mirrored = [each.step for each in held.complete if held.is_mirrored(each)]
        self._report.mirrored_step, self._report.problem = max(mirrored, default=None), None
        return has_copied
