from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from dstack._internal.core.models.configurations import parse_apply_configuration
from dstack._internal.utils.interpolator import VariablesInterpolator
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.models.cluster import ClusterSpec
from orchestrator.models.gpus import GPU_MODELS
from orchestrator.render.tasks import render_check, render_ray
from orchestrator.store.fleets import save_fleet
from tests.builders import fleet_of
from tests.conftest import CHECKOUT
from tests.examples import sealed_examples

PLAIN = ClusterSpec("amd-fleet", 2, GPU_MODELS[-1], 8)


def parsed(text):
    return parse_apply_configuration(yaml.safe_load(text))


def test_the_examples_are_current_and_parse():
    for path, text in sealed_examples().items():
        assert (CHECKOUT / path).read_text() == text, "run `make examples`"
        assert parsed(text).name.startswith("mi325x")


@pytest.mark.parametrize("task", [render_check(PLAIN), render_ray(PLAIN, "team/t:1", {})])
def test_a_task_demands_no_disk_and_keeps_the_hosts_shared_memory(task):
    resources = parsed(task.files[task.path]).resources
    assert (resources.disk.size.min, resources.shm_size) == (1, None)


@pytest.mark.parametrize(
    "command",
    [
        "fleet up gpu-1 ops@gpu-2:2222 gpu-3 --jump door",
        "rccl-check --image vendor/tests:1 --binary /opt/all_reduce_perf --nodes 2",
        "ray up --nodes 1",
        "submit ppo-gsm8k --nodes 2 --model /models/a --data host:/data/b",
        "submit grpo-gsm8k --nodes 64 --gpu MI355X:8",
    ],
)
def test_dstack_parses_every_dry_run(cli, command):
    save_fleet(fleet_of(3))
    files = cli(*command.split(), "--dry-run", "--json").json["files"]
    names = [parsed(text).name for path, text in files.items() if path.endswith(".yml")]
    assert names
    assert all(name.startswith("amd-fleet") for name in names)
    assert list(Path().iterdir()) == []


@given(st.sampled_from(GPU_MODELS), st.integers(1, 1024), st.integers(1, 8))
def test_a_task_asks_for_exactly_its_cluster(gpu, nodes, count):
    cluster = ClusterSpec("amd-fleet", nodes, gpu, count)
    for task in (render_check(cluster), render_ray(cluster, "image:1", {})):
        config = parsed(task.files[task.path])
        wanted = config.resources.gpu
        assert (config.nodes, wanted.name, wanted.count.min) == (nodes, [gpu.name], count)


@given(st.text() | st.text("${}{ secrets.x'\"\n#:=", max_size=30))
def test_a_users_value_reaches_the_job_unchanged(value):
    task = render_ray(replace(PLAIN, env={"NOTE": value}), "image:1", {})
    sent = parsed(task.files[task.path]).env["NOTE"]
    assert VariablesInterpolator({"secrets": {"x": "leak"}}).interpolate_or_error(sent) == value


def test_secrets_are_only_referred_to(cli, monkeypatch):
    for name in ("HF_TOKEN", "WANDB_API_KEY", "MINE"):
        monkeypatch.setenv(name, "s3cret-value")
    result = cli("submit", "ppo-gsm8k", "--secret", "MINE", "--dry-run", "--json")
    env = parsed(result.json["files"]["tasks/amd-fleet-ray.dstack.yml"]).env
    assert "s3cret-value" not in result.out + result.err
    for name in ("HF_TOKEN", "WANDB_API_KEY", "MINE", "RAY_AUTH_TOKEN"):
        assert env[name] == f"${{{{ secrets.clusterctl_amd_fleet__{name} }}}}"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--env", "HF_TOKEN=s3cret"], "looks like a secret"),
        (["--env", "s3cret"], "NAME=VALUE"),
        (["--secret", "KEY=s3cret"], "takes a name"),
        (["--env", "ROCR_VISIBLE_DEVICES=0"], "breaks verl"),
        (["--image", "a b"], "not an image name"),
        (["--checkpoint-dir", "/a:/etc"], "cannot mount"),
        (["--checkpoint-dir", "/workspace"], "would hide"),
        (["--checkpoint-dir", "here"], "absolute path"),
        (["--gpu", "MI100:4"], "gfx908"),
        (["--gpu", "MI352X"], "did you mean"),
        (["--nodes", "0"], "not from 1"),
        (["--name", "../x"], "cannot name a run"),
        (["--min-busbw", "nan"], "above 0"),
        (["--local", "--nodes", "2"], "cannot go with --local"),
        (["--model", "gpu-1:/models/a"], "write host:/models/a"),
        (["--data", "me@gpu-1:/data/a.csv"], "write host:/data/a.csv"),
        (["--local", "--data", "host:/data/a.csv"], "--local reads only this machine"),
    ],
)
def test_bad_flags_are_refused(cli, words, cause):
    result = cli("submit", "ppo-gsm8k", *words, "--dry-run", "--json")
    assert result.status == 2
    assert cause in " ".join(result.json["error"].values())
    assert "s3cret" not in result.out + result.err


def test_an_edited_task_stops_the_command_before_it_connects(cli):
    save_fleet(fleet_of(2))
    Path("tasks").mkdir()
    Path("tasks/amd-fleet-rccl.dstack.yml").write_text("mine\n")
    result = cli("rccl-check")
    assert (result.status, Path("tasks/amd-fleet-rccl.dstack.yml").read_text()) == (2, "mine\n")
    assert "--force" in result.err
