"""What goes wrong while runs wait costs no run its turn, its checkpoint or its secrets."""

import json
from pathlib import Path

import pytest

from orchestrator.store.home import home
from tests.simulated.conftest import job, trainers
from tests.simulated.team import LR, hosts, started, status, submit
from tests.simulated.team import world as world

pytestmark = pytest.mark.slow


def as_first_release(world, name):
    record = world.record(name)
    del record["reserved"]
    (home() / "runs" / name / "run.json").write_text(json.dumps(record))
    for secret in [each for each in world.dstack.secrets if "__run_" in each]:
        del world.dstack.secrets[secret]


def test_a_host_without_its_agent_goes_out_of_service_and_fails_no_run(world):
    submit(world, "other")
    submit(world, "a")
    submit(world, "b")
    world.hosts["gpu-3"].shim_runs = False
    world.clusterctl("stop", "a")
    world.wait_until("b", state="running")
    assert status(world, "b")["hosts"] == ["gpu-4", "gpu-5"]
    assert "dstack cannot reach" in hosts(world)["gpu-3"]["fault"]


def test_a_run_with_one_dead_host_is_given_another(world):
    submit(world, "a", "--exclude=gpu-1", nodes=4)
    world.hosts["gpu-1"].cut_off = True
    world.start(*job("--nodes=1", "--detach", name="b"))
    world.clock.sleep(60)
    assert status(world, "b")["state"] == "queued"
    assert hosts(world)["gpu-1"]["fault"]
    world.clusterctl("stop", "a")
    world.wait_until("b", state="running")


def test_a_branch_that_waits_keeps_its_checkpoint_from_pruning(world, tmp_path):
    world.script.step_seconds = 20
    submit(world, "a", "--keep-checkpoints=1", nodes=4)
    world.wait_until("a", step=4, checkpoint_step=3)
    assert submit(world, "b", "--from=a:3", nodes=4)["state"] == "queued"
    world.script.pause_at = None
    world.until(lambda: status(world, "b")["ended"])
    assert status(world, "b")["state"] == "succeeded"
    assert not [
        each for each in (tmp_path / "world").rglob(".clusterctl-for-*") if each.is_symlink()
    ]


def test_a_branch_whose_parents_host_is_lost_keeps_no_other_waiting(world):
    submit(world, "p", nodes=1)
    world.wait_until("p", step=4, checkpoint_step=3)
    submit(world, "a", nodes=4)
    submit(world, "b", "--from=p:3", "--exclude=gpu-1", nodes=1)
    world.clusterctl("stop", "p")
    submit(world, "c", "--exclude=gpu-1", nodes=4)
    world.hosts["gpu-1"].cut_off = True
    world.clusterctl("stop", "a")
    world.wait_until("c", state="running")
    assert "gpu-1" in status(world, "b")["reason"]


def test_data_may_be_edited_while_its_runs_wait(world, tmp_path):
    submit(world, "a", nodes=4)
    rows = Path("rows.jsonl").read_text()
    Path("b.jsonl").write_text(rows * 2)
    submit(world, "b", "--data=b.jsonl", f"--sweep={LR}=1e-6,2e-6")
    Path("b.jsonl").write_text(rows * 3)
    world.clusterctl("stop", "a")
    world.wait_until("b-2", state="running")
    assert {each.read_text() for each in (tmp_path / "world").rglob("b.jsonl")} == {rows * 2}
    assert len({each.stat().st_ino for each in home().rglob("b.jsonl")}) == 1


def test_a_host_that_a_run_excludes_may_leave_the_fleet(world):
    submit(world, "a", nodes=4)
    submit(world, "b", "--exclude=gpu-5")
    world.clusterctl("fleet", "up", "gpu-[1-4]")
    world.clusterctl("stop", "a")
    world.wait_until("b", state="running")


def test_a_resumed_run_does_not_wait_for_a_lost_host_whose_shards_are_mirrored(world):
    submit(world, "a")
    world.wait_until("a", step=4, mirrored_step=3)
    world.clusterctl("stop", "a")
    submit(world, "b", "--checkpoint-dir=/shared/checkpoints")
    world.clusterctl("resume", "a", "--detach")
    world.hosts["gpu-2"].cut_off = True
    world.until(lambda: started(world).count("b") == 2)
    world.clusterctl("stop", "b")
    world.wait_until("a", state="running")
    assert "gpu-2" not in status(world, "a")["hosts"]


def test_a_run_that_waits_for_one_host_keeps_no_more_than_it_needs(world):
    submit(world, "a")
    world.wait_until("a", step=4, mirrored_step=3)
    world.clusterctl("stop", "a")
    submit(world, "b", nodes=1)
    world.clusterctl("resume", "a", "--detach", "--exclude=gpu-2")
    assert submit(world, "c")["state"] == "running"


def test_ray_up_leaves_a_slot_that_a_run_has_taken(world):
    world.clusterctl("ray", "up", "--nodes=2")
    world.start(*job("--detach", name="a"))
    world.until(lambda: (home() / "runs/a/run.json").exists())
    world.clusterctl("ray", "up", "--nodes=2")
    world.clock.sleep(100)
    assert (status(world, "a")["state"], status(world, "a")["attempts"]) == ("running", 1)
    assert sum(each["owner"] == "ada" for each in hosts(world).values()) == 4


def test_a_ray_cluster_that_has_died_holds_no_hosts(world, monkeypatch):
    world.clusterctl("ray", "up", "--nodes=4")
    world.dstack.run("amd-fleet-ray").containers[0].exit(1)
    monkeypatch.setenv("LOGNAME", "bo")
    submit(world, "b")
    world.wait_until("b", state="running")


def test_a_check_takes_hosts_without_an_idle_cluster_first(world):
    submit(world, "a")
    world.clusterctl("stop", "a")
    assert world.clusterctl("rccl-check", "--nodes=2", "--json").json["verdict"] == "pass"


def test_a_blamed_host_returns_only_with_a_check_that_passes(world):
    world.hosts["gpu-5"].fabric_fault = "slow"
    world.clusterctl("rccl-check", expect=1)
    submit(world, "a")
    world.clusterctl("stop", "a")
    world.clusterctl("rccl-check", expect=2)
    assert hosts(world)["gpu-5"]["fault"]
    world.hosts["gpu-5"].fabric_fault = None
    world.clusterctl("ray", "down")
    world.clusterctl("rccl-check")
    assert hosts(world)["gpu-5"]["fault"] is None


def test_a_run_whose_cluster_another_has_taken_over_can_be_removed(world):
    submit(world, "a", nodes=4)
    world.wait_until("a", step=4, checkpoint_step=3)
    submit(world, "b", nodes=4)
    (supervisor,) = world.control.running("supervisor b")
    supervisor.paused_until = world.clock.now + 30
    world.clusterctl("stop", "a")
    world.clusterctl("resume", "a", "--detach")
    world.wait_until("b", state="running")
    world.clusterctl("stop", "a")
    assert world.clusterctl("rm", "a", "--yes", "--json").json["removed"] == ["a"]
    assert status(world, "b")["state"] == "running"


def test_a_run_that_is_ended_while_it_waits_leaves_no_secret(world, monkeypatch):
    submit(world, "a", nodes=4)
    monkeypatch.setenv("HF_TOKEN", "hf_of_ada")
    submit(world, "b", nodes=4)
    world.clusterctl("ray", "down", "--force")
    assert "hf_of_ada" not in world.dstack.secrets.values()


def test_a_run_of_the_first_release_keeps_its_secret_and_never_gets_anothers(world, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_of_ada")
    submit(world, "a")
    world.wait_until("a", step=4, checkpoint_step=3)
    world.clusterctl("stop", "a")
    as_first_release(world, "a")
    (old_supervisor,) = world.control.running("supervisor a")
    monkeypatch.setenv("LOGNAME", "bo")
    monkeypatch.setenv("HF_TOKEN", "hf_of_bo")
    submit(world, "b")
    assert not old_supervisor.alive
    world.clusterctl("stop", "b")
    monkeypatch.setenv("LOGNAME", "ada")
    monkeypatch.delenv("HF_TOKEN")
    world.clusterctl("resume", "a", "--detach")
    world.until(lambda: len(trainers(world)) == 3)
    assert trainers(world)[-1].env["HF_TOKEN"] == "hf_of_ada"


def test_a_repeated_sweep_does_not_train_again_what_has_ended(world):
    sweep = job(f"--sweep={LR}=1e-6,2e-6", "--detach", "--json", name="lr")
    world.clusterctl(*sweep)
    world.clusterctl("stop", "lr-1")
    again = world.clusterctl(*sweep, expect=1).json["runs"]
    assert [(each["name"], each["state"]) for each in again] == [
        ("lr-1", "stopped"),
        ("lr-2", "running"),
    ]
    assert sorted(started(world)) == ["lr-1", "lr-2"]
