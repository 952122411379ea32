"""How long a run may go without a new step before it counts as hung."""

import math
from collections import deque

from orchestrator.models.framework import Launch, Step
from orchestrator.models.run import Policy

# Answers grow longer as a policy learns, and a needless restart costs more than a late one.
_MARGIN = 4
_MIN_SECONDS = 300


class HangTimeout:
    def __init__(self, policy: Policy, launch: Launch) -> None:
        self._policy, self._launch = policy, launch
        self._plain: deque[float] = deque(maxlen=20)
        self._near_epoch_end = False
        self._slowest_save: float | None = None
        self._slowest_validation: float | None = None

    def learn(self, step: Step) -> None:
        self._near_epoch_end = step.near_epoch_end
        seconds, saving, validating = (
            value if value is not None and 0 <= value < math.inf else None
            for value in (step.seconds, step.saving_seconds, step.validation_seconds)
        )
        if seconds is not None:
            self._plain.append(seconds - (saving or 0))
        if saving is not None:
            self._slowest_save = max(saving, self._slowest_save or 0)
        if validating is not None:
            self._slowest_validation = max(validating, self._slowest_validation or 0)

    def seconds(self, last_step: int | None, total_steps: int | None) -> float:
        """`last_step` is the last one of this attempt; None while it is starting up."""
        startup = self._policy.startup_timeout
        if last_step is None and not self._launch.reports_steps:
            return math.inf
        if last_step is None or (total_steps and last_step >= total_steps):
            return startup
        if self._policy.step_timeout:
            return self._policy.step_timeout
        if not self._plain:
            return startup
        limit, step = max(_MARGIN * max(self._plain), _MIN_SECONDS), last_step + 1
        for every, slowest in (
            (self._launch.save_every, self._slowest_save),
            (self._launch.validate_every, self._slowest_validation),
        ):
            # A trainer that does not time its pauses may also make them after a step's line.
            steps = (step, last_step) if slowest is None else (step,)
            if every and any(each % every == 0 or each == total_steps for each in steps):
                # A pause that has not been seen yet gets as long as the start does.
                limit += startup if slowest is None else _MARGIN * slowest
        return limit + (startup if self._near_epoch_end else 0)
