"""One record that cannot be read harms nothing else."""

import pytest

from orchestrator.store.home import home
from tests.lab.sysfs import write
from tests.simulated.conftest import job, pause_after_step_4

DAMAGE = ['{"version": 2}', "{", '{"version": 1, "job": {}}']


def test_other_runs_are_listed_stopped_and_released(world):
    pause_after_step_4(world, "--idle-timeout=5")
    for number, text in enumerate(DAMAGE):
        write(home() / f"runs/bad-{number}/run.json", text)
    listed = world.clusterctl("runs", "--json")
    assert [each["name"] for each in listed.json["runs"]] == ["a"]
    assert listed.err.count("skipping it") == len(DAMAGE)
    assert "name the run" in world.clusterctl("stop", expect=2).err
    assert "step:4" in world.clusterctl("logs", "a").out
    assert world.clusterctl("stop", "a", "--json").json["state"] == "stopped"
    world.until(lambda: not world.containers(), 60)
    world.clusterctl("fleet", "down")
    assert (home() / "runs/bad-1/run.json").read_text().strip() == "{"


@pytest.mark.parametrize("command", ["ray", "fleet"])
def test_down_frees_the_gpus_of_a_run_whose_own_record_is_damaged(world, command):
    pause_after_step_4(world)
    world.kill("supervisor")
    write(home() / "runs/a/run.json", "{")
    assert "is running" in world.clusterctl(command, "down", expect=2).err
    world.clusterctl(command, "down", "--force")
    world.until(lambda: not world.containers(), 60)


def test_a_damaged_check_voids_an_earlier_pass_and_blocks_nothing(world):
    world.clusterctl("rccl-check")
    write(home() / "checks/amd-fleet/20300101T235959-000000.json", "{")
    assert len(world.clusterctl("rccl-check", "--history", "--json").json["checks"]) == 1
    world.clusterctl(*job("--detach"))
    assert world.tasks_started().count("amd-fleet-rccl") == 2


def test_another_fleets_damaged_record_is_kept_and_blocks_nothing(world):
    write(home() / "fleets/other.json", "{")
    pause_after_step_4(world, "--fleet=amd-fleet")
    world.clusterctl("stop")
    world.clusterctl("fleet", "down", "--fleet=amd-fleet")
    assert "is damaged" in world.clusterctl("fleet", "up", "gpu-1", "--name=other", expect=2).err
    assert world.control.running("dstack")
