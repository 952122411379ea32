"""What is said of a run whose script names its own model and data, in place of the recipe's."""

from collections import defaultdict

import pytest
import yaml

from orchestrator.models.run import RunRecord
from orchestrator.reports.model_card import base_model_of, model_card
from orchestrator.reports.run import report_page
from orchestrator.reports.settings import differences
from orchestrator.store.fleets import save_fleet
from orchestrator.store.runs import RunStore
from tests.builders import fleet_of
from tests.frameworks.test_verl_scripts import plan

MODEL = "actor_rollout_ref.model.path"
REWARDED = "reward.reward_model.enable=True reward.reward_model.rollout.name=vllm"
DATA = "data.train_files=[/sets/a.parquet,/sets/b.parquet] data.val_files=/sets/c.parquet"


def record_of(words, **options):
    return RunRecord(name="a", spec=plan(words, **options).spec)


@pytest.mark.parametrize(
    ("words", "options", "loaded", "shown"),
    [
        ("", {"model": "team/a"}, "team/a", "team/a"),
        (f"{MODEL}=team/a--b", {}, "team/a--b", "team/a--b"),
        (f"++{MODEL}=team/b", {"model": "team/a"}, "team/b", "team/b"),
        ("actor_rollout_ref.model={path:team/b}", {}, "team/b", "team/b"),
        (f"{MODEL}=/models/b/", {}, "/models/b", "b"),
    ],
)
def test_an_export_names_the_model_that_trained(words, options, loaded, shown):
    record = record_of(words, **options)
    card = model_card(record, 1, [], is_adapter=True)
    assert base_model_of(record) == loaded
    assert f"base model: {shown}\n" in card and "Qwen" not in card
    head = yaml.safe_load(card.split("---\n")[1])
    assert head.get("base_model") == (loaded if loaded == shown else None)


def test_a_card_names_the_data_that_it_trained_on():
    cards = [model_card(record_of(words), 1, [], is_adapter=False) for words in (DATA, "")]
    assert "data: a.parquet, b.parquet\n" in cards[0] and "openai/gsm8k" not in cards[0]
    assert "data: openai/gsm8k\n" in cards[1]


def test_runs_of_two_models_differ_in_their_model():
    records = [record_of(f"{MODEL}=team/{name}") for name in "ab"]
    assert differences(records) == [{"model": "team/a"}, {"model": "team/b"}]


@pytest.mark.parametrize(
    ("words", "name", "stem"),
    [
        ("critic.model.path={}", "critic_model", "team/"),
        (f"{REWARDED} reward.reward_model.model_path={{}}", "reward_model", "team/"),
        ("critic.model.path={}", "critic.model.path", "/mnt/models/"),
        ("critic.model.path={}", "critic.model.path", "/mnt/base-"),
    ],
)
def test_runs_differ_in_a_model_beside_the_actors(words, name, stem):
    records = [
        record_of(words.format(stem + x), recipe="ppo-gsm8k", model="/mnt/base") for x in "ab"
    ]
    assert differences(records) == [{name: f"{stem}a"}, {name: f"{stem}b"}]


@pytest.mark.parametrize("stem", ["team/", "/mnt/models/"])
def test_a_critic_that_follows_the_model_is_no_second_difference(stem):
    records = [record_of("", recipe="ppo-gsm8k", model=stem + x) for x in "ab"]
    assert differences(records) == [{"model": f"{stem}a"}, {"model": f"{stem}b"}]


def test_the_report_names_the_scripts_model_and_data():
    page = report_page(record_of(f"{MODEL}=team/a {DATA}"), [], defaultdict(float), {}, [])
    assert "<td>team/a " in page and "<td>/sets/a.parquet, /sets/b.parquet " in page
    assert "Qwen" not in page and "openai/gsm8k" not in page


@pytest.mark.parametrize(("model", "warns"), [("team/a", False), ("team/b", True)])
def test_a_branch_into_another_model_draws_a_warning(cli, model, warns):
    save_fleet(fleet_of(2))
    record = record_of(f"{MODEL}=team/a")
    record.status.checkpoint_step = 1
    RunStore("a").create(record)
    result = cli("submit", "grpo-gsm8k", f"{MODEL}={model}", "--from=a", "--dry-run")
    assert (result.status, "the checkpoint is of team/a" in result.err) == (0, warns)
