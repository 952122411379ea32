"""The rules that judge a curve: a constant reward, a collapse and a slowdown.

Each is an immutable value whose `after` gives the next, so an earlier one can be gone back to.
Its `problem` is a message for as long as the trouble lasts.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

CONSTANT_STEPS = 20
# A fall or a slowdown counts once it has lasted for so many steps.
LASTING_STEPS = 10

_FIRST_REWARDS = 5
_NOISE_STEPS = 30
_MIN_RISE_IN_NOISE = 3
_MIN_RISE_OF_SIZE = 0.1
# As shares of the rise. The gap between them keeps a curve near either from warning again.
_COLLAPSED_BELOW, _RECOVERED_ABOVE = 0.5, 0.75

_USUAL_STEPS = 50
_SLOW_ABOVE, _FAST_AGAIN_BELOW = 1.3, 1.15
_SAME_WORK_WITHIN = 1.2


@dataclass(frozen=True)
class ConstantReward:
    reward: float = math.nan
    steps: int = 0
    problem: str | None = None

    def after(self, reward: float) -> "ConstantReward":
        # A mean of equal scores can differ in its last digits.
        if not math.isclose(reward, self.reward, rel_tol=1e-6):
            return ConstantReward(reward, 1)
        if self.steps + 1 < CONSTANT_STEPS:
            return ConstantReward(self.reward, self.steps + 1)
        problem = (
            f"the reward has been {reward:.4g} for {CONSTANT_STEPS} steps, so there may be nothing "
            "to learn from: check the reward function, the answers' format and the response length"
        )
        return ConstantReward(self.reward, self.steps + 1, problem)


@dataclass(frozen=True)
class RewardCollapse:
    rewards: tuple[float, ...] = ()
    start: float | None = None
    # The best median of LASTING_STEPS rewards, if it is a real rise from the start.
    peak: float | None = None
    peak_step: int = 0
    problem: str | None = None

    def after(self, step: int, reward: float) -> "RewardCollapse":
        rewards = (*self.rewards[1 - _NOISE_STEPS :], reward)
        if len(rewards) < LASTING_STEPS:
            return RewardCollapse(rewards)
        start = median(rewards[:_FIRST_REWARDS]) if self.start is None else self.start
        recent = rewards[-LASTING_STEPS:]
        level = median(recent)
        if self.peak is None or level > self.peak:
            if self.peak is None and not _has_risen(start, level, rewards):
                return RewardCollapse(rewards, start)
            return RewardCollapse(rewards, start, level, step)
        rise, problem = self.peak - start, self.problem
        if level > start + _RECOVERED_ABOVE * rise:
            problem = None
        elif max(recent) < start + _COLLAPSED_BELOW * rise:
            problem = (
                f"the reward rose from {start:.3g} to {self.peak:.3g} by step {self.peak_step}, "
                f"and has been near {level:.3g} for {LASTING_STEPS} steps: go back to an earlier "
                "checkpoint, with a lower learning rate or a stronger KL term"
            )
        return replace(self, rewards=rewards, problem=problem)


def _has_risen(start: float, level: float, rewards: tuple[float, ...]) -> bool:
    rise = level - start
    if rise <= _MIN_RISE_OF_SIZE * max(abs(start), abs(level)):
        return False
    changes = [abs(later - earlier) for earlier, later in pairwise(rewards)]
    return rise > _MIN_RISE_IN_NOISE * sum(changes) / len(changes)


@dataclass(frozen=True)
class Pace:
    seconds_per_token: float
    # How much a step does, such as its tokens and its answers' length; 0 where unknown.
    work: tuple[float, ...]

    def is_comparable(self, other: "Pace") -> bool:
        """A token costs more in a long answer, and in a step with few of them."""
        pairs = zip(self.work, other.work, strict=True)
        return all(max(pair) <= _SAME_WORK_WITHIN * min(pair) for pair in pairs)


def _typical(paces: tuple[Pace, ...]) -> Pace:
    work = tuple(map(median, zip(*[each.work for each in paces], strict=True)))
    return Pace(median([each.seconds_per_token for each in paces]), work)


@dataclass(frozen=True)
class Slowdown:
    paces: tuple[Pace, ...] = ()
    # The best that earlier steps of like work kept up.
    usual: Pace | None = None
    problem: str | None = None

    def after(self, pace: Pace) -> "Slowdown":
        paces = (*self.paces[1 - _USUAL_STEPS - LASTING_STEPS :], pace)
        earlier, recent = paces[:-LASTING_STEPS], paces[-LASTING_STEPS:]
        if len(earlier) < LASTING_STEPS:
            return Slowdown(paces)
        usual, now = self._usual_with(earlier), _typical(recent)
        if not now.is_comparable(usual):
            return Slowdown(recent)
        ratio, problem = now.seconds_per_token / usual.seconds_per_token, self.problem
        fastest = min(each.seconds_per_token for each in recent)
        if ratio < _FAST_AGAIN_BELOW:
            problem = None
        elif fastest > _SLOW_ABOVE * usual.seconds_per_token:
            problem = (
                f"for {LASTING_STEPS} steps a token has taken {ratio:.1f} times as long as before, "
                "with as many tokens a step: look for a slow host with `clusterctl doctor`"
            )
        return Slowdown(paces, usual, problem)

    def _usual_with(self, earlier: tuple[Pace, ...]) -> Pace:
        if self.usual and self.problem:
            return self.usual
        found = _typical(earlier)
        # The best median of only a few steps would be a lucky one.
        if self.usual is None or len(self.paces) < _USUAL_STEPS + LASTING_STEPS:
            return found
        return min(self.usual, found, key=lambda each: each.seconds_per_token)
