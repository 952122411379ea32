"""`stacks` on two hosts, with real Docker, Ray, torchrun and py-spy."""

import json
import shutil
import signal

import pytest

from tests.end_to_end.conftest import open_lab
from tests.lab.cluster import PATH, machines, scripted_arguments, wait_for
from tests.lab.sysfs import write

pytestmark = [pytest.mark.slow, pytest.mark.thorough]
TRAINER = """\
import os
import time


def load_batch():
    os.write(1, b"waiting\\n"), time.sleep(600)


def all_reduce():
    os.write(1, b"waiting\\n"), time.sleep(600)


if os.fork() == 0:  # a data loader
    time.sleep(600)

if os.environ.get("RANK") == "3":
    load_batch()
all_reduce()
"""


@pytest.fixture(scope="module")
def lab():
    with open_lab(machines(2, gpus=1)) as lab:
        lab.make_scripted_inputs()
        for host in lab.machines:  # in a folder that every container mounts
            write(lab.host_folder(host) / "checkpoints/train.py", TRAINER)
        lab.start_dstack_server()
        lab.clusterctl("fleet", "up", *lab.machines)
        yield lab


@pytest.fixture(autouse=True)
def leave_no_run(lab):
    yield
    lab.run("clusterctl", "stop")


def start_on_each_node(lab, name, image, command, processes):
    recipe = {"framework": "command", "launch": "each-node", "command": command}
    write(lab.work / "job.yml", json.dumps(recipe))
    flags = (f"--name={name}", f"--image={image}", "--skip-check", "--skip-image-check")
    lab.clusterctl("submit", "./job.yml", *flags, "--detach")
    wait_for(lambda: lab.clusterctl("logs").out.count("waiting") == processes, "the processes")


def places(result):
    return [(each["ranks"], each["hosts"], each["odd"]) for each in result["groups"]]


def test_a_frozen_ray_worker_is_named_and_the_run_goes_on(lab):
    with lab.fault(None, "pause", 3):
        lab.clusterctl("submit", *scripted_arguments(4), "--name=ray", "--skip-check", "--detach")
        lab.wait_until("ray", step=2)
        lab.signal("ray::Worker", signal.SIGSTOP, "gpu-2")
        try:
            result = lab.clusterctl("stacks", "--json").json
        finally:
            lab.signal("ray::Worker", signal.SIGCONT, "gpu-2")
    assert result["verdict"] == "rank 1 on gpu-2 differs from the other one: it is stopped"
    assert places(result) == [([1], ["gpu-2"], True), ([0], ["gpu-1"], False)]
    assert all("main_loop" in " ".join(each["stack"]) for each in result["groups"])
    assert result["problems"] == []
    ended = lab.clusterctl("status", "--follow", "--json").json
    assert (ended["state"], ended["attempts"]) == ("succeeded", 1)
    assert "has no ranks to read" in lab.clusterctl("stacks", expect=2).err


def test_the_odd_rank_under_torchrun_and_a_host_that_does_not_answer(lab):
    torchrun = ["torchrun", "--nproc-per-node=2", "/checkpoints/train.py"]
    start_on_each_node(lab, "torchrun", "lab/plain:1", torchrun, processes=4)
    result = lab.clusterctl("stacks", "--json").json
    assert places(result) == [([3], ["gpu-2"], True), ([0, 1, 2], ["gpu-1", "gpu-2"], False)]
    assert "differs from the other 3: it is in load_batch (train.py:6)" in result["verdict"]
    # Otherwise the supervisor would start to recover from the host's loss.
    lab.signal("supervisor torchrun", signal.SIGSTOP)
    try:
        with lab.cut_off("gpu-2"):
            shown = lab.clusterctl("stacks").out
    finally:
        lab.wake("supervisor torchrun")
    assert "ranks 0-1 on gpu-1:\n    all_reduce (train.py:10)" in shown
    assert "problem: gpu-2 did not answer" in shown


def test_the_hosts_py_spy_serves_an_image_that_has_none(lab):
    image = lab.push_image("bare:1", {"PATH": "/opt/lab/image/bin:/usr/bin:/usr/sbin"})
    start_on_each_node(lab, "bare", image, ["python3", "/checkpoints/train.py"], processes=2)
    assert "there is no py-spy on gpu-1, gpu-2" in lab.clusterctl("stacks", expect=1).out
    for host in lab.machines:
        installed = lab.ssh(host, f"install {shutil.which('py-spy', path=PATH)} /usr/local/bin")
        assert installed.returncode == 0
    result = lab.clusterctl("stacks", "--json").json
    assert places(result) == [([0, 1], ["gpu-1", "gpu-2"], False)]
    assert result["groups"][0]["stack"][0] == "all_reduce (train.py:10)"
