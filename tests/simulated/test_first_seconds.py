"""A run is on record, and looked after, before any host is touched."""

import shutil

import pytest

from orchestrator.provision import images
from orchestrator.store.home import home
from tests.fake.dstack_server import FakeDstack
from tests.simulated.conftest import finished, job, pause_after_step_4, story, trainers

CHECK, RAY = "amd-fleet-rccl", "amd-fleet-ray"


def submit_until(world, task, *words):
    submit = world.start(*job(*words))
    world.until(lambda: task in world.tasks_started())
    return submit


def test_runs_and_status_know_it_during_the_fabric_check(world):
    submit_until(world, CHECK)
    (listed,) = world.clusterctl("runs", "--json").json["runs"]
    assert (listed["name"], listed["state"]) == ("a", "preparing")
    assert world.clusterctl("status").out.startswith("PREPARING")
    assert "is under way" in world.clusterctl(*job("--no-queue", name="b"), expect=2).err


@pytest.mark.parametrize("task", [CHECK, RAY])
def test_a_closed_terminal_leaves_a_run_that_trains_and_frees_its_gpus(world, task):
    submit_until(world, task, "--idle-timeout=5").alive = False
    world.wait_until("a", state="succeeded", released=True)
    assert (len(trainers(world)), world.tasks_started()) == (1, [CHECK, RAY])
    world.until(lambda: not world.containers(), 30)


@pytest.mark.parametrize("task", [CHECK, RAY])
def test_stop_ends_the_launch_and_frees_the_gpus_at_once(world, task):
    submit = submit_until(world, task)
    assert world.clusterctl("stop", "--json").json["state"] == "stopped"
    assert "STOPPED" in world.finish(submit, expect=1).out
    world.until(lambda: not world.containers(), 60)
    assert world.jobs == []


@pytest.mark.parametrize("task", [CHECK, RAY])
def test_a_supervisor_that_dies_during_the_launch_is_replaced(world, task):
    submit = submit_until(world, task)
    world.kill("supervisor")
    world.finish(submit)
    assert (len(trainers(world)), world.tasks_started().count(RAY)) == (1, 1)


def test_a_run_that_a_shell_without_its_secret_adopts_has_it_all_the_same(world, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_first")
    submit = world.start(*job())
    world.until(lambda: world.control.running("supervisor"))
    submit.alive = False
    world.kill("supervisor")
    monkeypatch.delenv("HF_TOKEN")
    world.clusterctl("status", "--follow")
    assert trainers(world)[0].env["HF_TOKEN"] == "hf_first"


def test_a_run_keeps_its_own_secrets_and_gets_no_others(world, monkeypatch):
    def token():
        return world.dstack.run(RAY).program.env.get("HF_TOKEN")

    monkeypatch.setenv("HF_TOKEN", "hf_of_a")
    pause_after_step_4(world)
    world.clusterctl("stop")
    for name, value in (("b", "hf_of_b"), ("c", "")):
        monkeypatch.setenv("HF_TOKEN", value)
        world.clusterctl(*job("--detach", name=name))
        assert token() == (value or None)
        world.clusterctl("stop")
    for in_shell, expected in (("", "hf_of_a"), ("hf_renewed", "hf_renewed")):
        monkeypatch.setenv("HF_TOKEN", in_shell)
        world.clusterctl("resume", "a", "--detach")
        assert token() == expected
        world.clusterctl("stop", "a")
    world.clusterctl("fleet", "down")
    assert world.dstack.secrets == {}


def test_a_closed_gate_is_a_failed_run_whose_name_is_free(world):
    world.hosts["gpu-2"].fabric_fault = "slow"
    world.webhook_status = 500
    words = job("--exclude=gpu-3", "--json")
    world.clusterctl(*words, "--on-finish=http://127.0.0.1:9/hook", expect=1)
    status = world.clusterctl("status", "--json").json
    assert (status["state"], "the fabric check failed" in status["reason"]) == ("failed", True)
    assert "never started" in world.clusterctl("resume", "a", expect=2).err
    world.hosts["gpu-2"].fabric_fault = None
    assert world.clusterctl(*words).json["state"] == "succeeded"
    assert {each["state"] for each in world.posted} == {"failed"}
    assert "there is a run named a" in world.clusterctl(*words, expect=2).err


def test_hosts_that_do_not_answer_exit_with_3(world):
    world.control.online = False
    refused = world.clusterctl(*job("--json"), expect=3).json
    assert "cannot reach" in refused["error"]["message"]


def test_a_refused_run_leaves_the_users_own_cluster_and_job_alone(world):
    world.clusterctl("ray", "up")
    world.script.pause_at = 1
    world.dstack.run(RAY).program.submit("mine", "python3 mine.py")
    assert "the job mine is running" in world.clusterctl(*job("--no-queue"), expect=2).err
    world.script.pause_at = None
    world.clock.sleep(400)
    assert len(world.containers()) == 3


def test_a_name_that_is_used_again_trains_again_on_the_same_cluster(world):
    world.clusterctl(*job())
    world.kill("supervisor")
    world.clock.sleep(1)
    shutil.rmtree(home() / "runs/a")
    for host in world.hosts.values():
        shutil.rmtree(host.path("/checkpoints/a"), ignore_errors=True)
    world.clusterctl(*job())
    assert (len(trainers(world)), world.tasks_started().count(RAY)) == (2, 1)


def test_a_spare_that_lacks_the_jobs_path_gets_no_cluster(world):
    for name in ("gpu-1", "gpu-2"):
        world.hosts[name].path("/data/rows").mkdir(parents=True)
    pause_after_step_4(world, "--data=host:/data/rows", "--checkpoint-dir=/shared/checkpoints")
    world.hosts["gpu-2"].cut_off = True
    world.until(lambda: "nor on gpu-3" in story(world))
    assert world.tasks_started().count(RAY) == 1
    world.hosts["gpu-3"].path("/data/rows").mkdir(parents=True)
    assert finished(world, repeated=[4])["hosts"] == ["gpu-1", "gpu-3"]


def test_a_job_that_the_user_starts_during_the_pull_keeps_its_cluster(world, monkeypatch):
    world.clusterctl("ray", "up")
    world.script.pause_at = 1
    provide = images.provide

    def pull_while_a_job_starts(*arguments):
        world.dstack.run(RAY).program.submit("mine", "python3 mine.py")
        return provide(*arguments)

    monkeypatch.setattr(images, "provide", pull_while_a_job_starts)
    refused = world.clusterctl(*job("--skip-check", "--no-queue"), expect=2)
    assert "the job mine is running" in refused.err
    world.until(lambda: not world.control.running("supervisor"), 30)
    assert len(world.containers()) == 3


def test_ray_up_takes_no_host_from_a_run_that_waits_for_one(world):
    pause_after_step_4(world, "--no-mirror")
    world.hosts["gpu-2"].cut_off = True
    world.until(lambda: "waiting for the hosts" in story(world))
    refused = world.clusterctl("ray", "up", "--nodes=2", "--exclude=gpu-2", expect=2)
    assert "the run a is under way" in refused.err


def test_a_task_that_appears_only_after_the_stop_is_released(world, monkeypatch):
    start, asked = FakeDstack.start_task, []

    def slow_server(dstack, path, image):
        def later():
            world.clock.sleep(3)
            start(dstack, absolute, image)

        absolute = path.absolute()
        asked.append(world.in_background(later))
        world.clock.sleep(5)

    monkeypatch.setattr(FakeDstack, "start_task", slow_server)
    world.start(*job("--skip-check"))
    world.until(lambda: asked)
    world.clusterctl("stop")
    world.clock.sleep(20)
    assert (world.tasks_started(), world.containers()) == ([RAY], [])


def test_an_error_of_this_machine_ends_the_launch_and_frees_the_gpus(world, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied", "/some/file")

    monkeypatch.setattr(FakeDstack, "metrics_url", refuse)
    assert "/some/file: Permission denied" in world.clusterctl(*job("--skip-check"), expect=2).err
    world.until(lambda: not world.containers(), 30)


def test_a_bare_resume_passes_over_a_run_that_never_started(world):
    pause_after_step_4(world)
    world.clusterctl("stop")
    world.clusterctl(*job("--data=host:/nowhere", name="b"), expect=2)
    assert world.clusterctl("resume", "--detach", "--json").json["name"] == "a"
