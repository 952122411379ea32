"""LoRA: its command and its checkpoints."""

import pytest

from orchestrator.frameworks import framework
from orchestrator.node.host.checkpoint_files import Listing
from tests.frameworks.helpers import plan

ADAPTER = dict.fromkeys(
    ["adapter_model.safetensors", "optimizer.pt", "scheduler.pt", "trainer_state.json"], True
)


def test_lora_is_planned_for_one_mi100_host_with_nothing_over_the_workspace(cli):
    flags, task = plan(cli, "lora-qwen35-mi100")
    assert (flags["--nnodes"], flags["--nproc-per-node"][0]) == (["1"], "4")
    assert flags["--model-name"] == ["Qwen/Qwen3.5-0.8B"]
    assert "gpu: MI100:4" in task and "ROCM_ARCH: gfx908" in task
    assert "/workspace" not in task


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("lora-qwen35-mi100 -- --lora-rnk 8", "did you mean --lora-rank?"),
        ("lora-qwen35-mi100 -- --save-steps 0", "above 0"),
        ("lora-qwen35-mi100 --gpu MI300X", "is built for gfx908"),
    ],
)
def test_a_mistake_is_refused_before_any_gpu_time(cli, words, message):
    result = cli("submit", "--dry-run", *words.split())
    assert result.status == 2
    assert message in result.err


def test_an_unfinished_checkpoint_is_told_from_a_complete_one():
    folders = {"checkpoint-20": {**ADAPTER, "saved-by-4": True}, "checkpoint-40": ADAPTER}
    found = framework("lora").find_checkpoints([Listing(folders)])
    assert [(each.step, each.flaw is None) for each in found] == [(20, True), (40, False)]
