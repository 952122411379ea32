import importlib.util
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from orchestrator.frameworks import framework
from orchestrator.frameworks.verl import batches
from orchestrator.frameworks.verl.keys import known_keys
from orchestrator.frameworks.verl.overrides import parse_overrides, setting
from orchestrator.frameworks.verl.releases import RELEASES
from orchestrator.models.recipe import load_recipe
from orchestrator.node.prepare.verl import compose
from orchestrator.node.trainers.step_lines import read_step
from orchestrator.runs.progress import Progress
from tests.parsers.verl_keys import keys_of

needs_verl = pytest.mark.skipif(not importlib.util.find_spec("verl"), reason="verl is missing")
RECIPES = st.sampled_from(["ppo-gsm8k", "grpo-gsm8k"])


def command(cli, *words, recipe="ppo-gsm8k"):
    result = cli("submit", recipe, *words, "--dry-run", "--json")
    assert result.status == 0, result.err
    return result.json["command"]


def recipe_settings(name):
    return {each.key: each.value for each in parse_overrides(load_recipe(name).overrides)}


@needs_verl
def test_the_recipe_composes_to_the_guides_job(cli):
    config = compose(command(cli, "--name", "a")[3:])
    actor = config.actor_rollout_ref
    assert actor.model.path == config.critic.model.path
    assert actor.model.path == "/var/cache/clusterctl/run-models/a/Qwen--Qwen2.5-7B-Instruct"
    assert (config.data.train_batch_size, actor.actor.ppo_mini_batch_size) == (1024, 256)
    assert (actor.actor.optim.lr, config.critic.optim.lr) == (1e-6, 1e-5)
    assert (actor.rollout.name, actor.rollout.tensor_model_parallel_size) == ("vllm", 2)
    assert (config.trainer.nnodes, config.trainer.n_gpus_per_node) == (2, 8)
    assert config.trainer.default_local_dir == "/checkpoints/a"


@needs_verl
def test_grpo_composes_without_a_critic(cli):
    words = command(cli, "--local", recipe="grpo-gsm8k")
    assert compose(words[3:]).algorithm.adv_estimator == "grpo"
    assert not any(word.startswith("critic.model.path") for word in words)


@needs_verl
@pytest.mark.parametrize("engine", ["dp", pytest.param("megatron", marks=pytest.mark.slow)])
def test_the_list_of_keys_is_the_installed_verls(engine):
    listed = {key for key, releases in known_keys(engine).items() if "0.9" in releases}
    assert listed == keys_of(compose([f"model_engine={engine}"]))


def test_the_recipes_use_only_keys_of_every_release():
    for name in ("ppo-gsm8k", "grpo-gsm8k"):
        assert {known_keys()[key] for key in recipe_settings(name)} == {RELEASES}


@given(RECIPES, st.integers(1, 1024), st.sampled_from([1, 2, 4, 8]))
def test_a_recipe_fits_any_fleet(name, nodes, per_node):
    settings, gpus = recipe_settings(name), nodes * per_node
    settings |= batches.fit_to_gpus(settings, gpus)
    assert batches.size_problems(settings, gpus) == []
    samples = settings[batches.MINI_BATCH] * settings.get(batches.SAMPLES, 1)
    assert samples % (gpus * settings[batches.MICRO_BATCH]) == 0
    assert settings[batches.BATCH] % settings[batches.MINI_BATCH] == 0


@given(RECIPES, st.integers(1, 64), *[st.integers(1, 2048)] * 3)
def test_the_one_fix_gives_sizes_that_work(name, gpus, batch, mini, micro):
    settings = recipe_settings(name)
    settings |= {batches.BATCH: batch, batches.MINI_BATCH: mini, batches.MICRO_BATCH: micro}
    for problem in batches.with_whole_fix(batches.size_problems(settings, gpus), settings, gpus)[
        :1
    ]:
        settings |= {fix.key: fix.value for fix in parse_overrides(problem.hint.split())}
    assert batches.size_problems(settings, gpus) == []


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("data.train_bach_size=512", "did you mean data.train_batch_size=512?"),
        ("rollout.n=4", "did you mean actor_rollout_ref.rollout.n=4?"),
        ("data.train_batch_size", "write KEY=VALUE"),
        ("data.train_batch_size=1.5", "whole number"),
        (
            f"data.train_batch_size=128 {batches.MINI_BATCH}=256",
            "not a whole number of mini-batches",
        ),
        (f"--nodes 8 {batches.MICRO_BATCH}=8", f"{batches.MICRO_BATCH}=4"),
        (f"{batches.TENSOR_PARALLEL}=3", "rollout engines of 3"),
        ("trainer.nnodes=two", "whole number"),
        ("--nodes 2 trainer={nnodes:4}", "write trainer.nnodes=4"),
        ("trainer={max_actor_ckpt_to_keep:1}", "use --keep-checkpoints"),
        ("~trainer.logger", "console logger"),
        ("~data.train_files", "the job needs data.train_files"),
        ("trainer.logger=[console,wandb]", "WANDB_API_KEY"),
        ("actor_rollout_ref.rollout.name=vlm", "did you mean vllm?"),
        ("actor_rollout_ref.model.path=", "is empty"),
    ],
)
def test_a_job_that_cannot_work_is_refused_offline(cli, words, said):
    result = cli("submit", "ppo-gsm8k", *words.split(), "--dry-run")
    assert result.status == 2
    assert said in result.err


@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc"])) | st.text("${}\\'\"a ,"))
def test_a_path_reaches_verl_as_it_is(text):
    (override,) = parse_overrides([str(setting("key", f"/{text}"))])
    assert OmegaConf.create({"key": override.value}).key == f"/{text}"


def test_own_data_is_checked_before_the_cluster_is_touched(cli):
    rows = [json.dumps({"question": "1+1?", "answer": answer}) for answer in ("#### 2", "two")]
    Path("rows.jsonl").write_text("\n".join(rows))
    result = cli("submit", "ppo-gsm8k", "--data", "rows.jsonl", "--dry-run")
    assert result.status == 2
    assert "line 2: the answer is no plain number" in result.err


@given(st.integers(0, 10**6), st.floats(allow_nan=False), st.sampled_from(["{}", "np.float64({})"]))
def test_a_step_line_reads_back(number, value, form):
    figure = form.format(value)
    step = read_step(
        f"(Runner pid=7, ip=10.0.0.1) step:{number} - a/b:1 - critic/score/mean:{figure}"
    )
    assert (step.number, step.metrics) == (number, {"a/b": 1, "critic/score/mean": value})


def test_a_step_becomes_one_readable_line():
    progress = Progress(framework("verl"))
    assert progress.read("Total training steps: 105") is None
    line = "step:5 - critic/score/mean:0.5 - perf/time_per_step:60.0 - perf/throughput:1234.5"
    assert (
        progress.describe(progress.read(line))
        == "step 5/105  reward 0.500  1,234 tokens/s/GPU  60.0 s  1h40m left"
    )


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("--model team/a", ["team/a"]),
        ("actor_rollout_ref.model.path=team/a critic.model.path=team/b", ["team/a", "team/b"]),
        ("--model team/a critic.model={path:team/b}", ["team/a", "team/b"]),
        ("--model host:/models/a", []),
    ],
)
def test_the_trainer_gets_a_folder_for_each_hub_model(cli, words, names):
    shown = cli("submit", "ppo-gsm8k", *words.split(), "--dry-run", "--json").json
    prepare = shown["prepare"]
    folders = dict(prepare[at + 1 : at + 3] for at, w in enumerate(prepare) if w == "--hub-model")
    assert list(folders) == names
    paths = {each.value for each in parse_overrides(shown["command"][3:]) if ".path" in each.key}
    assert paths == (set(folders.values()) or {"/models/a"})
