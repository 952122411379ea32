"""Runs that the release's own code started, taken over by today's."""

import re
import signal

import pytest

from tests.lab.cluster import scripted_arguments
from tests.released.on_the_lab import lab_and_release

pytestmark = [pytest.mark.slow, pytest.mark.thorough]
STEPS = 9


@pytest.fixture(scope="module")
def lab():
    with lab_and_release() as (lab, release):
        lab.make_scripted_inputs()
        lab.start_dstack_server()
        lab.release = release
        lab.release.clusterctl("fleet", "up", *lab.machines)
        yield lab


@pytest.fixture(autouse=True)
def leave_no_container(lab):
    yield
    lab.clusterctl("ray", "down", "--force")


def train_to_step_4(lab, name):
    words = [*scripted_arguments(STEPS), "--skip-check", f"--name={name}", "--detach"]
    lab.release.clusterctl("submit", *words)
    lab.wait_until(name, step=4, checkpoint_step=3)


def require_only_step_4_twice(lab, name):
    result = lab.clusterctl("status", name, "--follow", "--json").json
    assert (result["state"], result["attempts"]) == ("succeeded", 2)
    logged = re.findall(r"step:(\d+) - weights:(\d+)", lab.clusterctl("logs", name).out)
    steps = [*range(1, 5), *range(4, STEPS + 1)]
    assert logged == [(str(step), str(step)) for step in steps]


def test_a_training_run_is_adopted_and_recovers_from_a_kill(lab):
    with lab.fault(None, "pause", 5):
        train_to_step_4(lab, "adopted")
        before = lab.record("adopted")
        lab.run("kill", "-KILL", before["supervisor"]["pid"], check=True)
        assert lab.clusterctl("status", "--json").json["state"] == "running"
        assert lab.record("adopted")["supervisor"] != before["supervisor"]
        lab.signal("ray::Worker", signal.SIGKILL, "gpu-2")
        lab.wait_until("adopted", state="recovering")
    require_only_step_4_twice(lab, "adopted")


def test_a_stopped_run_is_resumed_in_new_containers(lab):
    with lab.fault(None, "pause", 5):
        train_to_step_4(lab, "stopped")
        lab.release.clusterctl("stop")
    lab.release.clusterctl("ray", "down")
    lab.clusterctl("resume", "stopped")
    require_only_step_4_twice(lab, "stopped")
