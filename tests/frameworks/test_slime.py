"""slime and Miles: their commands, their logs and their checkpoints."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.frameworks import framework
from orchestrator.frameworks.common.flags import merge, parse_flags, to_words
from orchestrator.node.host.checkpoint_files import Listing
from tests.frameworks.helpers import plan, steps


def test_slime_has_the_amd_flags_and_variables(cli):
    flags, task = plan(cli, "slime-qwen3-4b", "--gpu=MI300X:4")
    assert {
        "--no-gradient-accumulation-fusion",
        "--no-offload-train",
        "--no-offload-rollout",
    } <= set(flags)
    assert flags["--load"] == flags["--save"]
    assert flags["--eval-prompt-data"][0] == "aime"
    assert "HIP_VISIBLE_DEVICES: 0,1,2,3\n" in task


@pytest.mark.parametrize(
    ("gpu", "image"), [("MI325X", "rocm700-mi30x"), ("MI355X", "rocm720-mi35x")]
)
def test_miles_has_the_image_for_its_gpu_and_none_of_the_guides_variables(cli, gpu, image):
    flags, task = plan(cli, "miles-qwen3-4b", f"--gpu={gpu}")
    assert f"image: rocm/sgl-dev:miles-{image}" in task
    assert "--no-offload-train" not in flags
    assert "HSA_OVERRIDE" not in task and "NCCL_NET" not in task


@settings(max_examples=20)
@given(nodes=st.integers(1, 40), gpus=st.sampled_from([1, 2, 4, 8]))
def test_the_batches_fit_any_fleet(cli, nodes, gpus):
    size = [f"--nodes={nodes}", f"--gpu=MI300X:{gpus}"]
    flags, _ = plan(cli, "slime-qwen3-4b", *size)
    batch, prompts, split = (
        int(flags[f"--{n}-size"][0])
        for n in ("global-batch", "rollout-batch", "tensor-model-parallel")
    )
    assert nodes * gpus % split == batch % (nodes * gpus // split) == prompts * 8 % batch == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("slime-qwen3-4b -- --eps-clipp 0.3", "did you mean --eps-clip?"),
        (
            "slime-qwen3-4b -- --sglang-mem-fraction-statc 0.3",
            "did you mean --sglang-mem-fraction-static?",
        ),
        ("slime-qwen3-4b -- --lr fast", "--lr takes a number"),
        ("slime-qwen3-4b -- --colocate false", "takes no value"),
        ("slime-qwen3-4b -- --num-rollout", "needs a value"),
        ("slime-qwen3-4b -- --load /x", "use --checkpoint-dir"),
        ("slime-qwen3-4b -- --megatron-to-hf-mode bridge", "cannot resume"),
        ("slime-qwen3-4b lr=3", "-- --lr 3"),
        ("slime-qwen3-4b --gpu MI355X", "is built for gfx942"),
        ("slime-qwen3-4b --local", "cannot train without GPUs"),
        ("miles-qwen3-4b -- --tensor-model-parallel-size 3", "split 3 ways"),
        ("miles-qwen3-4b -- --tensor-model-parallel-size 0", "1 or more"),
        ("miles-qwen3-4b -- --global-batch-size 100", "does not divide among 8"),
        ("miles-qwen3-4b --gpu MI100", "is built for gfx942 and gfx950"),
    ],
)
def test_a_mistake_is_refused_before_any_gpu_time(cli, words, message):
    result = cli("submit", "--dry-run", *words.split())
    assert result.status == 2
    assert message in result.err


def test_flags_can_be_changed_removed_and_added(cli):
    flags, _ = plan(
        cli, "slime-qwen3-4b", "--", "--lr=2e-6", "~--balance-data", "+--my-flag", "a", "b"
    )
    assert (flags["--lr"], flags["--my-flag"], "--balance-data" in flags) == (
        ["2e-6"],
        ["a", "b"],
        False,
    )


@given(st.text())
def test_any_value_survives(value):
    flags = {"--name": [value]}
    assert merge(parse_flags([f"--name={value}"])) == flags
    assert "=".join(to_words(flags)) == f"--name={value}"


def test_slimes_lines_are_merged_by_rollout_whatever_the_optimizer_counts():
    (step,) = steps(
        "slime",
        "(Actor pid=1) [2026-01-05 12:20:29] a.py:4 - rollout 2: {'rollout/raw_reward': 0.25}\n"
        "step 8: {'train/loss': 1e-07, 'train/kl': nan}\n"
        "perf 2: {'perf/step_time': 14.5}\n"
        "eval 2: {'eval/aime': 0.4, 'eval/aime-truncated_ratio': 0.9}",
    )
    assert (step.number, step.logged_as, step.reward, step.loss, step.seconds, step.validation) == (
        3,
        2,
        0.25,
        1e-07,
        14.5,
        0.4,
    )


def test_an_unfinished_checkpoint_is_told_from_a_complete_one():
    folders = {
        "iter_0000019": {".metadata": True},
        "iter_0000039": {".metadata": True},
        "rollout": {"global_dataset_state_dict_19.pt": True},
    }
    found = framework("miles").find_checkpoints([Listing(folders)])
    assert [(each.step, each.flaw is None) for each in found] == [(20, True), (40, False)]
