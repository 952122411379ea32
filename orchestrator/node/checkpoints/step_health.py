"""What a log says of the step at which a checkpoint was saved."""

from __future__ import annotations

import math
from dataclasses import replace

from ..host.checkpoint_manifest import Manifest
from ..non_finite import non_finite_names, shows_health
from ..trainers.records import Step


class StepHealth:
    """Takes the steps of one attempt."""

    def __init__(self) -> None:
        self._first: int | None = None
        self._last = self._last_saved = -1
        # Each step at which the metrics turned non-finite, or finite again.
        self._turns: dict[int, bool] = {}
        self._is_finite = True
        self._validations: dict[int, float] = {}

    def read(self, step: Step) -> None:
        if step.validation is not None and math.isfinite(step.validation):
            self._validations[step.number] = step.validation
        # A validation before training is logged under the step of an earlier attempt.
        if self._first is None and (step.validation is None or shows_health(step.metrics)):
            self._first = step.number
        if shows_health(step.metrics):
            is_finite = not non_finite_names(step.metrics)
            # A step can have several lines, and one bad line decides.
            if self._turns.get(step.number) is not False and is_finite != self._is_finite:
                self._turns[step.number] = self._is_finite = is_finite
        if step.saving_seconds is not None:
            self._last_saved = step.number
        if not step.partial:
            self._last = step.number

    def has_finished_saving(self, step: int) -> bool:
        return step <= self._last_saved or step < self._last

    def completing(self, manifest: Manifest, step: int) -> Manifest:
        healthy = manifest.healthy
        if self._first is not None and self._first <= step <= self._last:
            turned = max((each for each in self._turns if each <= step), default=-1)
            healthy = self._turns.get(turned, True)
        validation = self._validations.get(step, manifest.validation)
        return replace(manifest, healthy=healthy, validation=validation)
