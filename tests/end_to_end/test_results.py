"""A week's work with real verl on two hosts: one's own code in, and a model and its logs out."""

import importlib.util
import json
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from orchestrator.models.recipe import load_recipe
from orchestrator.node.prepare import toy
from orchestrator.node.prepare.formats import INSTRUCTION
from tests.end_to_end.conftest import open_lab
from tests.lab.cluster import cpu_arguments, machines
from tests.lab.sysfs import write

pytestmark = [pytest.mark.slow, pytest.mark.thorough]
WHEEL = "lab_marks-1.0-py3-none-any.whl"
REWARD = """\
import lab_marks, matching
def compute_score(solution_str, ground_truth, **_):
    return lab_marks.FULL if matching.is_right(solution_str, ground_truth) else 0
"""
# Prints the share of right answers of each model, and whether the first two have equal logits.
JUDGE = """\
import json, sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer
rows, shares, logits = json.load(open("held-out.json")), [], []
for folder in sys.argv[1:]:
    model = AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    right = 0
    for row in rows:
        chat = [{"role": "user", "content": row["question"]}]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        prompt = tokenizer(text, return_tensors="pt")
        answer = model.generate(**prompt, max_new_tokens=6)[0, prompt["input_ids"].shape[1] :]
        right += tokenizer.decode(answer, skip_special_tokens=True).strip() == row["answer"]
    shares.append(right / len(rows))
    logits.append(model(**prompt).logits)
print(json.dumps([shares, torch.equal(*logits[:2])]))
"""


def write_own_code(folder):
    installed = Path(importlib.util.find_spec("verl").origin).parent
    fork = shutil.copytree(installed, folder / "fork/verl", ignore=lambda *_: ["__pycache__"])
    with (fork / "trainer/config/ppo_trainer.yaml").open("a") as config:
        config.write("\nfork_greeting: none\n")
    tracking = fork / "utils/tracking.py"
    tracking.write_text(tracking.read_text() + "\nopen('written-by-the-fork', 'w').close()\n")
    with zipfile.ZipFile(folder / WHEEL, "w") as wheel:
        wheel.writestr("lab_marks.py", "FULL = 1")
        about = "Metadata-Version: 2.1\nName: lab-marks\nVersion: 1.0\nRequires-Dist: torch\n"
        wheel.writestr("lab_marks-1.0.dist-info/METADATA", about)
        wheel.writestr("lab_marks-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        wheel.writestr("lab_marks-1.0.dist-info/RECORD", "")
    write(folder / "rewards/reward.py", REWARD)
    write(folder / "rewards/matching.py", "def is_right(a, b): return a.strip() == b")
    rows = [{**row, "question": f"{row['question']} {INSTRUCTION}"} for row in toy.problems(999, 1)]
    held_out = {row["question"]: row for row in rows[:20]}
    training = [row for row in rows if row["question"] not in held_out]
    write(folder / "train.jsonl", "\n".join(map(json.dumps, training[:256])))
    write(folder / "eval.jsonl", "\n".join(map(json.dumps, training[-8:])))
    write(folder / "held-out.json", json.dumps(list(held_out.values())))
    recipe = {
        **{"extends": "ppo-gsm8k", "source": "fork", "files": ["rewards", WHEEL], "pip": [WHEEL]},
        **{"model": "tiny-model", "data": "train.jsonl", "eval_data": "eval.jsonl"},
        "overrides": ["reward.custom_reward_function.path=rewards/reward.py", "fork_greeting=hi"],
    }
    write(folder / "own.yml", json.dumps(recipe))


@pytest.fixture(scope="module")
def lab():
    with open_lab(machines(2, gpus=1)) as lab:
        inputs = lab.start_making_inputs()
        write_own_code(lab.work)
        lab.start_dstack_server()
        lab.clusterctl("fleet", "up", *lab.machines)
        assert inputs.wait() == 0
        words = [*cpu_arguments("ppo-gsm8k", hosts=2), *load_recipe("ppo-gsm8k").toy_overrides]
        words += ["trainer.logger=[console,tensorboard]", "trainer.test_freq=4", "--no-mirror"]
        words += ["--skip-check", "--skip-image-check", "--env=NCCL_DEBUG=INFO"]
        lab.submitted = lab.clusterctl("submit", "./own.yml", "--name=own", *words)
        show = 'echo "$(hostname) $NCCL_IB_HCA $NCCL_DEBUG $PWD"; python3 -c "import lab_marks"'
        lab.shell = lab.clusterctl(
            "shell", "--host=gpu-2", "--", "sh", "-c", f"{show} && exit 7", expect=7
        )
        lab.down = lab.clusterctl("fleet", "down")
        yield lab


def test_the_shell_has_the_jobs_environment(lab):
    assert lab.shell.out.split() == ["gpu-2", "=rocep1", "INFO", "/checkpoints/own/outputs"]


def test_the_package_came_without_its_torch(lab):
    listed = lab.ssh("gpu-2", "ls /var/cache/clusterctl/pip/runs/own/").stdout.split()
    assert {name for name in listed if name != "__pycache__"} == {
        "lab_marks.py",
        "lab_marks-1.0.dist-info",
    }


def test_the_export_is_the_merged_checkpoint_and_has_learnt(lab):
    assert "clusterctl export own" in lab.down.out
    assert lab.clusterctl("export", "--output=model", "--json").json["step"] == 12
    for name in lab.machines:
        shards = lab.host_folder(name) / "checkpoints/own/global_step_12/actor"
        shutil.copytree(shards, lab.work / "actor", dirs_exist_ok=True)
    merge = ["merge", "--backend=fsdp", "--local_dir=actor", "--target_dir=merged"]
    lab.run(sys.executable, "-m", "verl.model_merger", *merge, check=True)
    judged = lab.run(sys.executable, "-c", JUDGE, "model", "merged", "tiny-model")
    assert judged.returncode == 0, judged.stderr
    (exported, _, base), has_same_logits = json.loads(judged.stdout)
    print(f"right answers: {exported:.0%}, and {base:.0%} for the base model")
    assert has_same_logits and exported > base + 0.4


def test_what_the_trainer_wrote_has_outlived_its_containers(lab):
    assert [lab.ssh(name, "docker ps --quiet").stdout for name in lab.machines] == ["", ""]
    saved = Path(lab.clusterctl("download", "--checkpoint", "--json").json["checkpoint"])
    assert list(lab.work.glob("own/tensorboard_log/**/events.out.tfevents.*"))
    assert (lab.work / "own/written-by-the-fork").exists()
    assert len(list(saved.glob("global_step_12/actor/model_*"))) == 2
    first, last = (lab.clusterctl("samples", f"--step={n}", "--json").json for n in (1, 12))
    assert first["samples"][-1]["reward"] == 0
    assert last["samples"][0]["response"].startswith("####")
