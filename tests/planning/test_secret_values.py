"""A secret that is typed into a value would be stored, and shown, with the task and the command."""

import random
import string
from pathlib import Path
from urllib.parse import quote

import pytest

from orchestrator.api.plans import plan
from orchestrator.errors import BadInput
from orchestrator.frameworks.verl.keys import known_keys
from orchestrator.models.validation import check_arguments, check_env


def test_a_password_in_a_variables_value():
    for value in ("http://u:hunter2@proxy:80", "a redis://:hunter2@b", "https://a/?token=hunter2"):
        with pytest.raises(BadInput, match="https_proxy") as refusal:
            check_env({"https_proxy": value})
        assert "--secret https_proxy" in refusal.value.hint
        assert "hunter2" not in str(refusal.value.problems)
    assert check_env({"A": "http://proxy:80/a@b", "B": "ssh://git@host:22/a", "C": "u:p"})


def test_a_secret_in_an_argument():
    for text in (
        "+reward.sandbox.api_key=hunter2",
        "+reward.kwargs={url:a,apiKey:'hunter2'}",
        "+ray_kwargs.ray_init.runtime_env.env_vars.GITHUB_TOKEN=hunter2",
        "+reward.url='https://u:hunter2@a/run'",
        "--wandb-key hunter2",
        "--hub_token=hunter2",
    ):
        with pytest.raises(BadInput, match="secret") as refusal:
            check_arguments(text.split())
        assert "hunter2" not in str(refusal.value.problems)


def test_what_only_resembles_one():
    check_arguments([f"{key}=hunter2" for key in known_keys()])
    check_arguments(["+a.api_key=${oc.env:KEY}", "+a.api_key=EMPTY", "+a.password=null"])
    check_arguments(["--eos-token", "<e>", "--input-key", "prompt", "--use-auth-token", "--lr=1"])
    check_arguments(["python3", "-c", "login(token=os.environ['HF_TOKEN'])"])


def test_a_plan_checks_the_overrides_and_the_recipe():
    Path("own.yml").write_text("framework: command\ncommand: [run, --password, hunter2]\n")
    for recipe, overrides in (("ppo-gsm8k", ["+a.api_key=hunter2"]), ("./own.yml", [])):
        with pytest.raises(BadInput, match="looks like a secret"):
            plan(recipe, overrides, local=True)


def test_a_number_too_long_for_python_is_refused():
    with pytest.raises(BadInput, match="too many digits"):
        plan("ppo-gsm8k", ["data.seed=" + "9" * 5000], local=True)


def test_a_url_with_any_password_is_found():
    chance = random.Random(0)
    for _ in range(200):
        password = quote("".join(chance.choices(string.printable, k=chance.randint(1, 30))), "")
        with pytest.raises(BadInput):
            check_env({"A": f"http://user:{password}@proxy:3128"})
