"""How long a run may go without a new step before it counts as hung."""

import math
from collections import deque

from orchestrator.models.framework import Launch, Step
from orchestrator.models.run import Policy
from orchestrator.models.run_status import RunStatus

# Answers grow longer as a policy learns, and a needless restart costs more than a late one.
_MARGIN, _MARGIN_OVER_LONGEST = 4, 2
_MIN_SECONDS = 300


def _widening(status: RunStatus) -> int:
    """A hang may have been a slow step. Each in a row doubles the limit; one doubling stays."""
    faults = [attempt.fault for attempt in status.history if attempt.fault]
    in_a_row = faults[len(faults) - status.failures :].count("hang") if status.failures else 0
    return int(2 ** max(in_a_row, "hang" in faults))


def _valid(seconds: float | None) -> float | None:
    return seconds if seconds is not None and 0 <= seconds < math.inf else None


class HangTimeout:
    def __init__(self, policy: Policy, launch: Launch, status: RunStatus | None = None) -> None:
        status = status or RunStatus()
        self._policy, self._launch, self._widening = policy, launch, _widening(status)
        self.longest_step = status.longest_step_seconds
        self._plain: deque[float] = deque(maxlen=20)
        self._near_epoch_end = False
        self._slowest_save: float | None = None
        self._slowest_validation: float | None = None

    def learn(self, step: Step) -> None:
        """From the times that the trainer reports."""
        self._near_epoch_end = step.near_epoch_end
        seconds, saving, validating = map(
            _valid, (step.seconds, step.saving_seconds, step.validation_seconds)
        )
        if seconds is not None:
            self._plain.append(seconds - (saving or 0))
        if saving is not None:
            self._slowest_save = max(saving, self._slowest_save or 0)
        if validating is not None:
            self._slowest_validation = max(validating, self._slowest_validation or 0)

    def observe(self, gap: float, step: Step) -> None:
        """From the time between the line of this step and that of the one before."""
        pauses = (_valid(step.saving_seconds) or 0) + (_valid(step.validation_seconds) or 0)
        self.longest_step = max(self.longest_step, gap - pauses)

    def seconds(
        self, last_step: int | None, total_steps: int | None, quiet: float = math.inf
    ) -> float:
        """`last_step` is None while the attempt starts. `quiet` is the time since any output."""
        startup = self._policy.startup_timeout
        if last_step is None and not self._launch.reports_steps:
            return math.inf
        if last_step is None or (total_steps and last_step >= total_steps):
            return startup
        if self._policy.step_timeout:
            return self._policy.step_timeout
        if not self._launch.reports_steps:
            return self._for_command(quiet)
        if not self._plain and not self.longest_step:
            return startup
        recent = _MARGIN * max(self._plain, default=self.longest_step)
        limit = max(recent, _MARGIN_OVER_LONGEST * self.longest_step, _MIN_SECONDS)
        return limit * self._widening + self._pauses(last_step, total_steps)

    def _for_command(self, quiet: float) -> float:
        """A command may log every hundredth step, and pause to evaluate without saying so."""
        startup = self._policy.startup_timeout
        limit = max(_MARGIN * max([self.longest_step, *self._plain]), _MIN_SECONDS)
        # A false alarm ends for good a command that cannot be run again.
        if not (self.longest_step and self._launch.resumes_itself):
            limit = max(limit, startup)
        limit *= self._widening
        return limit + (startup if quiet < limit else 0)

    def _pauses(self, last_step: int, total_steps: int | None) -> float:
        startup = self._policy.startup_timeout
        allowed = startup if self._near_epoch_end else 0
        for every, slowest in (
            (self._launch.save_every, self._slowest_save),
            (self._launch.validate_every, self._slowest_validation),
        ):
            # A trainer that does not time its pauses may also make them after a step's line.
            steps = (last_step + 1, last_step) if slowest is None else (last_step + 1,)
            if every and any(each % every == 0 or each == total_steps for each in steps):
                # A pause that has not been seen yet gets as long as the start does.
                allowed += startup if slowest is None else _MARGIN * slowest
        return allowed
