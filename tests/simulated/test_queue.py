"""Several runs on one fleet: side by side, and in turn."""

import json
import os

import pytest

import clusterctl
from orchestrator.store.home import home
from tests.simulated.conftest import JOB, finished, job, story, trainers
from tests.simulated.team import LR, hosts, started, status, submit
from tests.simulated.team import world as world

pytestmark = pytest.mark.slow
FIRST, SECOND = ["gpu-1", "gpu-2"], ["gpu-3", "gpu-4"]


def test_a_sweep_trains_two_at_once_and_the_third_in_the_first_ones_containers(world):
    world.script.pause_at = None
    result = world.clusterctl(*job(f"--sweep={LR}=1e-6,2e-6,5e-6", "--json", name="lr")).json
    assert result["compare"] == "clusterctl report lr-1 lr-2 lr-3"
    assert [each["state"] for each in result["runs"]] == ["succeeded"] * 3
    assert [each["hosts"] for each in result["runs"]][:2] == [FIRST, SECOND]
    rates = {each.run_name: [w for w in each.argv if LR + "=" in w] for each in trainers(world)}
    assert rates == {f"lr-{n}": [f"{LR}={lr}e-6"] for n, lr in ((1, 1), (2, 2), (3, 5))}
    assert sorted(world.tasks_started()) == [
        f"amd-fleet-{n}" for n in ("ray", "ray2", "rccl", "rccl2")
    ]
    assert len({each.env["RAY_AUTH_TOKEN"] for each in trainers(world)}) == 2
    world.until(lambda: not world.containers() and not world.control.running("supervis"))
    assert world.dstack.secrets == {}


def test_a_sweep_with_one_bad_combination_submits_none(world):
    size = "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu"
    refused = world.clusterctl(*job(f"--sweep={size}=1,7,2"), expect=2)
    assert f"with {size}=7: " in refused.err
    assert "would wait" in world.clusterctl(*job(f"--sweep={LR}=1,2,3", "--no-queue"), expect=2).err
    assert world.clusterctl("runs", "--json").json["runs"] == []


def test_a_repeated_sweep_finds_its_runs_and_stop_takes_them_all(world):
    words = ["submit", *JOB, "--nodes=2", f"--sweep={LR}=1e-6,2e-6,3e-6", "--detach", "--json"]
    first, again = (world.clusterctl(*words).json["runs"] for _ in range(2))
    names = [each["name"] for each in first]
    assert [each["name"] for each in again] == names
    assert [each["state"] for each in first] == ["running", "running", "queued"]
    stopped = world.clusterctl("stop", *names, "--json").json["runs"]
    assert ([each["state"] for each in stopped], len(trainers(world))) == (["stopped"] * 3, 2)


def test_the_order_is_by_priority_then_age_and_a_small_run_does_not_pass_a_large_one(world):
    submit(world, "first", nodes=4)
    large = submit(world, "large", nodes=4)
    assert (large["state"], large["queue_position"]) == ("queued", 1)
    assert large["waiting_for"] == "4 hosts, with 1 free; the run first has 4"
    assert submit(world, "small", nodes=1)["waiting_for"] == "its turn, after large"
    assert submit(world, "urgent", "--priority=1", nodes=4)["queue_position"] == 1
    submit(world, "late", nodes=4)
    world.clusterctl("resume", "late", "--priority=2", "--detach")
    assert "queued (4)" in world.clusterctl("runs").out
    assert len(world.control.running("supervisor small")) == 0
    finished(world, repeated=[], name="large")
    assert started(world)[:3] == ["first", "late", "urgent"]


def test_a_queued_run_is_stored_in_a_state_that_the_first_release_can_read(world):
    submit(world, "a", nodes=4)
    submit(world, "b")
    assert (world.record("b")["state"], status(world, "b")["state"]) == ("preparing", "queued")


def test_stop_cancels_a_wait_and_lets_the_next_one_go(world):
    submit(world, "a", nodes=4)
    submit(world, "b", "--on-finish=http://127.0.0.1:9/hook")
    submit(world, "c", nodes=1)
    assert world.clusterctl("stop", "b", "--json").json["state"] == "stopped"
    world.wait_until("c", state="running", hosts=["gpu-5"])
    assert ([each["name"] for each in world.posted], started(world)) == (["b"], ["a", "c"])


def test_a_fault_a_check_and_a_stop_of_one_run_leave_the_other_alone(world):
    submit(world, "a")
    world.clusterctl(*job("--detach", name="b"))
    world.wait_until("b", checkpoint_step=3)
    for count in (2, 3):
        trainers(world)[-1].crash("ray.exceptions.ActorDiedError: The actor died unexpectedly")
        world.until(lambda count=count: started(world).count("b") == count)
    world.clusterctl("stop", "b")
    world.clusterctl("ray", "down")
    assert world.tasks_started().count("amd-fleet-rccl2") == 2
    assert finished(world, repeated=[], name="a")["attempts"] == 1


def test_of_two_runs_that_lose_a_host_one_gets_the_spare_and_the_other_goes_next(world):
    for name in "abc":
        submit(world, name, "--checkpoint-dir=/shared/checkpoints")
    world.wait_until("b", checkpoint_step=3)
    world.hosts["gpu-2"].cut_off = world.hosts["gpu-4"].cut_off = True
    world.until(lambda: len(trainers(world)) == 3)
    world.clock.sleep(60)
    (winner,) = started(world)[2:]
    loser = "a" if winner == "b" else "b"
    assert "gpu-5" in status(world, winner)["hosts"]
    assert status(world, "c")["waiting_for"] == f"its turn, after {loser}"
    finished(world, repeated=[], name="c")
    assert started(world)[2:] == [winner, loser, "c"]


def test_two_runs_that_each_lack_a_host_take_turns_once_they_have_waited(world):
    for name in "ab":
        submit(world, name, "--exclude=gpu-5", "--host-timeout=100")
    world.wait_until("b", mirrored_step=3)
    world.hosts["gpu-2"].cut_off = world.hosts["gpu-4"].cut_off = True
    world.until(lambda: len(trainers(world)) == 3)
    for name in "ab":
        assert finished(world, repeated=[4], name=name)["hosts"] == ["gpu-1", "gpu-3"]


def test_a_run_that_needs_its_own_host_back_leaves_the_spare_to_others(world):
    submit(world, "a", "--no-mirror", nodes=4)
    world.wait_until("a", step=4, checkpoint_step=3)
    world.hosts["gpu-2"].cut_off = True
    world.until(lambda: "gpu-2 is needed" in story(world))
    submit(world, "b", nodes=1)
    world.wait_until("b", state="running", hosts=["gpu-5"])
    world.hosts["gpu-2"].cut_off = False
    finished(world, repeated=[4])
    assert hosts(world)["gpu-2"]["fault"] is None


def test_a_lost_host_is_out_of_service_until_doctor_passes_it(world):
    submit(world, "a")
    submit(world, "b", nodes=4)
    submit(world, "c", "--exclude=gpu-5", nodes=4)
    world.hosts["gpu-2"].cut_off = True
    world.until(lambda: len(trainers(world)) == 2)
    found = hosts(world)
    assert "gpu-2 is lost" in found["gpu-2"]["fault"]
    assert (found["gpu-1"]["run"], found["gpu-1"]["owner"], found["gpu-5"]["run"]) == (
        "a",
        "ada",
        None,
    )
    world.hosts["gpu-2"].cut_off, world.hosts["gpu-2"].port_down = False, True
    assert "gpu-2" not in finished(world, repeated=[], name="b")["hosts"]
    world.clusterctl("doctor", expect=1)
    assert "gpu-2, out of service" in status(world, "c")["waiting_for"]
    world.hosts["gpu-2"].port_down = False
    assert "back in service: gpu-2" in world.clusterctl("doctor", "gpu-2").err
    finished(world, repeated=[], name="c")


def test_a_run_whose_host_fails_its_check_waits_for_another(world):
    submit(world, "a", "--exclude=gpu-5")
    world.hosts["gpu-4"].port_down = True
    assert world.clusterctl(*job("--detach", "--exclude=gpu-5", name="b")).out.startswith("QUEUED")
    assert "gpu-4" not in finished(world, repeated=[], name="b")["hosts"]


def test_the_queue_does_not_drain_while_this_machine_is_offline(world):
    submit(world, "a", nodes=4)
    submit(world, "b", nodes=4)
    submit(world, "c", nodes=4)
    world.script.pause_at = None
    world.wait_until("a", state="succeeded")
    world.control.online = False
    world.clock.sleep(200)
    world.control.online = True
    finished(world, repeated=[], name="c")
    assert started(world) == ["a", "b", "c"]


def test_the_next_command_takes_up_a_queue_whose_supervisors_have_died(world):
    submit(world, "a", nodes=4)
    submit(world, "b", nodes=4)
    for process in world.control.running("supervisor"):
        process.alive = False
    world.script.pause_at = None
    world.clock.sleep(60)
    finished(world, repeated=[], name="b")


def test_a_resumed_run_waits_for_the_hosts_of_its_checkpoint(world):
    submit(world, "a")
    world.wait_until("a", step=4, checkpoint_step=3)
    world.clusterctl("stop")
    assert submit(world, "b")["hosts"] == FIRST
    assert "would wait" in world.clusterctl("resume", "a", "--no-queue", expect=2).err
    waiting = world.clusterctl("resume", "a", "--detach", "--json").json["waiting_for"]
    assert waiting == "gpu-1, gpu-2, for its checkpoint; the run b has 2"
    assert submit(world, "c")["hosts"] == SECOND
    assert finished(world, repeated=[4])["hosts"] == FIRST


def test_a_run_that_was_stopped_while_its_cluster_started_is_resumed_at_once(world):
    submit(world, "a")
    world.wait_until("a", step=4, checkpoint_step=3)
    world.dstack.run("amd-fleet-ray").containers[0].exit(1)
    world.until(lambda: len(world.tasks_started()) == 2)
    world.clusterctl("stop")
    world.clusterctl("resume", "--detach")
    finished(world, repeated=[4])


def test_each_user_has_their_own_secrets_containers_and_runs(world, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_of_ada")
    submit(world, "a", nodes=4)
    submit(world, "waits", nodes=4)
    monkeypatch.setenv("LOGNAME", "bo")
    monkeypatch.setenv("HF_TOKEN", "hf_of_bo")
    submit(world, "b", "--priority=1", nodes=4)
    for words in (["stop", "a"], ["resume", "waits", "--priority=-5"], ["rm", "a", "--yes"]):
        assert "belongs to ada" in world.clusterctl(*words, expect=2).err
    assert "OWNER" in world.clusterctl("runs").out
    assert (
        world.clusterctl("stop", "a", "--force", "--json").json["reason"] == "it was stopped by bo"
    )
    finished(world, repeated=[], name="waits")
    tokens = {each.run_name: each.env["HF_TOKEN"] for each in trainers(world)}
    assert tokens == {"a": "hf_of_ada", "b": "hf_of_bo", "waits": "hf_of_ada"}
    assert world.clusterctl("status", "--json").json["name"] == "b"
    world.clusterctl("rm", "a", "--yes", "--force")
    world.until(lambda: not world.control.running("supervis"))
    assert world.dstack.secrets == {}


def test_another_users_run_gets_new_containers_though_its_settings_are_the_same(world, monkeypatch):
    submit(world, "a", nodes=4)
    monkeypatch.setenv("LOGNAME", "bo")
    submit(world, "b", nodes=4)
    finished(world, repeated=[], name="b")
    assert len(world.tasks_started()) == 2


def test_a_check_and_ray_take_the_hosts_that_are_free(world, monkeypatch):
    submit(world, "a")
    check = world.clusterctl("rccl-check", "--json")
    assert (check.json["nodes"], "leaving out gpu-1, gpu-2" in check.err) == (3, True)
    assert "3 hosts are free" in world.clusterctl("rccl-check", "--nodes=4", expect=2).err
    assert len(world.clusterctl("ray", "up", "--json").json["nodes"]) == 3
    monkeypatch.setenv("LOGNAME", "bo")
    assert "the Ray cluster of ada" in submit(world, "b")["waiting_for"]
    assert world.clusterctl("ray", "status", "--json").json["state"] == "down"
    world.clusterctl("ray", "down", expect=2)
    monkeypatch.setenv("LOGNAME", "ada")
    world.clusterctl("ray", "down", "--force")
    world.wait_until("b", state="running")
    assert finished(world, repeated=[])["attempts"] == 1


def test_a_run_waits_for_a_check_and_not_for_one_that_was_killed(world):
    check = world.start("rccl-check")
    world.until(world.tasks_started)
    check.paused_until = world.clock.now + 100
    assert "`rccl-check` of ada" in submit(world, "a")["waiting_for"]
    check.alive = False
    finished(world, repeated=[])


def test_a_run_whose_record_is_damaged_keeps_its_hosts(world):
    submit(world, "a")
    file = home() / "runs/a/run.json"
    world.kill("supervisor")
    file.write_text("{")
    assert submit(world, "b")["hosts"] == SECOND
    assert trainers(world)[0].is_alive


def test_time_in_the_queue_is_not_charged(world):
    submit(world, "a", "--step-timeout=2h", nodes=4)
    submit(world, "b", nodes=4)
    world.clock.tick = 20
    world.clock.sleep(1800)
    world.clock.tick = 2
    finished(world, repeated=[], name="b")
    hours = {r["name"]: r["gpu_hours"] for r in world.clusterctl("usage", "--json").json["runs"]}
    assert hours["a"] > 4 > 0.5 > hours["b"] > 0
    assert world.clusterctl("report", "b", "--json").json["wall_seconds"] < 200


def test_fleet_down_by_force_starts_nothing_that_waits(world):
    for name in "abc":
        submit(world, name)
    assert (
        "a is under way on amd-fleet, and 2 more" in world.clusterctl("fleet", "down", expect=2).err
    )
    assert "would leave the fleet" in world.clusterctl("fleet", "up", "gpu-[2-5]", expect=2).err
    world.clusterctl("fleet", "down", "--force")
    assert (started(world), world.containers(), world.control.running()) == (["a", "b"], [], [])


@pytest.mark.parametrize("by_force", [True, False])
def test_a_job_that_does_not_stop_goes_with_its_own_containers(world, by_force):
    submit(world, "a")
    submit(world, "b")
    trainers(world)[1].stop = lambda: None
    if not by_force:
        assert "stop --force b" in world.clusterctl("stop", "b", expect=3).err
    assert world.clusterctl("stop", "b", *["--force"] * by_force).out.startswith("STOPPED")
    assert [each.is_alive for each in trainers(world)] == [True, False]


def test_a_script_submits_a_sweep(world):
    def script():
        options = {"image": "lab/scripted:1", "model": "no-model", "data": "rows.jsonl", "nodes": 4}
        overrides = [word for word in JOB[1:] if not word.startswith("--")]
        runs = clusterctl.sweep("grpo-gsm8k", overrides, sweep=[f"{LR}=1e-6,2e-6"], **options)
        print(json.dumps([runs[1].status().queue_position, [run.wait().state for run in runs]]))
        return os.EX_OK

    world.script.pause_at = None
    result = world.finish(world.control.start(["clusterctl"], script))
    assert result.json == [1, ["succeeded", "succeeded"]]
