"""Stopping and resuming a run, and what is left when it has ended."""

import pytest

from tests.simulated.conftest import finished, job, pause_after_step_4, story, trainers

HOOK = "--on-finish=http://127.0.0.1:9/hook"


def test_a_stopped_run_is_resumed_from_its_checkpoint(world):
    pause_after_step_4(world)
    assert world.clusterctl("stop", "--json").json["state"] == "stopped"
    assert trainers(world)[0].status == "stopped"
    assert "sharded for 4 GPUs" in world.clusterctl("resume", "--nodes=3", expect=2).err
    world.clusterctl("resume", "--detach")
    finished(world, repeated=[4])
    assert "has trained to its end" in world.clusterctl("resume", expect=2).err


def test_stop_does_not_claim_success_while_the_cluster_cannot_be_reached(world):
    pause_after_step_4(world)
    world.control.online = False
    assert "is not stopped yet" in world.clusterctl("stop", expect=3).err
    assert trainers(world)[0].status == "running"
    world.control.online = True
    world.until(lambda: world.record("a")["state"] == "stopped")
    assert trainers(world)[0].status == "stopped"


def test_stop_breaks_into_a_wait_for_a_lost_host(world):
    pause_after_step_4(world, "--no-mirror")
    world.hosts["gpu-2"].cut_off = True
    world.until(lambda: "waiting for the hosts" in story(world))
    assert world.clusterctl("stop", "--json").json["state"] == "stopped"


def test_a_job_stopped_on_the_cluster_is_not_restarted(world):
    pause_after_step_4(world)
    trainers(world)[0].stop()
    assert world.clusterctl("status", "--follow", "--json", expect=1).json["state"] == "stopped"
    assert len(trainers(world)) == 1


def test_old_checkpoints_go_and_the_newest_stay(world):
    world.clusterctl(*job("--keep-checkpoints=1"))
    for name in ("gpu-1", "gpu-2"):
        kept = world.hosts[name].path("/checkpoints/a").glob("*step*")
        assert [each.name for each in kept] == ["global_step_9"]


def test_the_gpus_are_released_after_the_idle_timeout_and_not_before(world):
    world.clusterctl(*job("--idle-timeout=60", HOOK))
    world.clock.sleep(50)
    assert len(world.containers()) == 2
    assert [each["state"] for each in world.posted] == ["succeeded"]
    world.until(lambda: not world.containers() and not world.control.running("supervis"), 30)


def test_an_ended_run_does_not_release_the_next_ones_gpus(world):
    world.clusterctl(*job("--idle-timeout=20"))
    world.script.pause_at = 2
    world.clusterctl(*job("--detach", name="b"))
    world.clock.sleep(40)
    assert finished(world, repeated=[], name="b")["attempts"] == 1


def test_an_ended_run_waits_for_a_job_of_the_users_own(world):
    world.clusterctl(*job("--idle-timeout=5"))
    world.script.pause_at = 1
    world.dstack.run("amd-fleet-ray").program.submit("mine", "python3 mine.py")
    world.clock.sleep(40)
    assert "the job mine is running" in world.clusterctl("ray", "down", expect=2).err
    world.script.pause_at = None
    world.until(lambda: not world.containers(), 60)


def test_a_webhook_that_refuses_is_tried_again_and_holds_no_gpu_for_good(world):
    world.webhook_status = 500
    world.clusterctl(*job("--idle-timeout=1", HOOK))
    world.until(lambda: not world.containers())
    assert len(world.posted) == 4
    assert "the result was not delivered" in story(world)


@pytest.mark.parametrize("command", ["ray", "fleet"])
def test_down_ends_a_run_only_by_force(world, command):
    pause_after_step_4(world)
    assert "is under way" in world.clusterctl(command, "down", expect=2).err
    world.clusterctl(command, "down", "--force")
    assert world.record("a")["state"] == "stopped"
    world.until(lambda: not world.containers() and not world.control.running("supervis"), 30)


def test_fleet_down_leaves_nothing_and_the_run_resumes_on_a_new_fleet(world):
    pause_after_step_4(world)
    world.clusterctl("fleet", "down", "--force")
    assert (world.control.running(), world.dstack.secrets) == ([], {})
    world.clusterctl("fleet", "up", "gpu-[1-3]")
    world.clusterctl("resume", "--detach")
    finished(world, repeated=[4])


def test_a_change_of_hosts_that_races_with_dstacks_own_processing_is_made_again(world):
    world.dstack.racing_updates = 2
    world.clusterctl("fleet", "up", "gpu-1", "gpu-2")
    world.until(lambda: len(world.dstack.fleet("amd-fleet").instances) == 2)

    world.dstack.racing_updates = 1000
    assert "Try again later" in world.clusterctl("fleet", "up", *world.hosts, expect=1).err
    assert len(world.clusterctl("fleet", "status", "--json").json["hosts"]) == 2


def test_requests_that_race_with_dstacks_own_processing_are_made_again(world):
    world.clusterctl(*job())
    world.dstack.racing_stops = world.dstack.racing_deletions = 2
    began = world.clock.now
    world.clusterctl("fleet", "down")
    assert world.clock.now - began < 30
    assert (world.containers(), world.dstack.fleet("amd-fleet")) == ([], None)
