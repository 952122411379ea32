"""Follows a run's steps, and warns when it has stopped learning or has slowed down."""

import math
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from orchestrator.diagnosis.trends import ConstantReward, Pace, RewardCollapse, Slowdown
from orchestrator.models.framework import Step
from orchestrator.models.warnings import RunWarning, WarningKind
from orchestrator.node.non_finite import non_finite_names, shows_health

# After a restart from further back than this, the curves are judged afresh.
_REMEMBERED_STEPS = 1000
# After so many warnings of a kind the next must wait, and each wait is twice the last.
_FREE_WARNINGS, _FIRST_WAIT_STEPS = 3, 100


@dataclass(frozen=True)
class _NonFinite:
    since: int | None = None
    steps: int = 0
    problem: str | None = None


@dataclass(frozen=True)
class _State:
    """All that is known after one step."""

    number: int = -1
    non_finite: _NonFinite = _NonFinite()
    constant: ConstantReward = field(default_factory=ConstantReward)
    collapse: RewardCollapse = field(default_factory=RewardCollapse)
    slowdown: Slowdown = field(default_factory=Slowdown)

    def after(self, step: Step) -> "_State":
        constant, collapse, slowdown = self.constant, self.collapse, self.slowdown
        if not step.partial and step.reward is not None and math.isfinite(step.reward):
            constant = constant.after(step.reward)
            collapse = collapse.after(step.number, step.reward)
        if not step.partial and (pace := _pace(step)):
            slowdown = slowdown.after(pace)
        return _State(step.number, self._non_finite_after(step), constant, collapse, slowdown)

    def _non_finite_after(self, step: Step) -> _NonFinite:
        before = self.non_finite
        if values := _non_finite_values(step):
            since = step.number if before.since is None else before.since
            shown = ", ".join(f"{name} is {value}" for name, value in values.items())
            return _NonFinite(since, before.steps + 1, f"not finite from step {since}: {shown}")
        # A finite reward says nothing of the loss that is still to come.
        return _NonFinite() if _shows_health(step) and not step.partial else before

    def problems(self) -> dict[WarningKind, str]:
        found: dict[WarningKind, str | None] = {
            "non-finite": self.non_finite.problem,
            "constant-reward": self.constant.problem,
            "reward-collapse": self.collapse.problem,
            "slowdown": self.slowdown.problem,
        }
        return {kind: problem for kind, problem in found.items() if problem}


class LearningMonitor:
    """Takes every Step of a log in order. Its memory and its time a step are bounded."""

    def __init__(self) -> None:
        self._states: deque[_State] = deque(maxlen=_REMEMBERED_STEPS)
        # The lines so far about the newest step, as one.
        self._step: Step | None = None
        self._steps_read = 0
        # The troubles that have been reported and still last.
        self._reported: set[WarningKind] = set()
        self._counts: Counter[WarningKind] = Counter()
        self._quiet_until: dict[WarningKind, int] = {}

    @property
    def non_finite_since(self) -> int | None:
        """The first step of the present unbroken series of non-finite ones."""
        return self._state.non_finite.since

    @property
    def non_finite_steps(self) -> int:
        """How many distinct steps that series has."""
        return self._state.non_finite.steps

    @property
    def _state(self) -> _State:
        return self._states[-1] if self._states else _State()

    def read(self, step: Step) -> list[RunWarning]:
        """The warnings that this step newly raises."""
        of_training = _shows_health(step) or _pace(step) is not None
        if step.partial and not of_training:
            return []  # slime may generate the next rollout early, so these come out of order
        if self._step and self._step.number == step.number:
            step = _joined(self._step, step)
            self._states.pop()
        elif of_training:
            self._forget_from(step.number)
            self._steps_read += 1
        else:
            # verl validates the checkpoint that it has resumed from, under that step's number.
            self._forget_from(step.number + 1)
            return []
        self._step = step
        self._states.append(self._state.after(step))
        return self._new_warnings(step.number)

    def continue_from(self, number: int) -> None:
        """Forgets the later steps now, where `read` would wait for the first that is trained."""
        self._forget_from(number + 1)

    def _forget_from(self, number: int) -> None:
        while self._states and self._states[-1].number >= number:
            self._states.pop()
            self._step = None
        self._reported.intersection_update(self._state.problems())

    def _new_warnings(self, number: int) -> list[RunWarning]:
        problems = self._state.problems()
        self._reported.intersection_update(problems)
        raised = []
        for kind, message in problems.items():
            if kind in self._reported or self._steps_read < self._quiet_until.get(kind, 0):
                continue
            self._reported.add(kind)
            self._counts[kind] += 1
            if (beyond := self._counts[kind] - _FREE_WARNINGS) >= 0:
                self._quiet_until[kind] = self._steps_read + _FIRST_WAIT_STEPS * 2**beyond
            raised.append(RunWarning(kind=kind, step=number, message=message))
        return raised


def warnings_in(steps: Iterable[Step]) -> list[RunWarning]:
    monitor = LearningMonitor()
    return [warning for step in steps for warning in monitor.read(step)]


def _shows_health(step: Step) -> bool:
    return step.loss is not None or step.reward is not None or shows_health(step.metrics)


def _non_finite_values(step: Step) -> dict[str, float]:
    named = {name: step.metrics[name] for name in non_finite_names(step.metrics)}
    plain = {"loss": step.loss, "reward": step.reward}
    return named or {n: v for n, v in plain.items() if v is not None and not math.isfinite(v)}


def _joined(earlier: Step, later: Step) -> Step:
    """Two lines about one step. If a restart has repeated the step, the later values count."""
    if later.partial and later.reward is not None and earlier.reward is not None:
        return later  # slime begins a rollout with its reward
    metrics = {**earlier.metrics, **later.metrics}
    loss = earlier.loss if later.loss is None else later.loss
    if earlier.partial:
        # One bad optimizer step spoils a rollout that has several.
        metrics.update(_non_finite_values(earlier))
    return replace(
        earlier if _pace(earlier) and not _pace(later) else later,
        metrics=metrics,
        loss=loss,
        reward=earlier.reward if later.reward is None else later.reward,
        partial=earlier.partial and later.partial,
    )


def _pace(step: Step) -> Pace | None:
    rate, seconds, saving = step.tokens_per_gpu_second, step.seconds, step.saving_seconds or 0
    if rate is None:
        # slime and Miles count tokens for the training phase alone, which has no save in it.
        rate = step.metrics.get("perf/actor_train_tok_per_s")
        seconds, saving = step.metrics.get("perf/actor_train_time"), 0
    if not rate or rate < 0:
        return None
    cost = (1 - saving / seconds if seconds else 1) / rate
    # Generation lasts until the longest answer is done.
    lengths = (step.metrics.get(f"response_length/{name}", 0) for name in ("mean", "max"))
    work = (rate * (seconds or 0), *lengths)
    if cost <= 0 or not all(0 <= value < math.inf for value in (cost, *work)):
        return None
    return Pace(cost, work)
