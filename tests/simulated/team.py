"""A fleet of five hosts, for tests of several runs."""

from pathlib import Path

import pytest

from tests.fake.world import open_world
from tests.lab.cluster import write_scripted_inputs
from tests.simulated.conftest import job, trainers

LR = "actor_rollout_ref.actor.optim.lr"


@pytest.fixture
def world(tmp_path, monkeypatch):
    """Five hosts, on which every trainer waits before step 5."""
    write_scripted_inputs(Path.cwd())
    monkeypatch.setenv("LOGNAME", "ada")
    with open_world(tmp_path / "world", monkeypatch, hosts=5) as world:
        world.clock.tick, world.script.pause_at = 2, 5
        world.clusterctl("fleet", "up", *world.hosts)
        yield world


def submit(world, name, *words, nodes=2):
    asked = job("--detach", "--json", "--skip-check", f"--nodes={nodes}", *words, name=name)
    return world.clusterctl(*asked).json


def status(world, name):
    return world.clusterctl("status", name, "--json").json


def hosts(world):
    return {
        each["name"]: each for each in world.clusterctl("fleet", "status", "--json").json["hosts"]
    }


def started(world):
    return [each.run_name for each in trainers(world)]
