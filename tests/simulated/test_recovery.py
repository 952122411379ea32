"""Faults in a run on two of three hosts, and what its supervisor makes of each."""

import shutil

import pytest

from tests.fake.jobs import checkpoint_files, save_checkpoint
from tests.simulated.conftest import (
    SHARED,
    command_job,
    finished,
    job,
    pause_after_step_4,
    story,
    trainers,
)

CHECK, RAY = "amd-fleet-rccl", "amd-fleet-ray"
CRASH = "KeyError: 'the same crash each time'"
OUT_OF_MEMORY = "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB"


def test_a_crash_continues_from_the_last_checkpoint_in_the_same_containers(world):
    world.script.crashes = [(5, CRASH)]
    world.clusterctl(*job())
    assert finished(world, repeated=[4])["attempts"] == 2
    assert world.tasks_started() == [CHECK, RAY]


def test_a_checkpoint_that_was_cut_short_is_skipped(world):
    pause_after_step_4(world)
    hosts = [each.host for each in world.dstack.run(RAY).containers]
    save_checkpoint(hosts, "/checkpoints/a", step=6, weights=6)
    checkpoint_files(hosts, "/checkpoints/a/global_step_6")[0].write_bytes(b"PK")
    world.script.crashes = [(5, CRASH)]
    finished(world, repeated=[4])
    assert "skipping the checkpoint of step 6" in story(world)


def test_a_second_crash_in_a_row_measures_the_fabric_and_replaces_the_containers(world):
    world.script.crashes = [(5, CRASH)] * 2
    world.clusterctl(*job())
    finished(world, repeated=[4, 4])
    assert world.tasks_started() == [CHECK, RAY, CHECK, RAY]


def test_a_crash_before_the_first_checkpoint_starts_again_and_says_so(world):
    world.script.crashes = [(2, CRASH)]
    world.clusterctl(*job())
    finished(world, repeated=[1])
    assert "training starts again from step 0" in story(world)


def test_retries_count_only_while_no_new_checkpoint_is_reached(world):
    world.script.crashes = [(5, CRASH), (8, CRASH), (8, CRASH)]
    result = world.clusterctl(*job("--retries=1", "--json"), expect=1).json
    assert "1 restarts in a row reached no new checkpoint" in result["reason"]
    assert (result["attempts"], result["checkpoint_step"]) == (3, 6)


@pytest.mark.parametrize(
    ("crash", "reason"),
    [((5, OUT_OF_MEMORY), "a retry cannot help"), ((1, CRASH), "before its first step")],
)
def test_what_a_retry_cannot_fix_is_not_retried(world, crash, reason):
    world.script.crashes = [crash]
    assert reason in world.clusterctl(*job("--json"), expect=1).json["reason"]
    assert len(trainers(world)) == 1


def test_a_trainer_that_ignores_its_checkpoint_is_stopped_before_it_saves(world):
    world.script.crashes, world.script.ignores_checkpoints = [(5, CRASH)], True
    reason = world.clusterctl(*job("--json"), expect=1).json["reason"]
    assert "told to continue from step 3 and reports step 1" in reason
    assert trainers(world)[-1].status == "stopped"
    assert "step:3" not in trainers(world)[-1].log


def test_a_hang_replaces_the_containers(world):
    pause_after_step_4(world, "--step-timeout=10")
    world.wait_until("a", state="recovering")
    finished(world, repeated=[4])
    assert "the trainer hangs: no step after 4" in story(world)
    assert world.tasks_started() == [CHECK, RAY, RAY]


def test_a_container_that_exits_is_replaced_with_the_same_image(world):
    pause_after_step_4(world)
    first = world.dstack.run(RAY)
    first.containers[0].exit(1)
    world.wait_until("a", state="recovering")
    finished(world, repeated=[4])
    assert world.dstack.run(RAY) is not first
    assert world.dstack.run(RAY).local_image == first.local_image


@pytest.mark.parametrize("lost", ["gpu-1", "gpu-2"])
def test_on_a_shared_disk_a_spare_replaces_a_lost_host(world, lost):
    pause_after_step_4(world, SHARED)
    world.hosts[lost].cut_off, cut = True, world.clock.now
    world.wait_until("a", state="recovering")
    assert world.clock.now - cut < 30
    assert finished(world, repeated=[4])["hosts"] == sorted({"gpu-1", "gpu-2", "gpu-3"} - {lost})
    assert f"{lost} is lost" in story(world)


def test_with_no_mirror_the_run_waits_for_its_host(world):
    pause_after_step_4(world, "--no-mirror")
    world.hosts["gpu-2"].cut_off = True
    world.until(lambda: "gpu-2 is needed" in story(world))
    world.hosts["gpu-2"].cut_off = False
    assert finished(world, repeated=[4])["hosts"] == ["gpu-1", "gpu-2"]


def test_a_host_that_stays_away_fails_the_run_and_its_checkpoints_stay(world):
    pause_after_step_4(world, "--host-timeout=1m", "--no-mirror")
    world.hosts["gpu-2"].cut_off = True
    assert "gpu-2 is needed" in world.clusterctl("status", "-f", "--json", expect=1).json["reason"]
    world.hosts["gpu-2"].cut_off = False
    world.clusterctl("resume", "--detach")
    finished(world, repeated=[4])


def test_a_spare_replaces_a_host_whose_container_will_not_die(world):
    pause_after_step_4(world, SHARED, "--step-timeout=10")
    world.hosts["gpu-2"].stuck_gpu = True
    world.wait_until("a", state="recovering")
    assert finished(world, repeated=[4])["hosts"] == ["gpu-1", "gpu-3"]


def test_shards_that_are_gone_never_mean_a_start_from_step_0(world):
    pause_after_step_4(world, "--no-mirror")
    shutil.rmtree(world.hosts["gpu-1"].path("/checkpoints/a/global_step_3"))
    world.script.crashes, world.script.pause_at = [(5, CRASH)], None
    reason = world.clusterctl("status", "--follow", "--json", expect=1).json["reason"]
    assert "the shards of step 3 are gone" in reason
    assert len(trainers(world)) == 1


def test_losing_this_machines_own_connection_restarts_nothing(world):
    pause_after_step_4(world)
    world.control.online = False
    world.clock.sleep(240)
    assert world.record("a")["out_of_contact"]
    world.control.online = True
    assert finished(world, repeated=[])["attempts"] == 1


def test_a_killed_supervisor_and_dstack_server_restart_nothing(world):
    pause_after_step_4(world)
    world.kill("-m", "supervis")
    world.kill("-m", "dstack")
    results = [world.finish(each).json for each in [world.start("status", "--json") for _ in "ab"]]
    assert [(each["state"], each["step"]) for each in results] == [("running", 4)] * 2
    assert len(world.control.running("-m", "supervis")) == 1
    assert finished(world, repeated=[])["attempts"] == 1


def test_a_supervisor_killed_while_it_recovers_is_followed_by_one_that_finishes(world):
    pause_after_step_4(world, "--step-timeout=10")
    world.until(lambda: world.tasks_started() == [CHECK, RAY, RAY])
    world.kill("-m", "supervis")
    assert finished(world, repeated=[4])["attempts"] == 2


@pytest.mark.parametrize(("resumes_itself", "status"), [(True, 0), (False, 1)])
def test_a_command_is_run_again_only_if_it_resumes_itself(world, resumes_itself, status):
    world.script.crashes = [(1, CRASH)]
    words = command_job("--json", resumes_itself=resumes_itself)
    assert world.clusterctl(*words, expect=status).json["attempts"] == 1 + resumes_itself
