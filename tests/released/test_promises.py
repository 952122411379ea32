"""A program written against the release still works, and what it stored still opens."""

import json
from pathlib import Path

import pytest

from orchestrator import frameworks
from orchestrator.store.checks import recent_checks
from orchestrator.store.embedded_server import load_server
from orchestrator.store.fleets import require_fleet
from orchestrator.store.generated import was_edited
from orchestrator.store.home import home
from orchestrator.store.run_format import RunFile
from orchestrator.store.runs import RunStore
from tests.fake.jobs import save_checkpoint
from tests.fake.world import open_world
from tests.lab.cluster import write_scripted_inputs
from tests.released import CAPTURED, ROOT, script
from tests.released.interface import interface
from tests.simulated.conftest import finished

RELEASED = json.loads((CAPTURED / "interface.json").read_text())
# Their keys are data: the names of variables and of a trainer's metrics.
MAPPINGS = ("env", "metrics")
OWN_FRAMEWORK = """\
from orchestrator.launch import Checkpoint, Framework, Launch, Request, Step

FRAMEWORK = Framework(
    plan=lambda request: Launch(["true"], ["train", f"--gpus={request.total_gpus}"]),
    step_reader=lambda: lambda line: Step(1, {}),
    find_checkpoints=lambda listings: [Checkpoint(1, "1", flaw=None, was_finished=True)],
    resume_command=lambda command, path: [*command, path],
    needs_inputs=False,
)
"""


@pytest.fixture
def answers(tmp_path):
    return json.loads((CAPTURED / "answers.json").read_text().replace(ROOT, str(tmp_path)))


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.delenv("CLUSTERCTL_HOME")
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    write_scripted_inputs(Path.cwd())
    with open_world(tmp_path / "world", monkeypatch, gpus=1) as world:
        yield world


@pytest.fixture
def stored(world, tmp_path):
    """The release's state, in the user's home. Gives each file's text."""
    texts = {}
    for path in filter(Path.is_file, (CAPTURED / "state").rglob("*")):
        name = str(path.relative_to(CAPTURED / "state"))
        texts[name] = path.read_text().replace(ROOT, str(tmp_path))
        (home() / name).parent.mkdir(parents=True, exist_ok=True)
        (home() / name).write_text(texts[name])
    return texts


def test_a_stored_run_still_names_its_model_and_data(stored):
    spec = RunStore("finished").read().spec
    assert frameworks.inputs_of(spec) == spec.sources and {"model", "data"} <= set(spec.sources)


def keys_in(value, path=""):
    if isinstance(value, list):
        return {key for each in value for key in keys_in(each, f"{path}[]")}
    if not isinstance(value, dict) or path.rpartition(".")[2] in MAPPINGS:
        return {path}
    return {path}.union(*(keys_in(each, f"{path}.{key}") for key, each in value.items()))


def only_what(old, new):
    """`new`, without the keys that have been added since."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: only_what(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [only_what(*pair) for pair in zip(old, new, strict=True)]
    return new


def test_every_command_flag_and_recipe_key_is_still_there():
    today = interface()
    # These take several runs now, and so still one.
    for command in ("metrics", "report", "stop"):
        assert today["flags"][command]["argument 1"] == "values"
        today["flags"][command]["argument 1"] = "value"
    assert only_what(RELEASED["flags"], today["flags"]) == RELEASED["flags"]
    assert set(RELEASED["recipe_keys"]) <= set(today["recipe_keys"])


@pytest.mark.parametrize(("name", "fields"), RELEASED["orchestrator.launch"].items())
def test_a_frameworks_records_keep_their_fields_in_order(name, fields):
    assert interface()["orchestrator.launch"][name][: len(fields)] == fields


def test_a_framework_module_of_the_users_own_loads(cli, monkeypatch, tmp_path):
    (tmp_path / "added").mkdir()
    (tmp_path / "added/theirs.py").write_text(OWN_FRAMEWORK)
    monkeypatch.setattr(frameworks, "__path__", [*frameworks.__path__, str(tmp_path / "added")])
    Path("theirs.yml").write_text("framework: theirs\nimage: theirs:1\n")
    planned = cli("submit", "./theirs.yml", "--nodes=2", "--gpu=MI325X:8", "--dry-run", "--json")
    assert planned.json["command"] == ["train", "--gpus=16"]


@pytest.mark.parametrize("name", RELEASED["recipes"])
def test_a_copy_of_a_released_recipe_still_plans(cli, name):
    Path("copy.yml").write_text(RELEASED["recipes"][name])
    planned = cli("submit", "./copy.yml", "--dry-run")
    assert planned.status == 0, planned.err


def test_a_script_gets_the_same_exit_statuses_and_json_keys(world, answers):
    missing = {}

    def ask(label, *argv, expect=0):
        answer = world.clusterctl(*argv, "--json", expect=expect).json
        missing[label] = sorted(keys_in(answers[label]) - keys_in(answer))

    def train_to_step_4(name, submit):
        world.script.pause_at = 5
        submit()
        world.wait_until(name, step=4, checkpoint_step=3)

    for name, text in script.FILES.items():
        Path(name).write_text(text)
    script.until_a_run_is_training(ask, train_to_step_4)
    script.to_the_end(ask)
    assert missing == {label: [] for label in answers}


def test_every_stored_value_is_read(stored):
    records = {
        "fleets/amd-fleet.json": require_fleet("amd-fleet"),
        "dstack/server.json": load_server(),
        **{
            f"runs/{n}/run.json": RunFile.of(RunStore(n).read())
            for n in ("finished", "stopped", "running")
        },
        **{
            str(each.log_file.with_suffix(".json").relative_to(home())): each
            for each in recent_checks("amd-fleet")
        },
    }
    assert sorted(records) == sorted(name for name in stored if name.endswith(".json"))
    for name, record in records.items():
        old = json.loads(stored[name])
        assert only_what(old, record.model_dump(mode="json")) == old, name


def test_a_stored_seal_still_marks_the_file_as_generated(stored):
    path = home() / "runs/finished/tasks/amd-fleet-ray.dstack.yml"
    assert not was_edited(path)
    path.write_text(path.read_text().replace("nodes: 2", "nodes: 3"))
    assert was_edited(path)


@pytest.mark.parametrize("label", script.READERS)
def test_stored_runs_and_checks_read_as_they_did(world, stored, answers, label):
    answer = world.clusterctl(*script.READERS[label], "--json").json
    assert only_what(answers[label], answer) == answers[label]


@pytest.mark.parametrize("name", ["running", "stopped"])
def test_a_stored_run_continues_from_its_checkpoint(world, stored, name):
    hosts = [world.hosts["gpu-1"], world.hosts["gpu-2"]]
    for each in ("running", "stopped"):
        record = world.record(each)
        save_checkpoint(hosts, record["checkpoint_dir"], step=3, weights=3)
        for host in hosts:
            for source in record["job"]["sources"].values():
                host.path(source["location"]).mkdir(parents=True, exist_ok=True)
    # dstack's database is not among the stored files.
    world.clusterctl("fleet", "up", "gpu-1", "gpu-2")
    if name == "stopped":
        world.clusterctl("stop", "running")
        world.clusterctl("resume", "stopped", "--detach")
    finished(world, repeated=[4], name=name)
