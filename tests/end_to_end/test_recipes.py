"""The other trainers on two hosts: real LoRA and VeOmni, and stand-ins for slime and Miles."""

import filecmp
import json
import re
import signal

import pytest
import yaml

from orchestrator.models.recipe import load_recipe, recipe_files
from tests.end_to_end.conftest import open_lab
from tests.frameworks import helpers
from tests.frameworks.megatron_models import CONFIGS
from tests.frameworks.tiny_models import served_loss
from tests.lab.cluster import machines, wait_for
from tests.lab.sysfs import Machine

pytestmark = pytest.mark.slow
UNCHECKED = ("--skip-check", "--skip-image-check", "--json")
SCRIPT = """\
import os, helper
print("rank {NODE_RANK} of {NNODES} {NCCL_IB_HCA}".format(**os.environ), helper.WORD)
"""


@pytest.fixture(scope="module")
def lab():
    with open_lab(machines(2, gpus=1)) as lab:
        inputs = lab.start_making_inputs()
        lab.make_scripted_inputs()
        lab.start_dstack_server()
        lab.clusterctl("fleet", "up", *lab.machines, "--checkpoint-dir=/shared/checkpoints")
        assert inputs.wait() == 0
        yield lab


def test_lora_trains_across_two_hosts_is_killed_and_resumes(lab):
    words = [
        "--image=lab/trl:1",
        "--model=tiny-model",
        "--data=problems.jsonl",
        "--checkpoint-dir=/checkpoints",
    ]
    flags = [
        "--cpu",
        "--max-steps=150",
        "--save-steps=25",
        "--batch-size=4",
        "--learning-rate=2e-3",
    ]
    sent = lab.clusterctl(
        "submit",
        "lora-qwen35-mi100",
        "--name=lora",
        "--detach",
        "--skip-check",
        "-e",
        "OMP_NUM_THREADS=1",
        *words,
        "--",
        *flags,
    )
    assert "an all-reduce in the training image is correct" in sent.err
    wait_for(
        lambda: lab.record("lora")["checkpoint_step"] or lab.record("lora")["ended"],
        "a checkpoint",
        300,
    )
    # torchrun itself, so that its worker is left behind and has to be cleared away.
    lab.signal("bin/torchrun", signal.SIGKILL, "gpu-2")
    result = lab.clusterctl("status", "--follow", "--json").json
    assert (result["state"], result["step"], result["attempts"]) == ("succeeded", 150, 2)
    first, second = lab.clusterctl("logs").out.split("---- clusterctl: attempt 2")
    before, after = (re.findall(r"^step:(\d+) - loss:(\S+)", log, re.M) for log in (first, second))
    resumed = int(after[0][0]) - 1
    assert resumed % 25 == 0 and 0 <= int(before[-1][0]) - resumed <= 25 <= resumed
    assert float(after[0][1]) < 0.8 * float(before[0][1])
    for name in lab.machines:
        kept = lab.host_folder(name).glob("checkpoints/lora/*/adapter_model.safetensors")
        assert sorted(path.parent.name for path in kept) == ["checkpoint-125", "checkpoint-150"]
    assert not lab.running("lora.train")
    assert lab.clusterctl("export", "--output=adapter", "--json").json["step"] == 150
    saved = lab.host_folder("gpu-1") / "checkpoints/lora/checkpoint-150"
    assert filecmp.cmp(
        *(top / "adapter_model.safetensors" for top in (saved, lab.work / "adapter"))
    )


@pytest.mark.thorough
def test_veomni_trains_across_two_hosts_is_killed_resumes_and_exports(lab):
    recipe = {"extends": "veomni-qwen3-sft", "image": "lab/trl:1", "source": None}
    (lab.work / "veomni.yml").write_text(json.dumps(recipe))
    words = ["--model=tiny-model", "--data=problems.jsonl", "--checkpoint-dir=/checkpoints"]
    flags = [
        *load_recipe("veomni-qwen3-sft").local_overrides,
        "--cpu --train.checkpoint.save_steps 10",
    ]
    with lab.fault(None, "pause", "14"):
        lab.clusterctl(
            *("submit", "veomni.yml", "--name=veomni", "--detach", "--skip-check", *words),
            *("--", *" ".join(flags).split()),
        )
        lab.wait_until("veomni", 900, step=13, checkpoint_step=10)
        lab.signal("-u -m clusterctl_node.veomni.train", signal.SIGKILL, "gpu-2")
    result = lab.clusterctl("status", "veomni", "--follow", "--json").json
    total = result["total_steps"]
    assert (result["state"], result["attempts"]) == ("succeeded", 2)
    assert result["step"] == result["checkpoint_step"] == total
    for rank, host in enumerate(lab.machines):
        assert lab.held(host, "veomni", f"checkpoints/global_step_{total}/__{rank}_0.distcp")

    first, second = lab.clusterctl("logs", "veomni").out.split("---- clusterctl: attempt 2")
    assert f"an epoch is {total // 2} steps, and trains all 256 rows" in first
    before, after = (
        {s.number: s.loss for s in helpers.steps("veomni", log)} for log in (first, second)
    )
    assert (list(before), list(after)) == (list(range(1, 14)), list(range(11, total + 1)))
    assert [after[n] for n in (11, 12, 13)] == pytest.approx([before[n] for n in (11, 12, 13)])

    assert lab.clusterctl("export", "veomni", "--output=tuned", "--json").json["step"] == total
    row = json.loads((lab.work / "problems.jsonl").read_text().splitlines()[0])
    text = f"<|im_start|>assistant\n{row['answer']}<|im_end|>\n"
    assert served_loss(lab.work / "tuned", text) < served_loss(lab.work / "tiny-model", text) / 2


@pytest.mark.thorough
def test_a_command_of_ones_own_also_runs_with_plain_dstack(lab):
    (lab.work / "show.py").write_text(SCRIPT)
    (lab.work / "helper.py").write_text("WORD = 'shipped'")
    recipe = {
        "extends": "veomni-qwen3-sft",
        "framework": "command",
        "image": "lab/trl:1",
        "source": None,
        "model": None,
        "data": None,
    }
    recipe |= {
        "files": ["show.py", "helper.py"],
        "command": ["python3", "show.py", "$HOME ${{ x }}"],
    }
    (lab.work / "own.yml").write_text(json.dumps(recipe))
    lab.clusterctl("submit", "./own.yml", *UNCHECKED, "--", "an-earlier-job")
    done = lab.clusterctl("submit", "./own.yml", *UNCHECKED)
    assert "reusing the cluster" in done.err
    expected = {"rank 0 of 2 =bnxt_re0 shipped", "rank 1 of 2 =rocep1 shipped"}
    assert set(re.findall(r"rank .*", lab.clusterctl("logs").out)) == expected
    lab.clusterctl("ray", "down")
    log = lab.run_with_plain_dstack("amd-fleet-job")
    assert set(re.findall(r"rank \d of.*shipped", log)) & expected, log


@pytest.mark.parametrize("trainer", ["slime", pytest.param("miles", marks=pytest.mark.thorough)])
def test_slime_and_miles_resume_from_the_last_finished_checkpoint(lab, trainer):
    (model := lab.work / "config-only").mkdir(exist_ok=True)
    (model / "config.json").write_text(json.dumps(CONFIGS["qwen3-8B"]))
    recipe = yaml.safe_load(recipe_files()[f"{trainer}-qwen3-4b"].read_text())
    # The hosts reach no package index, and the stand-in needs no package.
    recipe |= {"pip": [], "model": model.name, "data": "rows.jsonl", "eval_data": "rows.jsonl"}
    # With the same image and variables, the second trainer spares the test a new cluster.
    recipe["env"] |= {"HIP_VISIBLE_DEVICES": "0", "NCCL_NVLS_ENABLE": "0"}
    recipe |= {"image": "lab/rl:1", "gpu_targets": []}
    (lab.work / f"{trainer}.yml").write_text(json.dumps(recipe))
    conversions = [lab.host_folder(name) / "log/conversions" for name in lab.machines]
    for file in conversions:
        file.unlink(missing_ok=True)
    with lab.fault(None, "crash"):
        done = lab.clusterctl(
            "submit", f"{trainer}.yml", *UNCHECKED, "--", "--num-rollout=6", "--save-interval=2"
        )
    assert [done.json[key] for key in ("step", "reward", "attempts")] == [6, 0.5, 2]
    assert "training has continued from step 2" in done.err
    steps = lab.clusterctl("metrics", "--json").json["steps"]
    assert [each["step"] for each in steps] == list(range(6))
    assert [file.read_text().split() for file in conversions] == [["once"], ["once"]]


@pytest.mark.thorough
def test_lora_on_one_host_with_four_mi100_and_no_rdma():
    with open_lab([Machine(gpus=4, gpu_id="738c", providers=())]) as lab:
        inputs = lab.start_making_inputs()
        lab.start_dstack_server()
        lab.clusterctl("fleet", "up", "gpu-1")
        assert inputs.wait() == 0
        words = ["--model=tiny-model", "--data=problems.jsonl", "--env=OMP_NUM_THREADS=1", "--json"]
        done = lab.clusterctl("submit", "lora-qwen35-mi100", *words, "--", "--cpu", "--max-steps=3")
        assert "at or above the threshold of 72" in done.err
        assert done.json["checkpoint_step"] == 3
        assert list(lab.host_folder("gpu-1").glob("checkpoints/*/checkpoint-3/saved-by-4"))
