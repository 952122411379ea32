"""What follows from the verl that an image holds."""

import json
import re
import shlex
from pathlib import Path

import pytest

from orchestrator.models.recipe import load_recipe
from tests.conftest import shared
from tests.frameworks.test_verl import command

IMAGE = load_recipe("ppo-gsm8k").image
OLD, NEW = "critic.model.fsdp_config", "critic.fsdp"
CRITIC_TOKENS = "critic.ppo_max_token_len_per_gpu"
PADDING = ["actor_rollout_ref.model.use_remove_padding", "critic.model.use_remove_padding"]


def recipe_with(image, version):
    Path("own.yml").write_text(
        f"extends: ppo-gsm8k\nimage: {image}\nframework_version: '{version}'\n"
    )
    return "./own.yml"


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        (f"{NEW}.optimizer_offload=True", f"{NEW}.optimizer_offload=True"),
        (f"++{NEW}.optimizer_offload=True", f"++{NEW}.optimizer_offload=True"),
        (f"{OLD}.optimizer_offload=True", f"{NEW}.optimizer_offload=True"),
        (f"+{OLD}.param_offload=True", f"{NEW}.param_offload=True"),
        (f"{OLD}={{param_offload:True}}", f"{NEW}={{param_offload:True}}"),
        (f"+{OLD}.mixed_precision.param_dtype=bf16", f"+{NEW}.mixed_precision.param_dtype=bf16"),
        (
            "actor_rollout_ref.rollout.skip_rollout=True",
            "actor_rollout_ref.rollout.skip.enable=True",
        ),
        ("actor_rollout_ref.model.lora.merge=True", "actor_rollout_ref.model.lora.merge=True"),
        ("data.sampler.class_name=Mine", "data.sampler.class_name=Mine"),
    ],
)
def test_the_default_image_gets_keys_in_its_spelling(cli, typed, sent):
    assert sent in command(cli, typed)


@pytest.mark.parametrize(
    ("image", "version", "section"),
    [
        (IMAGE, "0.7", NEW),
        (f"mirror.example:5000/{IMAGE}@sha256:{'0' * 64}", "0.7", NEW),
        ("team/verl:1", "0.7", OLD),
        ("team/verl:1", "0.7.1", OLD),
        ("team/verl:1", "0.8", NEW),
    ],
)
def test_what_an_image_is_known_to_hold_outranks_the_recipe(cli, image, version, section):
    for typed in (OLD, NEW):
        words = command(cli, f"{typed}.param_offload=True", recipe=recipe_with(image, version))
        assert f"{section}.param_offload=True" in words


def test_a_version_that_is_not_listed_takes_the_keys_of_any(cli):
    words = command(cli, f"{OLD}.param_offload=True", recipe=recipe_with("team/verl:1", "0.6"))
    assert f"{OLD}.param_offload=True" in words


def test_a_key_that_the_image_lacks_is_refused(cli):
    result = cli("submit", "ppo-gsm8k", "trainer.use_legacy_worker_impl=enable", "--dry-run")
    assert result.status == 2
    assert "a key of verl 0.7, and this job runs verl 0.8.0.dev" in result.err


@pytest.mark.parametrize("key", PADDING)
def test_padded_batches_are_refused_for_the_default_image_alone(cli, key):
    for how in (["ppo-gsm8k"], [recipe_with("team/verl:1", "0.9"), "--image", IMAGE]):
        result = cli("submit", *how, f"{key}=false", "--dry-run")
        assert result.status == 2
        assert f"fix: {key}=True" in result.err
    assert f"{key}=False" in command(cli, f"{key}=False", "--image", "team/verl:1")


def test_an_unused_critics_padding_is_no_problem(cli):
    assert command(cli, f"{PADDING[1]}=False", recipe="grpo-gsm8k")


def test_long_prompts_are_filtered_whatever_the_recipe_leaves_out(cli):
    cli("recipes", "copy", "ppo-gsm8k")
    (file,) = Path().glob("*.yml")
    file.write_text(file.read_text().replace("  - data.filter_overlong_prompts=True\n", ""))
    assert "data.filter_overlong_prompts=True" in command(cli, recipe=f"./{file}")
    assert "data.filter_overlong_prompts=True" not in command(
        cli, "data.filter_overlong_prompts=False", recipe=f"./{file}"
    )


def test_turning_the_filter_off_is_warned_of_where_verl_would_crash(cli):
    words = ["data.filter_overlong_prompts=False", "--dry-run"]
    assert "crashes the step" in cli("submit", "ppo-gsm8k", *words).err
    assert "crashes" not in cli("submit", recipe_with("team/verl:1", "0.9"), *words).err


def test_an_engine_too_short_for_the_longest_prompt_is_warned_of(cli):
    def log(tokens):
        words = [f"actor_rollout_ref.rollout.max_model_len={tokens}", "--dry-run"]
        return cli("submit", "ppo-gsm8k", *words).err

    assert "crashes the step" in log(1024)
    assert "crashes" not in log(1025)


def test_the_shared_case_of_one_long_prompt(cli, monkeypatch):
    cases = json.loads(shared("cases/index.json").read_text())
    (case,) = (each for each in cases if "data/one-long-row.jsonl" in each["command"])
    monkeypatch.chdir(shared("cases"))
    result = cli(*shlex.split(case["command"])[1:])
    assert "data.filter_overlong_prompts=True" in result.json["command"]


def test_the_critics_micro_batch_size_becomes_the_limit_that_verl_reads(cli):
    assert f"{CRITIC_TOKENS}={8 * 2048}" in command(cli)
    # Three does not divide a GPU's share, which verl does not mind when it fills by tokens.
    assert f"{CRITIC_TOKENS}={3 * 2048}" in command(cli, "critic.ppo_micro_batch_size_per_gpu=3")
    words = command(cli, f"{CRITIC_TOKENS}=5000", recipe=recipe_with("team/verl:1", "0.9"))
    limits = [word for word in words if "max_token_len" in word]
    assert limits == [f"{CRITIC_TOKENS}=5000", "++critic.ppo_infer_max_token_len_per_gpu=5000"]


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        (f"{CRITIC_TOKENS}=2000", f"{CRITIC_TOKENS}=2048"),
        (
            "actor_rollout_ref.actor.use_dynamic_bsz=True data.max_response_length=16384",
            "actor_rollout_ref.actor.ppo_max_token_len_per_gpu=17408",
        ),
        (
            "actor_rollout_ref.actor.use_dynamic_bsz=True "
            "actor_rollout_ref.rollout.log_prob_max_token_len_per_gpu=1024",
            "actor_rollout_ref.rollout.log_prob_max_token_len_per_gpu=2048",
        ),
    ],
)
def test_a_limit_in_tokens_must_hold_the_longest_row(cli, words, fix):
    result = cli("submit", "ppo-gsm8k", *words.split(), "--dry-run")
    assert result.status == 2
    assert f"fix: {fix}" in result.err
    assert command(cli, *words.split(), fix)


@pytest.mark.parametrize(
    "key",
    [
        "data.train_batch_size",
        "actor_rollout_ref.actor.ppo_mini_batch_size",
        "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu",
        "actor_rollout_ref.rollout.tensor_model_parallel_size",
    ],
)
def test_a_recipe_may_leave_a_size_to_verl(cli, key):
    cli("recipes", "copy", "ppo-gsm8k")
    (file,) = Path().glob("*.yml")
    file.write_text(re.sub(rf"  - {key}=.*\n", "", file.read_text()))
    words = ["actor_rollout_ref.actor.use_dynamic_bsz=True", "--nodes", "3", "--gpu", "MI300X:1"]
    sent = command(cli, *words, recipe=f"./{file}")
    assert "actor_rollout_ref.rollout.tensor_model_parallel_size=1" in sent


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("data.train_batch_size=60", "cannot be shared evenly by 16 GPUs"),
        ("actor_rollout_ref.actor.ppo_mini_batch_size=0", "must be a whole number above 0"),
        ("actor_rollout_ref.rollout.n=many", "must be a whole number above 0"),
        ("critic.ppo_micro_batch_size_per_gpu=null", "is not set"),
    ],
)
def test_a_wrong_size_in_a_recipe_is_named_as_on_the_command_line(cli, override, said):
    Path("own.yml").write_text(f"extends: ppo-gsm8k\ndescription:\noverrides:\n  - {override}\n")
    result = cli("submit", "./own.yml", "--dry-run")
    assert result.status == 2
    assert said in result.err
