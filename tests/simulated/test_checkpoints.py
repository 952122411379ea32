"""Checkpoints on the hosts' own disks: mirrored, pruned, and never given up too soon."""

import shutil

import pytest

from tests.fake.jobs import checkpoint_files, save_checkpoint
from tests.simulated.conftest import SHARED, finished, job, pause_after_step_4, story, trainers

CHECK, RAY = "amd-fleet-rccl", "amd-fleet-ray"
CRASH = "KeyError: 'a crash'"


def held(world, host="gpu-1"):
    folders = world.hosts[host].path("/checkpoints/a").glob("global_step_*")
    return sorted(int(each.name.rpartition("_")[2]) for each in folders)


def lose(world, host):
    world.hosts[host].cut_off = True
    world.wait_until("a", state="recovering")


@pytest.mark.parametrize("lost", ["gpu-1", "gpu-2"])
def test_a_spare_continues_from_the_mirror_with_one_more_task(world, lost):
    pause_after_step_4(world)
    world.wait_until("a", mirrored_step=3)
    assert "step 3 is mirrored" in world.clusterctl("status").out
    lose(world, lost)
    assert lost not in finished(world, repeated=[4])["hosts"]
    assert world.tasks_started() == [CHECK, RAY, RAY]


def test_a_spare_that_slows_the_image_check_is_measured_and_not_trained_on(world):
    pause_after_step_4(world, SHARED)
    world.hosts["gpu-3"].fabric_fault = "slow"
    lose(world, "gpu-2")
    world.until(lambda: world.tasks_started() == [CHECK, RAY, RAY, CHECK])
    assert "under half of the fabric's threshold" in story(world)
    assert len(trainers(world)) == 1


def test_pruning_and_mirroring_need_no_supervisor(world):
    world.clusterctl(*job("--detach", "--keep-checkpoints=1"))
    world.clock.sleep(2)
    world.kill("-m", "supervis")
    world.clock.sleep(60)
    for host in ("gpu-1", "gpu-2"):
        assert held(world, host) == [9]
        assert len(list(world.hosts[host].path("/checkpoints/a").rglob("*.pt"))) == 5  # all


def test_the_best_by_validation_stays_and_the_list_says_so(world):
    score = "val-core/gsm8k/acc/mean@1"
    world.script.metrics = {3: {score: 0.9}, 6: {score: 0.5}, 9: {score: 0.6}}
    world.clusterctl(*job("--keep-checkpoints=1"))
    listed = world.clusterctl("checkpoints", "--json").json["checkpoints"]
    assert [(each["step"], each["validation"]) for each in listed] == [(3, 0.9), (9, 0.6)]
    for each in listed:
        assert (each["complete"], each["healthy"], each["mirrored"]) == (True, True, True)
        assert each["hosts"] == ["gpu-1", "gpu-2"]
    sizes = [f.stat().st_size for f in world.hosts["gpu-1"].path(listed[0]["path"]).rglob("*.pt")]
    assert listed[0]["bytes"] == sum(sizes)


def test_with_a_host_away_a_checkpoint_is_unknown_and_not_incomplete(world):
    pause_after_step_4(world, "--no-mirror")
    world.clusterctl("stop")
    world.hosts["gpu-2"].cut_off = True
    listed = world.clusterctl("checkpoints", "--json")
    assert [each["complete"] for each in listed.json["checkpoints"]] == [None]
    assert "gpu-2 cannot be read" in listed.err


def test_a_mirror_never_takes_the_room_of_the_next_save(world):
    world.hosts["gpu-1"].free_bytes = 300
    pause_after_step_4(world)
    world.until(lambda: world.record("a")["checkpoint_problem"])
    assert "step 3 is not mirrored: gpu-1 has" in world.clusterctl("status").out
    assert len(list(world.hosts["gpu-1"].path("/checkpoints/a").rglob("*.pt"))) == 2


def test_with_no_supervisor_and_the_drivers_host_lost_the_run_waits(world):
    world.script.pause_at = 8
    world.clusterctl(*job("--detach", "--no-mirror", "--keep-checkpoints=0"))
    world.kill("-m", "supervis")
    world.clock.sleep(30)
    driver = trainers(world)[0].hosts[0]
    driver.cut_off = True
    world.clusterctl("status")
    world.until(lambda: f"{driver.name} is needed" in story(world))
    driver.cut_off = False
    world.script.pause_at = None
    assert world.clusterctl("status", "-f", "--json").json["state"] == "succeeded"
    assert trainers(world)[1].loaded == 6


def test_a_host_with_a_newer_checkpoint_is_waited_for_as_long_as_that_is_worth(world):
    world.script.step_seconds, world.script.pause_at, world.clock.tick = 40, 8, 5
    world.clusterctl(*job("--detach"))
    world.wait_until("a", mirrored_step=3)
    world.script.copies_stall = True
    world.wait_until("a", checkpoint_step=6, step=7)
    lose(world, "gpu-2")
    world.script.copies_stall, lost_at = False, world.clock.now
    world.until(lambda: len(trainers(world)) == 2)
    assert "step 6 is not mirrored" in story(world)
    assert world.clock.now - lost_at > 120
    assert list(world.hosts["gpu-1"].path("/checkpoints/a").glob(".set-aside-global_step_6-*"))
    finished(world, repeated=[4, 5, 6, 7])
    assert not list(world.hosts["gpu-1"].path("/checkpoints/a").glob(".set-aside-*"))


def test_a_disk_that_is_not_mounted_yet_is_waited_for(world):
    pause_after_step_4(world, "--no-mirror")
    world.hosts["gpu-2"].unmounted = True
    trainers(world)[0].crash(CRASH)
    world.until(lambda: "/checkpoints is not mounted on gpu-2" in story(world))
    world.hosts["gpu-2"].unmounted = False
    finished(world, repeated=[4])


def test_a_wiped_disk_is_filled_from_the_mirror(world):
    pause_after_step_4(world, "--exclude=gpu-3")
    world.wait_until("a", mirrored_step=3)
    shutil.rmtree(world.hosts["gpu-2"].path("/checkpoints/a"))
    trainers(world)[0].crash(CRASH)
    finished(world, repeated=[4])


def test_a_read_error_costs_no_checkpoint(world):
    world.script.pause_at = 8
    world.clusterctl(*job("--detach", "--no-mirror"))
    world.wait_until("a", step=7)
    world.hosts["gpu-1"].failing_reads = 1000
    trainers(world)[0].crash(CRASH)
    world.until(lambda: "Stale file handle" in story(world))
    world.hosts["gpu-1"].failing_reads = 0
    finished(world, repeated=[7])


@pytest.mark.parametrize(("fault", "value"), [("failing_reads", 10**6), ("unmounted", True)])
def test_a_shared_disk_that_no_host_can_read_is_waited_for(world, fault, value):
    pause_after_step_4(world, SHARED)
    for host in world.hosts.values():
        setattr(host, fault, value)
    trainers(world)[0].crash(CRASH)
    world.clock.sleep(120)
    for host in world.hosts.values():
        setattr(host, fault, 0)
    finished(world, repeated=[4])


def test_a_checkpoint_that_does_not_load_gives_way_to_the_one_before(world):
    world.script.pause_at = 8
    world.clusterctl(*job("--detach", "--no-mirror"))
    world.wait_until("a", step=7)
    shard = checkpoint_files(trainers(world)[0].hosts, "/checkpoints/a/global_step_6")[0]
    shard.write_bytes(bytes(30) + shard.read_bytes()[30:])
    trainers(world)[0].crash(CRASH)
    finished(world, repeated=[4, 5, 6, 7])
    assert "could not load the checkpoint of step 6" in story(world)


def test_resume_goes_back_to_the_step_that_is_named(world):
    world.script.pause_at = 8
    world.clusterctl(*job("--detach"))
    world.wait_until("a", step=7)
    assert "still under way" in world.clusterctl("resume", "--from-step=3", expect=2).err
    world.clusterctl("stop")
    for step in (2, 4):
        refused = world.clusterctl("resume", f"--from-step={step}", expect=2)
        assert f"no complete checkpoint of step {step}" in refused.err
    world.clusterctl("resume", "--from-step=3", "--detach")
    finished(world, repeated=[4, 5, 6, 7])


def test_a_host_that_was_lost_goes_behind_the_spares(world):
    pause_after_step_4(world, SHARED)
    lose(world, "gpu-2")
    world.hosts["gpu-2"].cut_off = False
    assert finished(world, repeated=[4])["hosts"] == ["gpu-1", "gpu-3"]


def test_a_spare_confirms_the_loss_of_all_the_hosts(world):
    pause_after_step_4(world)
    world.hosts["gpu-1"].cut_off = True
    lose(world, "gpu-2")
    assert "neither this machine nor gpu-3" in story(world)


def test_a_branch_falls_back_to_the_checkpoint_that_it_was_given(world):
    hosts = [world.hosts["gpu-2"], world.hosts["gpu-1"]]
    save_checkpoint(hosts, "/checkpoints/parent", step=3, weights=3)
    world.script.crashes = [(5, CRASH)]
    given = "trainer.resume_from_path=/checkpoints/parent/global_step_3"
    world.clusterctl(*job("trainer.resume_mode=resume_path", given))
    assert [each.loaded for each in trainers(world)] == [3, 3]
    assert "to train from step 3" in story(world)
    assert "from the start" not in story(world) and "from step 0" not in story(world)


def test_a_stalled_disk_does_not_hold_up_a_stop(world):
    pause_after_step_4(world)
    world.hosts["gpu-1"].disk_stalls = True
    assert world.clusterctl("stop", "--json").json["state"] == "stopped"


def test_another_machines_run_of_this_name_is_refused_before_its_first_save(world):
    folder = world.hosts["gpu-2"].path("/checkpoints/a")
    folder.mkdir(parents=True)
    (folder / ".clusterctl-owner").write_text("another machine")
    assert "holds another run's files" in world.clusterctl(*job(), expect=2).err


def test_a_spare_with_another_runs_checkpoint_of_this_name_is_not_taken(world):
    pause_after_step_4(world)
    world.wait_until("a", mirrored_step=3)
    save_checkpoint([world.hosts["gpu-3"]] * 2, "/checkpoints/a", step=9, weights=-1)
    lose(world, "gpu-2")
    world.until(lambda: "on gpu-3 holds another run's files" in story(world))
    world.hosts["gpu-2"].cut_off = False
    assert finished(world, repeated=[4])["hosts"] == ["gpu-1", "gpu-2"]
    assert held(world, "gpu-3") == [9]


def test_a_checkpoint_that_the_user_has_moved_to_other_hosts_is_resumed(world):
    pause_after_step_4(world, "--nodes=1", "--keep-checkpoints=0")
    world.clusterctl("stop")
    shutil.copytree(*(world.hosts[name].path("/checkpoints/a") for name in ("gpu-1", "gpu-3")))
    world.clusterctl("resume", "--exclude=gpu-1", "--detach")
    assert finished(world, repeated=[4])["hosts"] == ["gpu-3"]


def test_a_damaged_base_model_is_not_blamed_on_the_checkpoint(world):
    frame = "  File 'modeling_utils.py', line 9, in from_pretrained\n"
    damaged = frame + "SafetensorError: Error while deserializing header: header too large"
    world.script.crashes = [(5, CRASH), (4, damaged)]
    world.clusterctl(*job())
    assert "checkpoint-corrupt" in story(world)
    assert [each.loaded for each in trainers(world)] == [0, 3, 3]


def test_a_step_that_was_named_by_mistake_does_not_stick(world):
    world.script.pause_at = 8
    world.clusterctl(*job("--detach"))
    world.wait_until("a", step=7)
    world.clusterctl("ray", "down", "--force")
    mistake = world.start("resume", "--from-step=3")
    world.wait_until("a", state="recovering")
    world.clusterctl("stop")
    world.finish(mistake, expect=1)
    world.clusterctl("resume", "--detach")
    finished(world, repeated=[7])


@pytest.mark.parametrize("is_back", [True, False])
def test_no_host_is_waited_for_once_the_only_checkpoint_is_known_to_be_corrupt(world, is_back):
    pause_after_step_4(world, "--skip-check")
    world.wait_until("a", mirrored_step=3)
    for file in world.folder.glob("hosts/*/checkpoints/a/global_step_3/actor/*rank_0.pt"):
        file.write_bytes(bytes(30) + file.read_bytes()[30:])
    lose(world, "gpu-2")
    world.until(lambda: "in place of gpu-2" in story(world))
    world.hosts["gpu-2"].cut_off = not is_back
    world.wait_until("a", state="failed")
    assert "could not load the checkpoint of step 3" in world.record("a")["reason"]


def test_a_pause_of_this_machine_is_no_wait_for_a_host(world):
    pause_after_step_4(world, "--skip-check", "--no-mirror", "--host-timeout=10m")
    world.clock.tick = 5
    lose(world, "gpu-2")
    world.until(lambda: "waiting for the hosts" in story(world))
    (supervisor,) = world.control.running("supervisor")
    supervisor.paused_until = world.clock.now + 3600
    world.clock.sleep(3660)
    world.hosts["gpu-2"].cut_off = False
    finished(world, repeated=[4])


def test_a_disk_that_goes_while_the_cluster_starts_is_not_trained_without(world):
    pause_after_step_4(world, SHARED, "--skip-check", "--exclude=gpu-3")
    trainers(world)[-1].containers[0].exit(1)
    world.until(lambda: "starting the cluster again" in story(world))
    world.hosts["gpu-2"].unmounted = True
    world.until(lambda: "/shared is not mounted on gpu-2" in story(world), seconds=120)
    assert len(trainers(world)) == 1
    world.hosts["gpu-2"].unmounted = False
    finished(world, repeated=[4])
