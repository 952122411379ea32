"""The generated commands in real Hydra, against each verl in TRAINER_PARSERS.

make test-parsers CHECKOUTS=/path/to/ROCm/verl:/path/to/an/unpacked/wheel
"""

import os
from pathlib import Path

import pytest

from orchestrator.frameworks.verl.engines import ENGINES
from orchestrator.frameworks.verl.keys import Schema, known_keys
from orchestrator.frameworks.verl.overrides import parse_overrides
from orchestrator.frameworks.verl.releases import AMD_BRANCH
from tests.frameworks.test_verl import command
from tests.parsers.verl_keys import compose, keys_of, keys_with, release_of

FOLDERS = filter(None, os.environ.get("TRAINER_PARSERS", "").split(":"))
CHECKOUTS = [folder for folder in FOLDERS if Path(folder, "verl/trainer/config").is_dir()]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHECKOUTS, reason="run make test-parsers CHECKOUTS=a verl checkout"),
    pytest.mark.parametrize("checkout", CHECKOUTS),
]


def composed(cli, checkout, name, *words):
    """AMD's branch gets the shipped recipe as it is, and a release gets an image of its own."""
    release, recipe = release_of(checkout), name
    if release != AMD_BRANCH:
        recipe = "./own.yml"
        text = f"extends: {name}\nimage: team/verl:1\nframework_version: '{release}'\n"
        Path(recipe).write_text(text)
    return compose(checkout, command(cli, *words, recipe=recipe)[3:])


@pytest.mark.parametrize("engine", ENGINES)
def test_the_list_of_keys_is_the_checkouts(checkout, engine):
    release = release_of(checkout)
    listed = {key for key, releases in known_keys(engine).items() if release in releases}
    assert listed == keys_with(checkout, engine)


@pytest.mark.parametrize("name", ["ppo-gsm8k", "grpo-gsm8k"])
@pytest.mark.parametrize("engine", ENGINES[1:])
def test_a_recipe_composes_with_each_engine(cli, checkout, name, engine):
    config = composed(cli, checkout, name, f"model_engine={engine}")
    assert config.actor_rollout_ref.actor.strategy == engine


@pytest.mark.parametrize(("name", "estimator"), [("ppo-gsm8k", "gae"), ("grpo-gsm8k", "grpo")])
def test_the_default_command_composes(cli, checkout, name, estimator):
    config = composed(cli, checkout, name)
    assert config.algorithm.adv_estimator == estimator
    assert config.data.filter_overlong_prompts is True


@pytest.mark.parametrize("section", ["critic.fsdp", "critic.model.fsdp_config"])
def test_critic_offload_composes_in_either_spelling(cli, checkout, section):
    offload = [f"{section}.{what}_offload=True" for what in ("param", "optimizer")]
    critic = composed(cli, checkout, "ppo-gsm8k", *offload).critic
    # The other section would compose too, and fail inside the trainer.
    (engine,) = filter(None, (critic.get("fsdp"), critic.model.get("fsdp_config")))
    assert (engine.param_offload, engine.optimizer_offload) == (True, True)


def test_a_command_that_was_fitted_to_one_gpu_composes(cli, checkout):
    config = composed(cli, checkout, "ppo-gsm8k", "--nodes", "1", "--gpu", "MI300X:1")
    (engine,) = filter(None, (config.critic.get("fsdp"), config.critic.model.get("fsdp_config")))
    assert engine.optimizer_offload is True
    assert config.actor_rollout_ref.rollout.gpu_memory_utilization < 0.6


def test_a_command_that_was_fitted_to_a_large_lora_model_composes(cli, checkout):
    lora = ["--model", "Qwen/Qwen2.5-72B", "actor_rollout_ref.model.lora_rank=32"]
    rollout = composed(cli, checkout, "grpo-gsm8k", *lora).actor_rollout_ref.rollout
    assert (rollout.layered_summon, rollout.load_format) == (True, "safetensors")


def test_every_key_is_accepted_and_sent_as_the_checkout_spells_it(checkout):
    schema = Schema(release_of(checkout))
    overrides = parse_overrides(f"{key}=1" for key in keys_of(compose(checkout)))
    assert list(schema.unlisted(overrides)) == []
    renamed = {each.key.partition(".")[0] for each in overrides if schema.spelled(each) != each}
    assert renamed == {"reward_model", "sandbox_fusion"}
