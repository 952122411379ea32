"""Commands through a controller that is another process with another home, without SSH."""

import shutil
import sys
from pathlib import Path

import pytest

from orchestrator.controller import moving, release, session
from orchestrator.errors import BadInput
from orchestrator.models.cluster import Login
from orchestrator.store import controller
from orchestrator.store.fleets import fleet_names, save_fleet
from orchestrator.store.home import home
from tests.builders import fleet_of, new_run

pytestmark = pytest.mark.slow
LOGIN = Login(hostname="127.0.0.1", port=9, user="ops", identity_files=("key",))
LOG = "step:1 - critic/score/mean:0.5\nstep:2 - critic/score/mean:nan\nKeyError: 'ü'\n"


@pytest.fixture
def move_to_controller(tmp_path, monkeypatch):
    def move():
        shutil.move(home(), there := tmp_path / "controller")
        serve = [sys.executable, "-m", "orchestrator.controller", "serve", "ada"]
        monkeypatch.setattr(
            session, "_command", lambda _: ["env", f"CLUSTERCTL_HOME={there}", *serve]
        )
        controller.save_link(controller.Link(name="head", login=LOGIN))
        return f"head:{there}"

    monkeypatch.setenv("LOGNAME", "ada")
    yield move
    session.close_all()


def test_commands_give_the_same_output_and_exit_status(cli, move_to_controller):
    for name in ("a", "b"):
        new_run(name, state="failed", reason="it broke").log_file.write_text(LOG)
    commands = [
        *(["runs"], ["runs", "--json"], ["status"], ["status", "a", "--json"], ["status", "-f"]),
        *(["logs", "a"], ["logs", "--json"], ["logs", "-f"], ["diagnose", "a"], ["diagnose", "c"]),
        *(["metrics", "--csv"], ["metrics", "a", "b", "--json"], ["stop", "a", "b"], ["usage"]),
        *(["status", "c"], ["resume", "a"], ["fleet", "status"], ["ray", "status"], ["doctor"]),
        *(["submit", "ppo-gsm8k"], ["rccl-check"], ["rccl-check", "--history"], ["download"]),
    ]
    before = [cli(*each) for each in commands]
    there = move_to_controller()
    for words, here in zip(commands, before, strict=True):
        found = cli(*words)
        assert found.out == here.out.replace(str(home()), there), words
        assert (found.status, found.err) == (here.status, here.err), words
    assert {each.status for each in before} == {0, 1, 2}


def test_this_machines_runs_are_listed_with_the_controllers(cli, move_to_controller):
    new_run("theirs")
    move_to_controller()
    new_run("own")
    assert [each["name"] for each in cli("runs", "--json").json["runs"]] == ["own", "theirs"]
    assert cli("status", "--json").json["name"] == "own"
    assert cli("rm", "own", "thiers", "--yes").status == 2
    assert cli("rm", "own", "theirs", "--yes", "--force", "--json").json["removed"] == [
        "own",
        "theirs",
    ]
    assert cli("runs", "--json").json["runs"] == []


def test_another_release_is_named_with_the_upgrade(cli, move_to_controller, monkeypatch):
    new_run("a")
    move_to_controller()
    theirs = release.version()
    monkeypatch.setattr(release, "version", lambda: "9.9+abc")
    refused = cli("runs")
    assert refused.status == 2
    assert f"has clusterctl {theirs}, and this is 9.9+abc" in refused.err
    assert "clusterctl fleet up --controller head" in refused.err


def test_a_controller_that_is_away_keeps_no_dry_run_and_no_own_run_from_working(cli):
    new_run("own")
    controller.save_link(controller.Link(name="head", login=LOGIN, fleets=[fleet_of(4)]))
    refused = cli("runs")
    assert (refused.status, "cannot reach the controller head" in refused.err) == (3, True)
    assert cli("status", "own").status == 0
    assert "trainer.nnodes=4" in cli("submit", "ppo-gsm8k", "--dry-run", "--json").json["command"]
    assert not Path("tasks").exists()
    assert cli("connect", "--leave").out == "left head\n"
    assert cli("runs").status == 0


def test_a_fleet_moves_neither_onto_one_of_its_name_nor_for_other_hosts(cli, move_to_controller):
    save_fleet(fleet_of(1))
    move_to_controller()
    save_fleet(own := fleet_of(2))
    with pytest.raises(BadInput, match="has a fleet named amd-fleet already"):
        moving.require_free_names(controller.load_link(), own)
    for words in (["other-1"], ["--name=other"]):
        assert "other hosts or another name" in cli("fleet", "up", *words, "--controller=x").err
    assert fleet_names() == ["amd-fleet"]
