"""A fleet through a controller, with real SSH, dstack and Ray and a scripted trainer."""

import contextlib
import shutil
import signal

import pytest

from tests.end_to_end.conftest import open_lab
from tests.lab.cluster import machines, scripted_arguments, wait_for
from tests.lab.team import CHECKOUT, ROOT, Controller, other_machines

pytestmark = pytest.mark.slow
JOB = ["submit", *scripted_arguments(6), "--skip-check", "--json"]
KEY = "clusterctl-controller"


@contextlib.contextmanager
def lab_with(hosts, *others):
    with open_lab(machines(hosts, gpus=1) + other_machines(*others)) as lab:
        lab.make_scripted_inputs()
        yield lab


def keys_on(lab, host):
    return lab.ssh(host, "cat .ssh/authorized_keys").stdout


def is_paused(record):
    return (record["step"], record["checkpoint_step"]) == (4, 3)


def test_a_run_trains_through_a_reboot_of_the_controller_and_its_results_come_home():
    with lab_with(1, "head") as lab:
        head, up = Controller(lab, "head"), ["fleet", "up", "gpu-1", "--controller=head", "--json"]
        (planned,) = lab.clusterctl(*up, "--dry-run").json["files"]
        assert lab.clusterctl(*up).json["controller"] == "head"
        assert f"{ROOT}/id_ed25519" in (lab.work / planned).read_text()
        assert KEY in keys_on(lab, "gpu-1")
        with lab.fault(None, "pause", 5):
            lab.clusterctl(*JOB, "--name=a", "--detach", env={"HF_TOKEN": "hf_of_ada"})
            head.wait_until("a", is_paused)
            assert lab.clusterctl("shell", "--", "printenv", "HF_TOKEN").out == "hf_of_ada\n"
            assert not lab.running("hf_of_ada")
            private = (lab.home / ".ssh/id_ed25519").read_text().splitlines()[3]
            assert lab.ssh("head", f"grep -rlF -- '{private}' {ROOT}/home").stdout == ""
            logs = lab.start_clusterctl("logs", "--follow")
            next(line for line in logs.stdout if line.startswith("step:4"))
            head.reboot()
        # It has gone on where the connection broke.
        assert [line[:6] for line in logs.stdout if line.startswith("step:")] == [
            "step:5",
            "step:6",
        ]
        assert logs.wait() == 0
        found = lab.clusterctl("status", "--json").json
        assert (found["attempts"], found["log"]) == (1, f"head:{ROOT}/home/runs/a/train.log")
        assert lab.clusterctl("download", "--checkpoint", "--json").json["bytes"] > 0
        assert list(lab.work.glob("a/step-6/global_step_6/actor/*.pt"))
        lab.clusterctl("fleet", "down")
        assert KEY not in keys_on(lab, "gpu-1")
        assert "step:6" in lab.clusterctl("logs", "a").out
        lab.clusterctl("download", "--checkpoint", "--step=3")
        assert "fleet up gpu-1" in lab.clusterctl("rm", "a", "--yes", expect=2).err
        assert "gpu-1 is not a controller" in lab.clusterctl("connect", "gpu-1", expect=2).err


@pytest.mark.thorough
def test_a_fleet_moves_to_a_controller_which_is_upgraded_and_then_replaced():
    with lab_with(2, "head", "next") as lab:
        head, other = Controller(lab, "head"), Controller(lab, "next")
        lab.clusterctl("fleet", "up", "gpu-1", "gpu-2")
        with lab.fault(None, "pause", 5):
            lab.clusterctl(*JOB, "--name=a", "--detach")
            lab.wait_until("a", step=4, mirrored_step=3)
            refused = lab.clusterctl("fleet", "up", "--controller=head", expect=2)
            assert "clusterctl stop a" in refused.err
            lab.clusterctl("stop")
            with lab.changed("gpu-2", "mv /usr/bin/curl /", "mv /curl /usr/bin"):
                lab.clusterctl("fleet", "up", "--controller=head", expect=1)
            # The fleet is down here by now, and the same command goes on.
            lab.clusterctl("fleet", "up", "--controller=head")
            use_every_command(lab)
            lab.clusterctl("resume", "a", "--detach")
            head.wait_until("a", is_paused)

            newer = newer_release(lab)
            assert "fleet up --controller head" in lab.clusterctl("runs", env=newer, expect=2).err
            lab.clusterctl("fleet", "up", "--controller=head", env=newer)
            found = lab.clusterctl("status", "--json", env=newer).json
            assert (found["state"], found["attempts"]) == ("running", 2)

            head.crash()
            with lab.cut_off("head"):
                assert "--controller OTHER" in lab.clusterctl("runs", expect=3).err
                assert lab.running("trainer.py")
                said = lab.clusterctl("fleet", "up", "--controller=next", "--force").err
                assert "resumed a" in said
                other.wait_until("a", lambda record: len(record["history"]) == 3)
        assert lab.clusterctl("status", "--follow", "--json").json["step"] == 6
        assert other.record("a")["history"][-1]["resumed_from"] == 3
        assert keys_on(lab, "gpu-1").count(KEY) == 1


def newer_release(lab):
    for package in ("orchestrator", "clusterctl"):
        shutil.copytree(CHECKOUT / package, lab.folder / "newer" / package)
    shutil.copytree(CHECKOUT / "recipes", lab.folder / "newer/orchestrator/shipped_recipes")
    with (lab.folder / "newer/orchestrator/errors.py").open("a") as file:
        file.write("# changed\n")
    return {"PYTHONPATH": str(lab.folder / "newer")}


def use_every_command(lab):
    elsewhere = {"CLUSTERCTL_HOME": str(lab.home / "bo")}
    refused = lab.clusterctl("fleet", "up", "gpu-1", env=elsewhere, expect=2)
    assert "clusterctl connect 10.231.0.13" in refused.err
    assert [each["name"] for each in lab.clusterctl("doctor", "--json").json["hosts"]] == [
        "gpu-1",
        "gpu-2",
    ]
    check = lab.clusterctl("rccl-check", "--json", "--html=check.html").json
    assert (check["verdict"], check["log"][:5]) == ("pass", "head:")
    assert (
        lab.clusterctl("rccl-check", "--history", "--json").json["checks"][0]["log"] == check["log"]
    )
    assert (lab.work / "tasks/amd-fleet-rccl.dstack.yml").exists()
    assert lab.clusterctl("checkpoints", "--json").json["checkpoints"][0]["step"] == 3
    assert lab.clusterctl("usage", "--json").json["runs"][0]["name"] == "a"
    assert "amd-fleet" in lab.clusterctl("dstack", "fleet").out
    assert lab.clusterctl("ray", "up", "--image=lab/scripted:1", "--json").json["gpus"] == 2
    job = ["ray", "job", "submit", "--", "echo", "through the tunnel"]
    assert "through the tunnel" in lab.clusterctl("ray", "shell", *job).out
    lab.clusterctl("ray", "down")

    following = lab.start_clusterctl(*JOB, "--name=b", "--from=a:3")
    next(line for line in following.stderr if line.startswith("step 4/"))
    lab.signal("--name=b", signal.SIGINT)
    assert following.wait() == 130
    page = lab.start_clusterctl("ui", "b", env={"BROWSER": "true"})
    assert lab.run("curl", "--fail", "--silent", page.stdout.readline().strip()).returncode == 0
    lab.signal("clusterctl ui", signal.SIGINT)
    wait_for(lambda: page.poll() is not None, "ui to leave")
    assert lab.clusterctl("stacks", "b", "--json").json["groups"]
    assert lab.clusterctl("stop", "b", "--json").json["state"] == "stopped"
    assert lab.clusterctl("rm", "b", "--yes", "--json").json["removed"] == ["b"]
