"""Hosts know their fleet, and `fleet up` repairs dstack's agent."""

import shutil

import pytest

from orchestrator.provision import ownership
from orchestrator.store.home import home
from tests.fake.hosts import SHIM_FILES
from tests.simulated.conftest import job, pause_after_step_4, trainers

MARK = "/var/lib/clusterctl/fleet.json"


def give_away(host):
    mark = ownership.Mark(fleet="theirs", owner="bo", machine="laptop", home="another")
    host.path(MARK).write_text(mark.model_dump_json())


def test_a_second_home_is_refused_and_told_the_owner_unless_it_insists(world, monkeypatch):
    monkeypatch.setenv("LOGNAME", "ada")
    world.clusterctl("fleet", "up", *world.hosts)
    (home() / "identity").unlink()
    (home() / "fleets/amd-fleet.json").unlink()
    for host in world.hosts.values():
        host.commands.clear()
    assert "the fleet amd-fleet of ada on" in world.clusterctl("fleet", "up", "gpu-1", expect=2).err
    assert world.hosts["gpu-1"].commands == [("cat", MARK)]
    world.clusterctl("fleet", "up", "gpu-1", "--force")
    world.clusterctl("fleet", "up", "gpu-1")


def test_a_host_that_was_taken_over_gets_no_task_and_keeps_its_agent(world):
    give_away(world.hosts["gpu-2"])
    for words in (job(), ["rccl-check"], ["ray", "up"], ["fleet", "down"]):
        assert "theirs of bo on laptop has gpu-2" in world.clusterctl(*words, expect=2).err
    assert world.tasks_started() == []
    world.clusterctl("fleet", "down", "--force")
    left = [(host.shim_runs, host.path(MARK).exists()) for host in world.hosts.values()]
    assert left == [(False, False), (True, True), (False, False)]


def test_a_mark_that_cannot_be_read_is_somebodys(world):
    world.hosts["gpu-1"].path(MARK).write_text('{"version": 2}')
    assert MARK in world.clusterctl("fleet", "up", *world.hosts, expect=2).err


def test_the_hosts_of_an_earlier_release_get_their_marks_at_a_launch(world):
    world.hosts["gpu-1"].path(MARK).unlink()
    world.clusterctl("rccl-check")
    assert (
        world.hosts["gpu-1"].path(MARK).read_text() == world.hosts["gpu-2"].path(MARK).read_text()
    )


@pytest.mark.parametrize("removed_from", [[], ["gpu-2"], ["gpu-1", "gpu-2", "gpu-3"]])
def test_fleet_up_repairs_an_agent_that_is_stopped_or_gone(world, removed_from):
    for host in world.hosts.values():
        host.shim_runs = False
        if host.name in removed_from:
            host.path(SHIM_FILES[0]).unlink()
    hosts = world.clusterctl("fleet", "up", *world.hosts, "--json").json["hosts"]
    assert [each["state"] for each in hosts] == ["idle"] * 3


def lose_the_controller(world, monkeypatch):
    monkeypatch.setenv("CLUSTERCTL_CONTROLLER", "head")
    world.clusterctl("fleet", "up", *world.hosts)
    world.clusterctl(*job("--nodes=1", name="done"))
    world.clusterctl("ray", "down")
    pause_after_step_4(world)
    old_trainer = trainers(world)[-1]
    for process in world.control.running("supervisor"):
        process.alive = False
    world.clock.sleep(5)
    shutil.rmtree(home() / "runs")
    (home() / "identity").unlink()
    (home() / "fleets/amd-fleet.json").unlink()
    # The old dstack server went with the controller.
    world.dstack.runs.clear()
    world.dstack.fleets.clear()
    return old_trainer


def test_a_new_controller_finds_the_runs_on_the_hosts_and_resumes_those_under_way(
    world, monkeypatch
):
    old_trainer = lose_the_controller(world, monkeypatch)
    assert "clusterctl connect head" in world.clusterctl("fleet", "up", *world.hosts, expect=2).err
    assert "resumed a" in world.clusterctl("fleet", "up", *world.hosts, "--force").err
    assert not old_trainer.is_alive
    world.script.pause_at = None
    assert world.clusterctl("status", "a", "--follow", "--json").json["step"] == 9
    assert world.record("a")["history"][-1]["resumed_from"] == 3
    assert world.record("done")["state"] == "succeeded"


def test_a_run_that_may_be_restarted_on_the_hosts_that_are_left_is_not_resumed(world, monkeypatch):
    lose_the_controller(world, monkeypatch)
    assert "a is not resumed" in world.clusterctl("fleet", "up", "gpu-1", "--force").err
    assert world.record("a")["state"] == "stopped"
