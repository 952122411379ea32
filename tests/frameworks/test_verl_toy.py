"""The generated model's own settings and its seed, as a local run plans them."""

from pathlib import Path

import pytest

from orchestrator.node.prepare.verl import compose
from tests.frameworks.test_verl import command, needs_verl

TOY_RATE, REAL_RATE = (f"actor_rollout_ref.actor.optim.lr={rate}" for rate in ("1e-3", "1e-6"))


def model_of(words):
    return next(word for word in words if word.startswith("actor_rollout_ref.model.path="))


def test_the_toy_gets_its_settings_and_the_users_outrank_them(cli):
    words = command(cli, "--local", "trainer.total_training_steps=3")
    assert TOY_RATE in words
    assert [word for word in words if "total_training_steps" in word] == [
        "trainer.total_training_steps=3"
    ]


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["--local", "--model=Qwen/Qwen2.5-0.5B-Instruct"],
        ["--local", "actor_rollout_ref.model.path=/models/own"],
        ["--local", "critic.model.path=/models/own"],
        ["--local", "--data=openai/gsm8k"],
        ["--local", "data.train_files=/data/own.parquet"],
    ],
)
def test_no_other_model_or_data_gets_the_toys_settings(cli, words):
    planned = command(cli, *words)
    assert REAL_RATE in planned
    assert not any("seed" in word or "mixed_precision" in word for word in planned)


def test_an_extending_recipe_keeps_its_own_settings(cli):
    own = "actor_rollout_ref.actor.optim.lr=5e-5"
    Path("own.yml").write_text(f"extends: ppo-gsm8k\noverrides: [{own}]\n")
    assert own in command(cli, "--local", recipe="./own.yml")


@pytest.mark.parametrize("size", [2, 8, 32])
def test_the_toy_takes_another_batch_size(cli, size):
    sizes = [
        f"data.train_batch_size={size}",
        f"actor_rollout_ref.actor.ppo_mini_batch_size={size}",
    ]
    assert set(sizes) <= set(command(cli, "--local", *sizes))


@needs_verl
def test_one_seed_reaches_the_data_the_sampling_and_the_critic(cli):
    config = compose(command(cli, "--local", "data.seed=7")[3:])
    seeds = (config.data.seed, config.actor_rollout_ref.rollout.seed, config.critic.fsdp.seed)
    assert seeds == (7, 7, 7)


def test_each_seed_has_a_model_of_its_own(cli):
    models = [model_of(command(cli, "--local", f"data.seed={seed}")) for seed in (0, 1, 2)]
    assert len(set(models)) == 3
    assert model_of(command(cli, "--local")) == models[0]


@pytest.mark.parametrize("seed", ["-1", "1.5", "abc", "True", "4294967296"])
def test_a_seed_that_cannot_build_a_model_is_refused(cli, seed):
    result = cli("submit", "ppo-gsm8k", "--local", f"data.seed={seed}", "--dry-run")
    assert result.status == 2
    assert "must be a whole number from 0" in result.err
