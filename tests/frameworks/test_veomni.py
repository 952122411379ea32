"""VeOmni: its command, its log and its checkpoints."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.frameworks import framework
from orchestrator.node.host.checkpoint_files import Listing
from tests.frameworks.helpers import plan, steps

STATE = {"extra_state/extra_state_rank_0.pt": True}


@settings(max_examples=20)
@given(nodes=st.integers(1, 40), gpus=st.sampled_from([1, 2, 4, 8]))
def test_the_batches_fit_any_fleet(cli, nodes, gpus):
    size = [f"--nodes={nodes}", f"--gpu=MI300X:{gpus}"]
    flags, _ = plan(cli, "veomni-qwen3-sft", *size)
    assert int(flags["--train.global_batch_size"][0]) % (nodes * gpus) == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("veomni-qwen3-sft -- --train.global_batch_size 8", "--train.global_batch_size 16"),
        ("veomni-qwen3-sft -- --lr 1e-5", "did you mean --train.optimizer.lr?"),
        ("veomni-qwen3-sft -- --train.checkpoint.save_hf_weights", "torch 2.12"),
    ],
)
def test_a_mistake_is_refused_before_any_gpu_time(cli, words, message):
    result = cli("submit", "--dry-run", *words.split())
    assert result.status == 2
    assert message in result.err


def test_veomnis_bar_counts_on_across_epochs():
    found = steps(
        "veomni",
        "Epoch 2/5:   0%|  | 0/154 [00:00<?, ?it/s]\n"
        "Epoch 2/5:   1%|  | 1/154 [00:07<20:13,  7.93s/it, total_loss: 2.66, lr: 2.00e-05]\n"
        "(node1 pid=4, ip=10.0.0.2) Epoch 2/5:   1%|  | 2/154 [00:07<20:13, total_loss: 9]\n"
        "Epoch 2/5:   1%|  | 2/154 [00:07<20:13,  4.00it/s, total_loss: 2.50]",
    )
    assert [(s.number, s.loss, s.seconds) for s in found] == [(155, 2.66, 7.93), (156, 2.5, 0.25)]


def test_an_unfinished_checkpoint_is_told_from_a_complete_one():
    folders = {"global_step_20": {".metadata": True, **STATE}, "global_step_40": STATE}
    found = framework("veomni").find_checkpoints([Listing(folders)])
    assert [(each.step, each.flaw is None) for each in found] == [(20, True), (40, False)]
