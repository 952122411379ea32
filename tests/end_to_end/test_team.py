"""Several runs and users on five hosts, with real dstack and Ray and a scripted trainer."""

import pytest

from tests.end_to_end.conftest import open_lab
from tests.lab.cluster import machines, scripted_arguments, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.thorough]
ADA, BO = {"LOGNAME": "ada", "HF_TOKEN": "hf_of_ada"}, {"LOGNAME": "bo"}


@pytest.fixture(scope="module")
def lab():
    with open_lab(machines(5, gpus=1)) as lab:
        lab.make_scripted_inputs()
        lab.start_dstack_server()
        lab.clusterctl("fleet", "up", *lab.machines, env=ADA)
        yield lab


def hosts(lab):
    return {h["name"]: h for h in lab.clusterctl("fleet", "status", "--json").json["hosts"]}


def test_two_runs_of_a_sweep_train_at_once_a_spare_takes_over_and_the_third_follows(lab):
    sweep = ["--nodes=2", "--name=lr", "--sweep=actor_rollout_ref.actor.optim.lr=1e-6,2e-6,5e-6"]
    words = ["submit", *scripted_arguments(6), *sweep, "--skip-check", "--detach", "--json"]
    with lab.fault(None, "pause", 5) as pause_at:
        runs = lab.clusterctl(*words, env=ADA).json["runs"]
        assert [each["state"] for each in runs] == ["running", "running", "queued"]
        for name in ("lr-1", "lr-2"):
            lab.wait_until(name, step=4, mirrored_step=3)
        containers = lab.record("lr-2")["cluster_id"]
        with lab.cut_off("gpu-2"):
            lab.wait_until("lr-1", 400, hosts=["gpu-1", "gpu-5"], state="running")
            found = hosts(lab)
            assert [each["run"] for each in found.values()] == [
                "lr-1",
                None,
                "lr-2",
                "lr-2",
                "lr-1",
            ]
            assert (found["gpu-1"]["owner"], "is lost" in found["gpu-2"]["fault"]) == ("ada", True)
            assert "belongs to ada" in lab.clusterctl("stop", "lr-2", env=BO, expect=2).err
            stopped = lab.clusterctl("stop", "lr-2", "--force", "--json", env=BO).json
            assert (stopped["state"], stopped["attempts"]) == ("stopped", 1)
            pause_at(0)
            for name in ("lr-1", "lr-3"):
                assert lab.clusterctl("status", name, "--follow", "--json").json["step"] == 6
    assert lab.record("lr-3")["cluster_id"] == containers
    lab.clusterctl("ray", "down")
    wait_for(lambda: not lab.running("orchestrator.supervisor"), "the supervisors to leave")
    assert "back in service: gpu-2" in lab.clusterctl("doctor").err


def test_a_second_home_is_refused(lab):
    elsewhere = BO | {"CLUSTERCTL_HOME": str(lab.home / "bo")}
    refused = lab.clusterctl("fleet", "up", "gpu-[1-3]", env=elsewhere, expect=2)
    assert "the fleet amd-fleet of ada" in refused.err
    lab.clusterctl("fleet", "down", env=elsewhere)
    assert len(lab.running("shim.py")) == 5


def test_fleet_up_repairs_an_agent_that_is_stopped_and_one_that_is_gone(lab):
    for host in ("gpu-3", "gpu-4"):
        lab.ssh(host, "systemctl --quiet disable --now dstack-shim")
    lab.ssh("gpu-4", "rm /usr/local/bin/dstack-shim")
    said = lab.clusterctl("fleet", "up", *lab.machines, env=ADA).err
    assert "stopped on gpu-3" in said
    assert "installed anew on gpu-4" in said
    others = ["--exclude=gpu-[1-2,5]", "--image=lab/plain:1", "--json"]
    assert len(lab.clusterctl("ray", "up", *others).json["nodes"]) == 2
    lab.clusterctl("ray", "down")
