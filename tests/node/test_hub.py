"""The real hub library against a mock hub, with the commands that a dry run shows."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from orchestrator.node.prepare import cache, hub, model_pins, verl
from orchestrator.node.prepare.formats import Conversion
from orchestrator.node.ray import on_each_node
from tests.frameworks.test_verl import needs_verl
from tests.node.mock_hub import MockHub

constants = pytest.importorskip("huggingface_hub.constants")
pytestmark = needs_verl
NAME = "team/model"


def model(weights):
    return {"config.json": b"{}", "model.safetensors": weights, "model.gguf": b"unused"}


@pytest.fixture
def server(monkeypatch, tmp_path):
    server = MockHub()
    for name in [name for name in os.environ if name.startswith("HF_")]:
        monkeypatch.delenv(name)
    # The library reads the variables on import, so they reach only the download's process.
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf/hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    yield server
    server.close()


@pytest.fixture
def prepare(monkeypatch, capsys):
    """Runs a preparation with this process as the cluster's one node."""
    for module in (on_each_node, verl):
        monkeypatch.setattr(module, "on_every_node", lambda work, *given: [work(*given)])

    def run(command):
        monkeypatch.setattr(sys, "argv", command[2:])
        with pytest.raises(SystemExit) as ended:
            verl.main()
        capsys.readouterr()
        return ended.value.code

    return run


def plan(cli, name):
    shown = cli(
        "submit", "ppo-gsm8k", "--local", "--model", NAME, "--name", name, "--dry-run", "--json"
    )
    config = verl.compose(shown.json["command"][3:])
    assert config.critic.model.path == config.actor_rollout_ref.model.path
    return shown.json["prepare"], Path(config.critic.model.path, "model.safetensors")


def go_silent(server, monkeypatch):
    server.silent_on = "."
    monkeypatch.setattr(hub, "ANSWER_SECONDS", 0.1)


@pytest.mark.slow
def test_a_run_keeps_its_revision_and_a_new_run_takes_the_newest(cli, server, prepare, tmp_path):
    server.push(NAME, model(b"first"))
    command, weights = plan(cli, "a")
    assert prepare(command) == 0
    assert weights.read_bytes() == b"first"
    assert not weights.with_suffix(".gguf").exists()

    server.push(NAME, model(b"second"))
    later_command, later_weights = plan(cli, "b")
    assert prepare(later_command) == 0
    assert later_weights.read_bytes() == b"second"

    server.requests.clear()
    assert prepare(command) == 0
    assert (weights.read_bytes(), server.requests) == (b"first", [])

    # As on a host that joins the run later.
    shutil.rmtree(tmp_path / "hf")
    shutil.rmtree(weights.parent.parent)
    assert prepare(command) == 0
    assert weights.read_bytes() == b"first"


@pytest.mark.slow
@pytest.mark.parametrize("status", [None, 429, 503])
def test_a_new_run_starts_from_the_cache_without_the_hub(cli, server, prepare, monkeypatch, status):
    server.push(NAME, model(b"first"))
    hub.download_model(NAME)
    server.status = status
    if status is None:
        go_silent(server, monkeypatch)
    command, weights = plan(cli, "a")
    assert prepare(command) == 0
    assert weights.read_bytes() == b"first"


def test_a_silent_hub_and_an_empty_cache_end_in_an_error(cli, server, prepare, monkeypatch):
    go_silent(server, monkeypatch)
    assert f"error: the hub did not give {NAME} (ReadTimeout" in prepare(plan(cli, "a")[0])


@pytest.mark.slow
def test_a_stalled_download_ends_and_does_not_count_as_cached(server, monkeypatch):
    server.push(NAME, model(b"first"))
    server.silent_on = "safetensors"
    monkeypatch.setattr(hub, "STALL_SECONDS", 2)
    with pytest.raises(hub.HubError, match="nothing arrived for 2 s"):
        hub.download_model(NAME)
    assert hub.cached_revisions(NAME) == []


def test_a_cached_model_that_lacks_a_shard_is_not_whole(server):
    revision = "a" * 40
    folder = Path(constants.HF_HUB_CACHE, "models--team--model/snapshots", revision)
    folder.mkdir(parents=True)
    index = {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
    for name in ("config.json", "model.safetensors.index.json", "1.safetensors"):
        (folder / name).write_text(json.dumps(index))
    assert hub.cached_revisions(NAME) == []
    (folder / "2.safetensors").touch()
    assert hub.cached_revisions(NAME) == [revision]


@pytest.mark.slow
def test_a_download_that_got_the_weights_alone_is_completed(cli, server, prepare):
    files = model(b"first")
    revision = server.push(NAME, files | {"tokenizer.json": b"words"})
    folder = Path(constants.HF_HUB_CACHE, "models--team--model/snapshots", revision)
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    command, weights = plan(cli, "a")
    assert prepare(command) == 0
    assert weights.with_name("tokenizer.json").read_bytes() == b"words"


@pytest.mark.slow
def test_a_stored_command_with_a_hub_name_still_works(cli, server, prepare):
    server.push(NAME, model(b"first"))
    command, weights = plan(cli, "a")
    at = command.index("--hub-model")
    stored = [word.replace(str(weights.parent), NAME) for word in command[:at] + command[at + 3 :]]
    assert prepare(stored) == 0
    assert (hub.cached_snapshot(NAME) / "model.safetensors").read_bytes() == b"first"
    server.requests.clear()
    assert (prepare(stored), server.requests) == (0, [])


def test_all_nodes_get_one_revision(server):
    def node(cached, pinned=None):
        return model_pins.Holdings({NAME: pinned} if pinned else {}, {NAME: cached})

    assert model_pins.choose_revision(NAME, [node(["new"]), node([], pinned="old")]) == "old"
    assert server.requests == []
    server.status = 503
    assert model_pins.choose_revision(NAME, [node(["new", "old"]), node(["old"])]) == "old"


@pytest.mark.slow
def test_a_data_set_comes_from_the_hub_and_then_from_the_cache(server, monkeypatch, tmp_path):
    # The library also asks the viewer's server, whose address no variable changes.
    (tmp_path / "sitecustomize.py").write_text(
        "import datasets\ndatasets.config.USE_PARQUET_EXPORT = False\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    card = "---\nconfigs:\n" + "".join(
        f"- config_name: {name}\n  data_files: {name}.jsonl\n" for name in ("other", "main")
    )
    files = {"README.md": card + "---\n"}
    for name, answer in (("other", "1"), ("main", "2")):
        files[f"{name}.jsonl"] = json.dumps({"question": "1+1?", "answer": answer})
    server.push("team/sums", {name: text.encode() for name, text in files.items()})

    def answers(name):
        rows = cache.read_splits("hub", name, Conversion("gsm8k", {}))["train"]
        return [row["reward_model"]["ground_truth"] for row in rows]

    assert answers("team/sums") == ["2"]
    go_silent(server, monkeypatch)
    assert answers("team/sums") == ["2"]
    with pytest.raises(hub.HubError, match="the hub did not give team/other"):
        answers("team/other")


def test_the_split_that_stands_in_for_train_is_named(monkeypatch, capsys):
    loaded = {"validation": [{"question": "1+1?", "answer": "2"}]}
    monkeypatch.setattr(hub, "load_data_set", lambda _: loaded)
    assert len(list(cache.read_splits("hub", "team/sums", Conversion("gsm8k", {}))["train"])) == 1
    assert "team/sums has no train split, so its split validation" in capsys.readouterr().out
