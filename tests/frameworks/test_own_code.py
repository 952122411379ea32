"""A recipe's fork, packages, second data set and host paths, as a dry run plans them."""

import json
import sys
from pathlib import Path

import pytest
from omegaconf import OmegaConf

import clusterctl
from orchestrator.clients.ssh.remote_call import LocalShell, Remote
from orchestrator.frameworks import framework
from orchestrator.models.framework import Launch
from orchestrator.node.in_image import convert
from orchestrator.node.prepare import cache, reward_trial
from orchestrator.node.prepare import verl as prepare
from tests.conftest import CHECKOUT
from tests.lab.sysfs import write


def plan(recipe, *overrides, extends="grpo-gsm8k"):
    Path("own.yml").write_text(json.dumps({"extends": extends, **recipe}))
    return clusterctl.plan("./own.yml", overrides, name="a")


def test_a_forks_keys_are_its_own():
    config = {}
    for word in plan({}).command[3:]:
        config[word.lstrip("+").partition("=")[0]] = 1
    dotted = [f"{key}=1" for key in (*config, "algorithm.my_knob")]
    file = Path("fork/verl/trainer/config/ppo_trainer.yaml")
    write(file, OmegaConf.to_yaml(OmegaConf.from_dotlist(dotted)))
    planned = plan({"source": "fork"}, "algorithm.my_knob=3")
    assert any(word.startswith("--python-path=/var/cache") for word in planned.prepare)
    with pytest.raises(clusterctl.BadInput, match="recipe's verl has no key") as refusal:
        plan({"source": "fork"}, "algorithm.my_knop=3")
    assert "did you mean algorithm.my_knob=3?" in refusal.value.hint
    with pytest.raises(clusterctl.BadInput, match="has no verl/trainer/config"):
        plan({"source": "fork/verl"})


def test_a_repositorys_keys_are_left_to_the_nodes():
    source = {"repository": "https://example.invalid/verl", "commit": "a" * 40}
    words = plan({"source": source}, "algorithm.my_knob=3").prepare
    assert words[words.index("--source") + 2] == "a" * 40


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"pip": ["--index-url=x"]}, "not a requirement"),
        ({"pip": ["./unlisted.whl"]}, "not a requirement"),
        ({"pip": ["a @ https://me:hunter2secret@example.invalid/a.whl"]}, "looks like a secret"),
        ({"volumes": ["/a:/b"]}, "cannot mount"),
        ({"volumes": ["/usr"]}, "would hide"),
        ({"source": "nowhere"}, "no folder 'nowhere'"),
        ({"source": {"repository": "https://a"}}, r"^[^\n]*source.commit: Field required$"),
    ],
)
def test_what_cannot_work_is_refused(recipe, message):
    with pytest.raises(clusterctl.BadInput, match=message):
        plan(recipe)


def test_hints_offer_only_what_could_be_meant():
    with pytest.raises(clusterctl.BadInput) as refusal:
        plan({}, "actor_rollout_ref.actor.my_fork_knob=3")
    assert "did you mean" not in refusal.value.hint and "++" in refusal.value.hint
    with pytest.raises(clusterctl.BadInput) as refusal:
        plan({"setup": []})
    assert "volumes" in refusal.value.hint and "commit" not in refusal.value.hint


def test_with_eval_data_no_training_row_is_held_out(tmp_path, monkeypatch):
    written = {}
    monkeypatch.setattr(cache, "write_rows", lambda rows, file: written.update({file.name: rows}))
    for name, count in (("rows.csv", 2000), ("eval.csv", 7)):
        Path(name).write_text("question,answer\n" + "1+1?,2\n" * count)
    planned = plan({"data": "rows.csv", "eval_data": "eval.csv"})
    folder = planned.prepare[planned.prepare.index("--eval-data") + 4]
    assert f"data.val_files={folder}/test.parquet" in planned.command
    for name, use in (("rows.csv", "train"), ("eval.csv", "test")):
        prepare._prepare_data(["gsm8k", "path", name, str(tmp_path / use)], {}, use)
    assert {name: len(rows) for name, rows in written.items()} == {
        "train.parquet": 2000,
        "test.parquet": 7,
    }


def test_host_paths_in_overrides_are_mounted():
    overrides = [
        "actor_rollout_ref.model.path=/mnt/models/q",
        "data.train_files=['/mnt/my data/a.parquet',/mnt/b/*.parquet]",
        "+actor_rollout_ref.rollout.stop=/n",
    ]
    task = plan({}, *overrides).files["tasks/amd-fleet-ray.dstack.yml"]
    for path in ("/mnt/models/q", "/mnt/my data/a.parquet", "/mnt/b"):
        assert f"{path}:{path}" in task
    assert "/n:/n" not in task


@pytest.mark.parametrize(
    ("recipe", "flag"),
    [
        ("lora-qwen35-mi100", "--learning-rate"),
        ("slime-qwen3-4b", "--lr"),
        ("veomni-qwen3-sft", "--train.optimizer.lr"),
    ],
)
def test_a_branch_refuses_a_rate_that_its_checkpoint_would_undo(recipe, flag):
    parent, own = (plan({}, flag, rate, extends=recipe).command for rate in ("1e-5", "2e-5"))
    branch_words = framework(recipe.partition("-")[0]).branch_words
    branch_words(parent, parent)
    with pytest.raises(clusterctl.BadInput, match="would be ignored"):
        branch_words(parent, own)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("return {'score': helper.ONE * weight}", None),
        ("return int(solution_str)", "reward.py, line 3: ValueError: invalid literal"),
        ("return None", "it returns None"),
    ],
)
def test_a_reward_function_is_tried_on_a_real_row(body, problem, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT))
    write(Path("own/pyarrow.py"), "raise SystemExit('it hides the real one')")
    write(Path("own/helper.py"), "ONE = 1")
    write(Path("reward.py"), f"import helper\nasync def score(solution_str, weight, **_):\n {body}")
    cache.write_rows([{"reward_model": {"ground_truth": "2"}}], Path("train.parquet"))
    function = {"path": "reward.py", "name": "score", "reward_kwargs": {"weight": 2}}
    reward = {"custom_reward_function": function, "reward_manager": {"name": "naive"}}
    config = OmegaConf.create({"reward": reward})
    found = reward_trial.problem_with_reward(config, "train.parquet", [], "own")
    assert found is None if problem is None else problem in found


def test_an_adapter_is_never_taken_for_the_model_that_verl_writes_beside_it():
    files = ["s/actor/fsdp_config.json"]
    mapped = Launch([], ["", "", "", "++actor_rollout_ref.model={lora_rank:8,lora_alpha:4}"])
    merger = framework("verl").merger(mapped, "s", files)
    assert (merger.is_adapter, merger.adapter_settings) == (True, {"lora_alpha": 4})
    # As with a fork whose own YAML sets the rank.
    unseen = {
        "files": [],
        "command": ["install", "-D", "/dev/null", "merged/a/adapter_config.json"],
    }
    remote = Remote(LocalShell(), python=[sys.executable])
    assert "adapter" in remote.call(convert.convert, str(Path.cwd()), unseen, [])
