import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from orchestrator.models.recipe import load_recipe, recipe_files, schema_text
from tests.conftest import CHECKOUT
from tests.lab.sysfs import write

ROWS = "prompt,answer\n" + "Capital of France?,Paris\n" * 40
OWN = """\
extends: grpo-gsm8k
data: rows.csv
files: [reward.py]
env: {A: 1}
overrides:
  - custom_reward_function.path=./reward.py
  - data.train_batch_size=32
  - actor_rollout_ref.actor.ppo_mini_batch_size=32
"""


@pytest.fixture
def own():
    write(Path("job/rows.csv"), ROWS)
    write(Path("job/reward.py"), "def compute_score(**_): return 1")
    write(Path("job/my job.yml"), OWN)
    return Path("job/my job.yml")


@pytest.mark.parametrize("name", recipe_files())
def test_a_copy_fits_the_schema_and_plans_the_same_job(cli, name):
    assert cli("recipes", "copy", name).status == 0
    copied = Path(f"my-{name}.yml")
    jsonschema.validate(
        yaml.safe_load(copied.read_text()), json.loads(Path("recipe.schema.json").read_text())
    )
    plans = [cli("submit", each, "--name=a", "--dry-run", "--json").json for each in (name, copied)]
    assert plans[0]["command"] == plans[1]["command"]
    assert "exists" in cli("recipes", "copy", name).err


def test_the_published_schema_is_current():
    assert (CHECKOUT / "recipes/recipe.schema.json").read_text() == schema_text()


def test_a_recipe_extends_another_and_ships_its_files(cli, own):
    recipe = load_recipe(str(own))
    assert (recipe.name, recipe.env["A"], recipe.env["GPU_MAX_HW_QUEUES"]) == ("my-job", "1", "2")
    command = cli("submit", own, "--nodes=1", "--dry-run", "--json").json["command"]
    (reward,) = [word for word in command if "reward.py" in word]
    assert reward.startswith("reward.custom_reward_function.path=/var/cache/clusterctl/uploads/")
    assert reward.endswith("/files/reward.py")


def test_files_from_two_folders_are_refused(cli, own):
    write(Path("job/deeper/child.yml"), "extends: ../my job.yml\nfiles: [more.py]")
    write(Path("job/deeper/more.py"), "")
    refused = cli("submit", "job/deeper/child.yml", "--dry-run")
    assert refused.status == 2
    assert "lists files in another folder" in refused.err


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("my job.yml", OWN + "imgae: x", "line 9: unknown key imgae\n  fix: did you mean image?"),
        ("my job.yml", OWN + "sized_for:\n  nodse: 1", "line 10: unknown key sized_for.nodse"),
        ("my job.yml", OWN + "  - a: b", "line 9: overrides.3"),
        ("my job.yml", OWN + "  - data.train_bath_size=1", "did you mean data.train_batch_size=1?"),
        ("my job.yml", OWN + "version: 2", "line 9: version"),
        ("my job.yml", OWN + "framework: slim", "did you mean slime?"),
        ("my job.yml", OWN.replace("{A: 1}", "{HF_TOKEN: x}"), "looks like a secret"),
        (
            "my job.yml",
            OWN.replace("[reward.py]", "[]"),
            "would not have the reward function's file",
        ),
        ("my job.yml", OWN.replace("[reward.py]", "[../x]"), "is not inside its folder"),
        ("my job.yml", "extends: ./my job.yml", "extends itself"),
        ("my job.yml", "", "not a YAML mapping"),
        ("reward.py", "def score(): pass", "has no function compute_score"),
        ("reward.py", "\ndef compute_score(:", "reward.py, line 2"),
        ("rows.csv", ROWS + "Capital of Peru?,", "rows.csv, line 42: 'answer' is empty"),
        ("rows.csv", ROWS.replace("answer", "city"), "no column 'answer'"),
    ],
    ids=range(15),
)
def test_a_mistake_is_named(cli, own, file, text, message):
    write(own.with_name(file), text)
    result = cli("submit", own, "--nodes=1", "--dry-run")
    assert result.status == 2
    assert message in result.err


def test_a_recipes_fabric_settings_outrank_discovery_in_the_check_and_the_job(cli):
    Path("a.yml").write_text("extends: ppo-gsm8k\nenv: {NCCL_IB_GID_INDEX: 5}")
    files = cli("submit", "a.yml", "--dry-run", "--json").json["files"]
    for task in ("rccl", "ray"):
        env = yaml.safe_load(files[f"tasks/amd-fleet-{task}.dstack.yml"])["env"]
        assert (env["NCCL_IB_GID_INDEX"], env["CLUSTERCTL_KEEP"]) == ("5", "NCCL_IB_GID_INDEX")


SETTINGS = {
    "source": {"repository": "https://git.example/verl", "commit": "a" * 40},
    "eval_data": "team/other-rows",
    "max_rows": 700,
    "framework_version": "0.8",
    "model_flags": ["--num-layers 2"],
    "local_overrides": ["--seed 1"],
    "toy_overrides": ["data.seed=1"],
    "command": ["sh", "train.sh"],
    "launch": "ray",
    "resumes_itself": True,
}
UNREAD = {
    "ppo-gsm8k": "max_rows model_flags command launch resumes_itself",
    "lora-qwen35-mi100": "source eval_data framework_version toy_overrides command",
    "slime-qwen3-4b": "max_rows framework_version local_overrides resumes_itself",
    "veomni-qwen3-sft": "eval_data model_flags toy_overrides launch",
}


def planned(cli, **keys):
    Path("a.yml").write_text(yaml.safe_dump(keys))
    return cli("submit", "a.yml", "--name=a", "--dry-run", "--json")


@pytest.mark.parametrize("base", UNREAD)
def test_every_key_that_the_framework_does_not_read_is_refused(cli, base):
    keys = UNREAD[base].split()
    refused = planned(cli, extends=base, **{key: SETTINGS[key] for key in keys})
    assert refused.status == 2
    assert [key for key in keys if f"sets `{key}`" not in refused.err] == []


def test_keys_that_came_from_another_frameworks_recipe_are_not_refused(cli):
    own = {"extends": "veomni-qwen3-sft", "framework": "command", "command": ["true"]}
    assert planned(cli, **own).status == 0
    assert planned(cli, **own, max_rows=700).status == 2


@pytest.mark.parametrize("key", ["max_rows", "most_rows"])
def test_either_name_limits_the_rows(cli, key):
    assert (
        "--most-rows=700" in planned(cli, extends="veomni-qwen3-sft", **{key: 700}).json["prepare"]
    )


def test_two_different_row_limits_are_refused(cli):
    refused = planned(cli, extends="veomni-qwen3-sft", max_rows=700, most_rows=800)
    assert (refused.status, "give only max_rows" in refused.err) == (2, True)
