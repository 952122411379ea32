import json
import re
from pathlib import Path

import pytest

from tests.fake.world import open_world
from tests.lab.cluster import scripted_arguments, write_scripted_inputs

STEPS = 9
SHARED = "--checkpoint-dir=/shared/checkpoints"
# It saves at every third step.
JOB = [word for word in scripted_arguments(STEPS) if word != "--skip-image-check"]
JOB += ["actor_rollout_ref.rollout.n=4"]


@pytest.fixture
def world(tmp_path, monkeypatch):
    """A fleet of three hosts, each with its own disk."""
    write_scripted_inputs(Path.cwd())
    with open_world(tmp_path / "world", monkeypatch) as world:
        world.clock.tick = 1
        world.clusterctl("fleet", "up", *world.hosts)
        yield world


def job(*words, name="a"):
    return ["submit", *JOB, "--nodes=2", f"--name={name}", *words]


def command_job(*words, resumes_itself=False):
    recipe = {"framework": "command", "launch": "each-node", "command": ["sh", "train.sh"]}
    Path("own.yml").write_text(json.dumps(recipe | {"resumes_itself": resumes_itself}))
    return ["submit", "./own.yml", "--image=lab/plain:1", "--nodes=2", "--name=a", *words]


def pause_after_step_4(world, *words):
    """The last checkpoint is then that of step 3."""
    world.script.pause_at = 5
    world.clusterctl(*job("--detach", *words))
    world.wait_until("a", step=4, checkpoint_step=3)


def story(world, name="a"):
    return " | ".join(event["message"] for event in world.record(name)["events"])


def finished(world, repeated, name="a"):
    """The run's result, once it is known to have taken these steps twice and all others once."""
    world.script.pause_at = None
    result = world.clusterctl("status", name, "--follow", "--json").json
    assert (result["state"], result["step"]) == ("succeeded", STEPS)
    logged = re.findall(r"step:(\d+) - weights:(\d+)", world.clusterctl("logs", name).out)
    assert sorted(int(step) for step, _ in logged) == sorted([*range(1, STEPS + 1), *repeated])
    assert all(step == weights for step, weights in logged)
    return result


def trainers(world):
    return [each for each in world.jobs if each.is_trainer]
