"""slime and Miles: their commands, their logs and their checkpoints."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import BadInput
from orchestrator.frameworks import framework
from orchestrator.frameworks.common.flags import merge, parse_flags, to_words
from orchestrator.models.framework import Launch
from orchestrator.node.host.checkpoint_files import Listing
from orchestrator.node.prepare.megatron import Command
from tests.frameworks.helpers import plan, steps
from tests.frameworks.megatron_models import CONFIGS
from tests.lab.sysfs import write

RELEASED = json.loads(
    (Path(__file__).parent.parent / "released/eca3bda/interface.json").read_text()
)


def dry_run(cli, recipe, *words):
    result = cli("submit", recipe, "--dry-run", "--json", *words)
    assert result.status == 0, result.err
    return result


def commands(result):
    """The trainer's, the converter's, and the folder that the converter fills."""
    prepare = result.json["prepare"]
    start = prepare.index("--")
    trainer, converter = Command.parse(result.json["command"]), Command.parse(prepare[start + 1 :])
    assert prepare[start - 1] == f"--convert-into={trainer.flags['--ref-load'][0]}"
    return trainer, converter, prepare[start - 1]


def local_model(config):
    write(Path("model/config.json"), json.dumps(config))
    return "--model=./model"


def released_recipe():
    Path("copy.yml").write_text(RELEASED["recipes"]["slime-qwen3-4b"])
    return "./copy.yml"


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
    ("gpu", "image"), [("MI325X", "rocm700-mi30x-20260708"), ("MI355X", "rocm720-mi35x-20260803")]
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
        ("miles-qwen3-4b -- --rm-type boxed_math", "scores every answer as wrong"),
        ("miles-qwen3-4b -- --rm-type dapo", "add --reward-key score"),
        (
            "miles-qwen3-4b -- --num-query-groups 2 --tensor-model-parallel-size 4",
            "2 query groups cannot be split 4 ways",
        ),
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


def test_the_trainer_and_the_converter_get_one_architecture(cli):
    words = ["miles-qwen3-4b", "--model=Qwen/Qwen3-30B-A3B", "--"]
    own = ["--moe-router-dtype", "fp64", "~--moe-grouped-gemm", "--lr", "1e-5"]
    trainer, converter, folder = commands(dry_run(cli, *words, *own))
    added = trainer.added_words(CONFIGS["qwen3-30B-A3B"])
    assert added == converter.added_words(CONFIGS["qwen3-30B-A3B"])
    assert "--untie-embeddings-and-output-weights" in added
    assert not {"--moe-router-dtype", "--moe-grouped-gemm"} & set(added)
    assert trainer.flags["--moe-router-dtype"] == converter.flags["--moe-router-dtype"] == ["fp64"]
    assert "--lr" not in converter.flags
    assert commands(dry_run(cli, *words, *own[:3]))[2] == folder
    assert commands(dry_run(cli, *words))[2] != folder


def test_model_flags_are_the_whole_architecture_and_the_users_join_them(cli):
    untie = "--untie-embeddings-and-output-weights"
    plain, _, tied_folder = commands(dry_run(cli, released_recipe()))
    trainer, converter, folder = commands(dry_run(cli, "./copy.yml", "--", untie))
    assert plain.argv[1].endswith("/train.py") and plain.added_words(CONFIGS["qwen3-4B"]) == []
    assert untie in trainer.flags and untie in converter.flags and folder != tied_folder
    assert converter.flags["--hidden-size"] == ["2560"]


def test_model_flags_of_another_model_are_refused_together(cli):
    result = cli("submit", released_recipe(), "--dry-run", local_model(CONFIGS["qwen3-8B"]))
    assert result.status == 2
    assert (
        "needs --untie-embeddings-and-output-weights, --hidden-size 4096 (not 2560), "
        "--ffn-hidden-size 12288 (not 9728)"
    ) in " ".join(result.err.split())


def test_a_model_on_this_machine_is_shown_and_its_heads_are_not_split(cli):
    config = {**CONFIGS["qwen2.5-7B"], "num_key_value_heads": 7}
    result = dry_run(cli, "slime-qwen3-4b", local_model(config))
    assert commands(result)[0].flags["--tensor-model-parallel-size"] == ["1"]
    assert any("config.json: --num-layers 28" in note for note in result.json["notes"])


def test_another_family_needs_its_flags_and_takes_pasted_ones(cli):
    words = ["miles-qwen3-4b", local_model({"model_type": "glm4", "num_hidden_layers": 40})]
    result = cli("submit", "--dry-run", *words)
    assert result.status == 2
    assert "model_type glm4" in result.err and "model_flags" in result.err
    pasted = ["--num-layers", "40", "--spec", "miles_plugins.models.glm4", "get_glm_spec"]
    assert commands(dry_run(cli, *words, "--", *pasted))[1].words[:5] == pasted


@pytest.mark.parametrize(
    ("words", "label", "asks_for_a_box", "warns"),
    [
        ("", "1250", True, False),
        ("--rm-type deepscaler", "1250", True, True),
        ("--rm-type f1", "So.\n#### 1,250", False, False),
        ("--rm-type deepscaler --custom-rm-path own.score", "So.\n#### 1,250", False, False),
    ],
)
def test_the_rows_suit_the_reward(cli, words, label, asks_for_a_box, warns):
    row = json.dumps({"question": "How many?", "answer": "So.\n#### 1,250"})
    Path("rows.jsonl").write_text(f"{row}\n" * 32)
    result = dry_run(cli, "slime-qwen3-4b", "--data=rows.jsonl", "--", *words.split())
    first = result.json["data"]["first_row"]
    assert (first["label"], "\\boxed" in first["prompt"][0]["content"]) == (label, asks_for_a_box)
    assert ("without </think>" in result.err) == warns


def test_a_reward_that_the_trainer_lacks_is_warned_of(cli):
    said = dry_run(cli, "slime-qwen3-4b", "--", "--rm-type", "maths").err
    assert "--rm-type maths is not" in said and "did you mean math?" in said
    assert "--rm-type" not in dry_run(cli, "slime-qwen3-4b", "--", "--rm-type", "boxed_f1").err


@pytest.mark.parametrize(
    ("recipe", "words", "interval", "lost"),
    [
        ("slime-qwen3-4b", "--num-rollout 50", "10", None),
        ("slime-qwen3-4b", "--num-rollout 3", "3", None),
        ("slime-qwen3-4b", "--num-rollout 101", "20", "1 of 101"),
        ("slime-qwen3-4b", "--num-rollout 50 --save-interval 15", "15", "5 of 50"),
        ("miles-qwen3-4b", "--num-rollout 50", "20", None),
    ],
)
def test_the_last_rollout_is_saved_or_the_user_is_warned(cli, recipe, words, interval, lost):
    result = dry_run(cli, recipe, "--", *words.split())
    assert commands(result)[0].flags["--save-interval"] == [interval]
    assert (f"the last {lost}" in result.err) if lost else "no checkpoint" not in result.err


def test_further_steps_end_on_a_save(cli):
    command = dry_run(cli, "slime-qwen3-4b").json["command"]

    @given(st.integers(1, 10**6))
    def ends_on_a_save(count):
        try:
            flags = Command.parse(framework("slime").with_steps(command, count)).flags
        except BadInput as refusal:
            assert 0 < int(refusal.hint.split()[1]) - count < 20
            assert all(count % interval for interval in range(6, 21))
        else:
            assert flags["--num-rollout"] == [str(count)]
            assert count % int(flags["--save-interval"][0]) == 0

    ends_on_a_save()


@pytest.mark.parametrize("is_released", [False, True])
def test_the_merger_is_the_trainers_own_tool(cli, is_released):
    result = dry_run(cli, released_recipe() if is_released else "slime-qwen3-4b")
    prepare, command = result.json["prepare"], result.json["command"]
    files = ["iter_0000019/.metadata", "rollout/global_dataset_state_dict_19.pt"]
    merger = framework("slime").merger(Launch([], command), "iter_0000019", files)
    assert merger.files == files[:1]
    assert merger.command[3:] == [
        f"{prepare[prepare.index('--source') + 3]}/tools/convert_torch_dist_to_hf.py",
        *(("--vocab-size", "151936") if is_released else ()),
        *("--input-dir", "run/iter_0000019", "--output-dir", "merged"),
        *("--origin-hf-dir", "/var/cache/clusterctl/models/Qwen--Qwen3-4B"),
    ]
