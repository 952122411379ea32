"""A hung job is restarted, and a healthy one is left alone whatever befalls this machine."""

from pathlib import Path

import pytest

from tests.simulated.conftest import command_job, finished, job, pause_after_step_4, story, trainers
from tests.simulation.faults import CAUGHT_OOM, HOST_OOM, VLLM_DIED, WORKER_DIED


@pytest.fixture(autouse=True)
def very_coarse_clock(world):
    world.clock.tick = 5


def test_the_odd_rank_is_named_in_the_event_and_the_report(world):
    pause_after_step_4(world, "--step-timeout=30")
    trainers(world)[0].is_frozen = True
    odd = world.clusterctl("stacks", "--json").json["groups"][0]
    assert (odd["ranks"], odd["hosts"]) == ([3], ["gpu-2"])
    finished(world, repeated=[4])
    assert "rank 3 on gpu-2 differs from the other 3" in story(world)
    world.clusterctl("report")
    assert "forward (model.py:7)" in Path("a.html").read_text()


def test_the_limit_widens_after_a_false_alarm(world):
    world.script.slow_steps = {5: 400}
    world.clusterctl(*job("--detach"))
    assert finished(world, repeated=[4])["attempts"] == 2


def test_an_exception_that_leaves_the_job_hanging_is_acted_on_at_once(world):
    pause_after_step_4(world)
    trainers(world)[0].log += VLLM_DIED
    world.until(lambda: world.record("a")["state"] == "recovering", 45)
    assert "hangs after an error" in story(world)


@pytest.mark.parametrize(
    "lines",
    [
        [(500, f"step:{100 * n} - perf/time_per_step:5") for n in (1, 2, 3)],
        [(60, f"step:{n} - perf/time_per_step:60") for n in (1, 2, 3, 4, 5, 6, 7) * 2],
        [(5, "step:1 - a:1"), (5, "step:2 - a:1"), *[(60, "evaluating")] * 10],
        [(5, VLLM_DIED), (100, "uploading")],
    ],
    ids=["every hundredth step", "a counter for each epoch", "a long evaluation", "vLLM shut down"],
)
@pytest.mark.slow
def test_a_command_keeps_its_own_pace(world, lines):
    world.script.command_lines = lines
    assert world.clusterctl(*command_job("--json", resumes_itself=True)).json["attempts"] == 1


def test_a_clock_that_jumps_and_a_machine_that_is_paused_restart_nothing(world):
    pause_after_step_4(world)
    world.control.clock_offset += 3600
    world.clock.sleep(10)
    world.control.online = False
    world.clock.sleep(5)
    for process in world.control.running("-m"):
        process.paused_until = world.clock.now + 1000
    world.control.online = True
    world.clock.sleep(1030)
    assert finished(world, repeated=[])["attempts"] == 1


def test_an_unreadable_log_is_not_silence(world):
    world.script.step_seconds = 60
    pause_after_step_4(world, "--step-timeout=100")
    world.script.log_is_unreadable, world.script.pause_at = True, None
    world.clock.sleep(200)
    world.script.log_is_unreadable = False
    assert finished(world, repeated=[])["attempts"] == 1


def test_a_log_is_read_once_through_any_outage_and_with_any_bytes(world):
    world.script.lines = {2: "caf\udce9\n" + ("x" * 999 + "\n") * 5000}
    pause_after_step_4(world)
    world.control.online = False
    world.clock.sleep(60)
    world.control.online = True
    world.kill("-m", "supervis")
    finished(world, repeated=[])
    assert 5_000_000 < world.bytes_read < 5_010_000
    assert world.clusterctl("logs", "--json").json["text"] == world.clusterctl("logs").out


@pytest.mark.parametrize(("earlier", "last"), [(CAUGHT_OOM, WORKER_DIED), ("", HOST_OOM)])
def test_what_a_restart_cures_is_retried(world, earlier, last):
    world.script.lines, world.script.crashes = {1: earlier}, [(5, last)]
    world.clusterctl(*job())
    finished(world, repeated=[4])


def test_host_memory_running_out_at_the_start_is_not(world):
    world.script.crashes = [(1, HOST_OOM)]
    assert "a retry cannot help" in world.clusterctl(*job("--json"), expect=1).json["reason"]


def test_a_full_disk_here_ends_no_supervision(world):
    pause_after_step_4(world)
    world.control.disk_is_full = True
    trainers(world)[0].crash(WORKER_DIED)
    world.clock.sleep(400)
    assert world.control.running("-m", "supervis")
    world.control.disk_is_full = False
    finished(world, repeated=[4])


def test_stop_needs_no_room_on_this_disk(world):
    pause_after_step_4(world, "--idle-timeout=1")
    world.control.disk_is_full = True
    assert world.clusterctl("stop", "--json").json["state"] == "stopped"
    assert trainers(world)[0].status == "stopped"
    world.control.disk_is_full = False
    world.until(lambda: not world.containers())
    assert world.record("a")["state"] == "stopped"


def test_a_log_that_fails_now_and_then_hides_no_hang(world):
    pause_after_step_4(world, "--step-timeout=60", "--startup-timeout=100")
    for _ in range(4):
        world.script.log_is_unreadable = True
        world.clock.sleep(10)
        world.script.log_is_unreadable = False
        world.clock.sleep(30)
    assert "the trainer hangs" in story(world)


def test_a_log_that_stays_unreadable_is_reported(world):
    pause_after_step_4(world, "--startup-timeout=100")
    world.script.log_is_unreadable = True
    world.until(lambda: "a hang would go unnoticed" in story(world), 150)
