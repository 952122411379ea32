"""Two laptops, a controller and five hosts, with real dstack and TRL."""

import sys

import pytest
from safetensors.numpy import load_file

from tests.end_to_end.conftest import open_lab
from tests.lab.cluster import MAKE_INPUTS, machines
from tests.lab.team import CHECKOUT, Controller, Laptop, other_machines

pytestmark = [pytest.mark.slow, pytest.mark.thorough]
HOSTS = [f"gpu-{n}" for n in range(1, 6)]
# No run ends by itself, so nothing depends on this machine's speed.
LORA = [
    *("lora-qwen35-mi100", "--image=lab/trl:1", "--model=tiny-model", "--data=problems.jsonl"),
    *("--env=OMP_NUM_THREADS=1", "--nodes=2", "--name=lr", "--detach", "--json"),
    "--sweep=--learning-rate=1e-3,2e-3,5e-3",
    *("--", "--cpu", "--max-steps=100000", "--save-steps=100", "--batch-size=4"),
]


def test_a_sweep_outlives_its_laptop_a_host_and_a_restart_of_the_controller():
    with open_lab(machines(5, 1) + other_machines("head", "ada", "bo"), [CHECKOUT]) as lab:
        ada, bo = Laptop(lab, "ada", [*HOSTS, "head"]), Laptop(lab, "bo", ["head"])
        head = Controller(lab, "head")
        ada.run(sys.executable, "-c", MAKE_INPUTS)
        ada.clusterctl("fleet", "up", "gpu-[1-5]", "--controller=head")
        runs = ada.clusterctl("submit", *LORA).json["runs"]
        assert [each["state"] for each in runs] == ["running", "running", "queued"]
        with lab.cut_off("ada"):
            for name in ("lr-1", "lr-2"):
                head.wait_until(name, lambda record: record["mirrored_step"])
            head.reboot()
            with lab.cut_off("gpu-2"):
                head.wait_until("lr-1", has_trained_since_a_resume)
                bo.clusterctl("connect", "head")
                seen = bo.clusterctl("runs", "--json").json["runs"]
                assert {e["name"]: (e["state"], e["attempts"], e["hosts"]) for e in seen} == {
                    "lr-1": ("running", 2, ["gpu-1", "gpu-5"]),
                    "lr-2": ("running", 1, ["gpu-3", "gpu-4"]),
                    "lr-3": ("queued", 1, []),
                }
                assert "belongs to ada" in bo.clusterctl("stop", "lr-2", expect=2).err
                stopped = bo.clusterctl("stop", "lr-2", "--force", "--json").json
                assert stopped["reason"] == "it was stopped by bo"
                head.wait_until("lr-3", lambda record: record["step"])
                exported = bo.clusterctl("export", "lr-1", "--output=model", "--json").json
        assert exported["path"] == "/shared/bo/model"
        assert load_file(bo.home / "model/adapter_model.safetensors")


def has_trained_since_a_resume(record):
    last = record["history"][-1]
    return last["resumed_from"] and (last["step"] or 0) > last["resumed_from"]
