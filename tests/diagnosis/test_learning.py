"""The warnings that a run's steps raise, and those that they must not."""

import math
import random

import pytest

from orchestrator.diagnosis import learning
from orchestrator.diagnosis.learning import LearningMonitor, warnings_in
from orchestrator.frameworks import framework
from orchestrator.models.framework import Step
from orchestrator.node.non_finite import non_finite_names, shows_health

NAN = math.nan


def raised(steps):
    return [(each.kind, each.step) for each in warnings_in(steps)]


def rewards(values, first=1):
    return [Step(n, {}, reward=value) for n, value in enumerate(values, first)]


def losses(values, first=1):
    return [Step(n, {}, loss=value) for n, value in enumerate(values, first)]


def timed(number, seconds, tokens=1e5, saving=0.0, **metrics):
    """As verl reports it: the save is part of the step, and so of its throughput."""
    seconds += saving
    speed = {"seconds": seconds, "tokens_per_gpu_second": tokens / seconds}
    return Step(number, metrics, saving_seconds=saving, **speed)


def series_after(steps):
    monitor = LearningMonitor()
    for step in steps:
        monitor.read(step)
    return monitor.non_finite_since, monitor.non_finite_steps


def rollouts(*each):
    """slime's lines, from a rollout's number and its optimizer steps' norms. None cuts it off."""
    lines = []
    for number, *norms in each:
        lines.append(f"perf {number}: {{'perf/rollout_time': 5.0}}")
        lines.append(f"rollout {number}: {{'rollout/raw_reward': 0.5, 'rollout/kl': nan}}")
        lines += [f"step 9: {{'train/loss': 0.1, 'train/grad_norm': {n}}}" for n in norms if n]
        if None not in norms:
            lines.append(f"perf {number}: {{'perf/step_time': 9.0}}")
            lines.append(f"eval {number}: {{'eval/aime': 0.2}}")
    return list(map(framework("slime").step_reader(), lines))


def test_only_the_loss_the_reward_and_the_gradient_norm_must_be_finite():
    vital = ["actor/pg_loss", "actor/grad_norm", "critic/vf_loss", "critic/grad_norm"]
    vital += ["critic/score/mean", "train/loss", "train/critic-grad_norm", "rollout/raw_reward"]
    vital += ["total_loss", "loss", "grad_norm", "reward"]
    others = ["critic/vf_explained_var", "rollout/kl", "val/loss", "eval_loss", "actor/entropy"]
    assert non_finite_names(dict.fromkeys(vital + others, NAN)) == vital
    assert non_finite_names({"loss": 1.0, "grad_norm": -math.inf}) == ["grad_norm"]
    assert shows_health({"loss": 1.0}) and not shows_health(dict.fromkeys(others, 1.0))


def test_a_series_of_non_finite_steps_is_one_warning_and_validation_does_not_break_it():
    steps = [*losses([1, NAN]), Step(2, {}, validation=0.1), Step(3, {"perf/x": 1})]
    steps.append(Step(4, {"actor/grad_norm": math.inf}, reward=0.5))
    assert raised(steps) == [("non-finite", 2)]
    assert series_after(steps) == (2, 2)
    assert series_after(steps + losses([1], 5)) == (None, 0)
    assert "actor/grad_norm is inf" in warnings_in(steps[-1:])[0].message


def test_a_rollout_counts_once_and_its_finite_lines_do_not_hide_a_bad_one():
    steps = rollouts((0, 1), (1, NAN, 1), (2, 1, NAN), (3, 1, None))
    assert raised(steps) == [("non-finite", 2)]
    assert series_after(steps) == (2, 2)
    assert series_after(rollouts((0, 1), (1, NAN, None), (1, 1))) == (None, 0)
    assert series_after(rollouts((0, 1), (1, NAN), (1, 1))) == (None, 0)


def test_a_restart_forgets_the_abandoned_steps():
    first = losses([1, 1, NAN, NAN, NAN])
    assert series_after([*first, Step(2, {}, validation=0.1)]) == (None, 0)
    assert series_after(first + losses([NAN], 4)) == (3, 2)
    assert raised(first + losses([NAN], 4)) == [("non-finite", 3)]
    assert raised(first + losses([1, NAN], 2)) == [("non-finite", 3)] * 2
    abandoned_rise = rewards([0.1, 0.11] * 8 + [0.8, 0.81] * 10)
    assert not raised(abandoned_rise + rewards([0.1, 0.11] * 10, 15))


def test_a_constant_reward_warns_again_only_after_it_has_varied():
    found = raised(rewards([0] * 50 + [0.1] + [0] * 20))
    assert found == [("constant-reward", 20), ("constant-reward", 71)]


@pytest.mark.parametrize("low", [0.1, -1])
def test_a_reward_that_rose_and_stays_down_has_collapsed(low):
    down, up = [low, low + 0.02], [0.7, 0.72]
    assert raised(rewards(down * 5 + up * 10 + down * 20)) == [("reward-collapse", 40)]
    assert not raised(rewards(down * 5 + up * 10 + down * 4 + up * 10))
    assert not raised(rewards(up * 10 + down * 10))


def test_only_a_lasting_slowdown_at_like_work_warns():
    def after_30(count, seconds, **more):
        usual = [timed(n, 60) for n in range(1, 31)]
        return raised(usual + [timed(n, seconds, **more) for n in range(31, 31 + count)])

    assert after_30(80, 90) == [("slowdown", 40)]
    assert not after_30(9, 200)
    assert not after_30(30, 60, saving=100)
    assert not after_30(30, 300, tokens=2e5)
    assert not after_30(30, 50, tokens=3e4)
    assert not after_30(30, 100, **{"response_length/max": 8000})
    assert not raised(Step(n, {}, seconds=n**2) for n in range(1, 60))
    slime = [Step(n, {"perf/actor_train_tok_per_s": 900 if n < 21 else 500}) for n in range(1, 40)]
    assert raised(slime) == [("slowdown", 30)]


def healthy_run(seed, steps):
    """Rewards that are flat or rise, from 16 to 1,024 samples; answers that may grow tenfold."""
    chance = random.Random(seed)
    start, samples = chance.uniform(0.1, 0.6), chance.choice([16, 128, 1024])
    gain, growth = chance.choice([0, 0.05, 0.3]), chance.choice([0, 9])
    for n in range(1, steps + 1):
        share = start + gain * (1 - math.exp(-n / 30))
        reward = chance.gauss(share, math.sqrt(share * (1 - share) / samples))
        length = 200 * (1 + growth * n / steps) * chance.lognormvariate(0, 0.05)
        seconds = (10 + length / 10) * chance.lognormvariate(0, 0.15)
        step = timed(n, seconds, 500 + length, 90 * (n % 10 == 0), reward=reward)
        yield Step(**{**vars(step), "reward": reward})


def test_noisy_healthy_runs_raise_nothing():
    assert [seed for seed in range(12) if raised(healthy_run(seed, 150))] == []


def test_a_trouble_that_comes_and_goes_is_no_flood_and_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(learning, "_REMEMBERED_STEPS", 50)
    monitor = LearningMonitor()
    found = [each.step for step in losses([NAN, 1] * 500) for each in monitor.read(step)]
    assert found == [1, 3, 5, 105, 305, 705]
    assert len(monitor._states) == 50


def test_any_values_in_any_order_are_read():
    chance = random.Random(0)
    odd = [None, 0, -1, 1, 1e308, -1e308, 5e-324, NAN, math.inf]
    names = ("reward", "loss", "seconds", "tokens_per_gpu_second", "saving_seconds")
    monitor, number = LearningMonitor(), 0
    for _ in range(1000):
        number = max(number + chance.choice([1] * 8 + [0, -2]), 0)
        values = {name: chance.choice(odd) for name in names}
        monitor.read(Step(number, {}, partial=chance.random() < 0.2, **values))
        assert (monitor.non_finite_since is None) == (monitor.non_finite_steps == 0)
