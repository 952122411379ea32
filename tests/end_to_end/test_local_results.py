"""Real trainers on this machine: their exports, further steps and branches."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import clusterctl
from tests.released.on_the_lab import unpack_release

pytestmark = [pytest.mark.slow, pytest.mark.thorough]


def logits(folder, adapter=None):
    import peft
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model = peft.PeftModel.from_pretrained(model, adapter) if adapter else model
    return model(torch.tensor([[5, 6, 7]])).logits


def base_of(run):
    return run.record().spec.sources["model"].location


def test_a_run_of_the_release_is_exported_trained_further_and_branched(tmp_path):
    release = os.environ | unpack_release(tmp_path / "release")
    words = ["submit", "grpo-gsm8k", "--local", "--name=old", "trainer.total_training_steps=2"]
    subprocess.run([sys.executable, "-m", "orchestrator", *words], env=release, check=True)
    old = clusterctl.get("old")
    assert old.export("model").step == 2
    assert logits("model").allclose(logits(base_of(old)), atol=0.5)

    old.resume(steps=3)
    assert (old.wait().state, old.status().checkpoint_step) == ("succeeded", 3)

    folder = old.download("saved", checkpoint=True).checkpoint
    overrides = ["trainer.total_training_steps=4", "actor_rollout_ref.actor.optim.lr=7e-5"]
    new = clusterctl.submit("grpo-gsm8k", overrides, local=True, model=base_of(old), from_=folder)
    assert new.wait().state == "succeeded", new.status().reason
    ((step, rate),) = [(each.step, each.metrics["actor/lr"]) for each in new.metrics(["actor/lr"])]
    assert (step, rate) == (4, pytest.approx(7e-5))


def test_an_adapter_and_its_merge_give_the_same_logits_and_a_damaged_one_is_refused():
    from safetensors.torch import load_file, save_file

    run = clusterctl.submit("lora-qwen35-mi100", ["--max-steps=5"], local=True)
    assert run.wait().state == "succeeded"
    run.resume(steps=8)
    assert run.wait().checkpoint_step == 8
    run.export("adapter")
    run.export("whole", merge=True)
    adapted = logits(base_of(run), "adapter")
    assert adapted.allclose(logits("whole"), atol=1e-4)
    assert not adapted.allclose(logits(base_of(run)), atol=1e-2)

    file = Path(run.status().checkpoint_dir, "checkpoint-8/adapter_model.safetensors")
    save_file(dict(list(load_file(file).items())[1:]), file)
    with pytest.raises(clusterctl.Failed, match="1 weights are missing from the adapter"):
        run.export("damaged")
    assert not Path("damaged").exists()
