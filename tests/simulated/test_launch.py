"""From `submit` to a job on the cluster: the gate, the image and the containers."""

import pytest

from orchestrator.models.finding import Finding
from orchestrator.provision import host_check
from tests.simulated.conftest import STEPS, command_job, finished, job, trainers

CHECK, RAY = "amd-fleet-rccl", "amd-fleet-ray"


def test_a_job_is_checked_and_trains_once(world):
    result = world.clusterctl(*job("--json")).json
    assert (result["state"], result["step"], result["attempts"]) == ("succeeded", STEPS, 1)
    assert result["hosts"] == ["gpu-1", "gpu-2"]
    assert world.tasks_started() == [CHECK, RAY]
    assert [each.is_trainer for each in world.jobs] == [False, False, True]


def test_detach_returns_once_the_job_is_submitted(world):
    assert world.clusterctl(*job("--detach", "--json")).json["state"] == "running"
    assert [each.status for each in trainers(world)] == ["running"]


def test_a_second_job_reuses_the_pass_the_containers_and_their_image_check(world):
    world.clusterctl(*job())
    said = world.clusterctl(*job(name="b")).err
    assert "the hosts are unchanged" in said
    assert "passed the image check" in said
    assert world.tasks_started() == [CHECK, RAY]


def test_other_settings_replace_the_containers(world):
    world.clusterctl(*job())
    world.clusterctl(*job("--env=OMP_NUM_THREADS=4", name="b"))
    assert world.tasks_started() == [CHECK, RAY, RAY]


def test_a_changed_secret_replaces_the_containers_and_reaches_no_file(world, monkeypatch, tmp_path):
    for name, token in (("a", "hf_first"), ("b", "hf_second")):
        monkeypatch.setenv("HF_TOKEN", token)
        world.clusterctl(*job(name=name))
        assert world.dstack.run(RAY).program.env["HF_TOKEN"] == token
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if b"hf_second" in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [("slow", "fail"), ("wrong", "fail"), ("tcp", "fail"), ("unconfirmed", "inconclusive")],
)
def test_without_a_pass_no_job_is_submitted(world, fault, verdict):
    world.hosts["gpu-2"].fabric_fault = fault
    refused = world.clusterctl(*job("--exclude=gpu-3", "--json"), expect=1).json
    assert refused["check"]["verdict"] == verdict
    assert "--skip-check" in refused["error"]["hint"]
    assert (world.tasks_started(), world.jobs) == ([CHECK], [])
    world.until(lambda: not world.containers())


def test_an_inconclusive_check_blames_no_host_and_is_not_reused(world):
    world.hosts["gpu-2"].fabric_fault = "unconfirmed"
    assert "was inconclusive" in world.clusterctl(*job(), expect=1).err
    world.hosts["gpu-2"].fabric_fault = None
    assert world.clusterctl(*job("--json", name="b")).json["hosts"] == ["gpu-1", "gpu-2"]
    assert world.tasks_started() == [CHECK, CHECK, RAY]


def test_a_spare_takes_the_place_of_a_host_that_fails_the_check(world):
    world.hosts["gpu-2"].fabric_fault = "slow"
    assert world.clusterctl(*job("--json")).json["hosts"] == ["gpu-1", "gpu-3"]


@pytest.mark.parametrize("fault", ["cut_off", "port_down"])
def test_an_unhealthy_host_is_left_out_before_the_check(world, fault):
    setattr(world.hosts["gpu-1"], fault, True)
    assert world.clusterctl(*job("--json")).json["hosts"] == ["gpu-2", "gpu-3"]
    assert world.tasks_started() == [CHECK, RAY]


def test_skip_check_trains_on_a_slow_fabric_and_says_so(world):
    world.hosts["gpu-2"].fabric_fault = "slow"
    assert "the fabric is not checked" in world.clusterctl(*job("--skip-check")).err
    assert world.tasks_started() == [RAY]


def test_wrong_results_in_the_training_image_keep_the_trainer_from_starting(world):
    world.script.image_outcome = "wrong"
    assert "wrong results" in world.clusterctl(*job("--json"), expect=1).json["reason"]
    assert trainers(world) == []


def test_a_failed_preparation_is_not_retried(world):
    world.script.preparation_error = "gpu-2: no space left on device"
    result = world.clusterctl(*job("--json"), expect=1).json
    assert "gpu-2: no space left on device" in result["reason"]
    assert (result["attempts"], trainers(world)) == (1, [])


def test_an_image_that_cannot_be_pulled_starts_no_container(world):
    world.missing_images.add("lab/scripted:1")
    assert "cannot pull lab/scripted:1" in world.clusterctl(*job(), expect=1).err
    assert RAY not in world.tasks_started()


def test_containers_without_gpus_are_started_again(world):
    world.hosts["gpu-2"].shim_sees_no_gpus = True
    assert "restarting dstack's shim" in world.clusterctl(*job("--skip-check")).err
    assert world.tasks_started() == [RAY, RAY]


def test_a_node_that_never_joins_is_named_and_the_gpus_are_freed(world):
    world.hosts["gpu-1"].firewalled = True
    assert "missing: gpu-1" in world.clusterctl(*job("--skip-check"), expect=1).err
    world.until(lambda: not world.containers())


def test_hosts_that_another_dstack_run_holds_are_waited_for_and_the_run_is_named(world):
    world.clusterctl("ray", "up")
    world.dstack.run(RAY).config["name"] = "someone-elses"
    refused = world.clusterctl(*job("--skip-check", "--no-queue"), expect=1).err
    assert "clusterctl dstack stop someone-elses" in refused
    world.clusterctl(*job("--skip-check", "--detach"))
    world.clock.sleep(30)
    assert "the dstack run someone-elses" in world.clusterctl("status").out
    assert not world.dstack.run("someone-elses").stop_requested
    world.dstack.run("someone-elses").stop_requested = True
    finished(world, repeated=[])


def test_a_port_that_is_down_is_refused_where_there_is_no_spare(world):
    world.hosts["gpu-2"].port_down = True
    assert "gpu-2: the port of" in world.clusterctl(*job("--exclude=gpu-3"), expect=1).err
    assert world.tasks_started() == []


def test_a_path_that_a_host_lacks_is_refused_before_any_task(world):
    world.hosts["gpu-1"].path("/data/rows").mkdir(parents=True)
    assert "nor on gpu-2" in world.clusterctl(*job("--data=host:/data/rows"), expect=2).err
    assert world.tasks_started() == []


def test_another_runs_checkpoint_folder_is_refused(world):
    world.hosts["gpu-2"].path("/checkpoints/a/global_step_3").mkdir(parents=True)
    assert "holds another run's files" in world.clusterctl(*job(), expect=2).err


def test_ctrl_c_detaches_and_the_same_command_follows_the_same_run(world):
    world.script.pause_at = 2
    submit = world.start(*job())
    world.until(lambda: "step 1/" in submit.stderr.getvalue())
    assert "detached from a" in world.interrupt(submit).err
    assert "is under way" in world.clusterctl(*job("--no-queue", name="b"), expect=2).err
    assert "this same job" in world.clusterctl(*job("--detach")).err
    assert finished(world, repeated=[])["attempts"] == 1


def test_two_equal_submits_at_once_train_once(world):
    for each in [world.start(*job()) for _ in range(2)]:
        world.finish(each)
    assert len(trainers(world)) == 1


def test_a_command_runs_on_each_node_without_ray(world):
    assert "a command of the user's own" in world.clusterctl(*command_job()).err
    assert world.tasks_started() == [CHECK, "amd-fleet-job"]
    assert world.clusterctl("ray", "status", "--json").json["held_by"] == "amd-fleet-job"


def test_a_host_warning_is_shown_once_a_day(world, monkeypatch):
    warning = Finding(check="clock", severity="warning", message="it is late", fix="set it")
    monkeypatch.setattr(host_check, "examine", lambda hosts, *_: {n: [warning] for n in hosts})
    assert "it is late" in world.clusterctl("rccl-check").err
    again = world.clusterctl("rccl-check").err
    assert "it is late" not in again and "host warnings as before: 1" in again
    world.control.clock_offset += 24 * 3600
    assert "it is late" in world.clusterctl("rccl-check").err
