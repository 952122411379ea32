"""The check measures the settings that the job gets."""

from pathlib import Path

import pytest
import yaml

from orchestrator.models.recipe import load_recipe
from orchestrator.planning.placement import Placement
from orchestrator.planning.plan import Submission, planner

OF_THE_FABRIC = (
    *("NCCL_P2P_DISABLE", "NCCL_IB_TC", "RCCL_MSCCL_ENABLE", "IONIC_LOCKFREE"),
    *("HSA_ENABLE_SDMA", "GLOO_SOCKET_IFNAME", "NET_OPTIONAL_RECV_COMPLETION"),
)


def recipe_with(env):
    Path("mine.yml").write_text(yaml.safe_dump({"extends": "grpo-gsm8k", "env": env}))
    return "mine.yml"


def env_of(files, task):
    return yaml.safe_load(files[f"tasks/amd-fleet-{task}.dstack.yml"])["env"]


@pytest.mark.parametrize("by_flag", [False, True])
def test_a_fabric_variable_reaches_both_tasks_and_outranks_discovery(cli, by_flag):
    env = dict.fromkeys((*OF_THE_FABRIC, "WANDB_MODE"), "1")
    words = ["grpo-gsm8k", *(f"--env={name}=1" for name in env)] if by_flag else [recipe_with(env)]
    files = cli("submit", *words, "--dry-run", "--json").json["files"]
    check, job = env_of(files, "rccl"), env_of(files, "ray")
    for task in (check, job):
        assert {name: task.get(name) for name in OF_THE_FABRIC} == dict.fromkeys(OF_THE_FABRIC, "1")
        assert set(OF_THE_FABRIC) <= set(task["CLUSTERCTL_KEEP"].split(","))
    assert ("WANDB_MODE" in check, "WANDB_MODE" in job) == (False, True)


def test_the_planner_merges_them_with_the_flags_on_top():
    recipe = load_recipe(recipe_with({"NCCL_P2P_DISABLE": "1", "NCCL_IB_TC": "96"}))
    submission = Submission(recipe, where=Placement(env={"NCCL_IB_TC": "104"}))
    plan = planner(submission, is_dry_run=True)(submission)
    files = plan.files()
    for env in (env_of(files, "rccl"), env_of(files, "ray"), plan.spec.user_env):
        assert (env["NCCL_P2P_DISABLE"], env["NCCL_IB_TC"]) == ("1", "104")


def test_ray_up_keeps_a_recipes_setting_too(cli):
    recipe = recipe_with({"NCCL_PXN_DISABLE": "1"})
    files = cli("ray", "up", "--recipe", recipe, "--dry-run", "--json").json["files"]
    assert env_of(files, "ray")["CLUSTERCTL_KEEP"] == "NCCL_PXN_DISABLE"


def test_a_recipes_path_is_for_its_own_image_alone(cli):
    recipe = recipe_with({"PATH": "/opt/conda/bin"})
    files = cli("submit", recipe, "--dry-run", "--json").json["files"]
    assert [env_of(files, task).get("PATH") for task in ("rccl", "ray")] == [None, "/opt/conda/bin"]
