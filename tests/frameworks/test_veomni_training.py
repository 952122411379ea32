"""VeOmni's real trainer on CPU, under the commands that `submit` plans."""

import collections
import importlib.util
import json
import random
import re
from dataclasses import asdict
from pathlib import Path

import pytest
from safetensors import safe_open

import clusterctl
from orchestrator.clients.processes import free_port
from orchestrator.frameworks import framework
from orchestrator.frameworks.common.flags import with_flag
from orchestrator.models.recipe import load_recipe
from orchestrator.node.in_image import convert
from orchestrator.planning.plan import Submission, make_plan
from tests.frameworks.forked import Forks
from tests.frameworks.helpers import steps
from tests.frameworks.tiny_models import qwen3, served_loss

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("veomni"), reason="run make install"),
]
VEOMNI = framework("veomni")
ROWS = 61
# A fork's script, which shows the text of every step that the model is given.
SCRIPT = """\
import json, os
from veomni.arguments import VeOmniArguments, parse_args
from veomni.trainer.text_trainer import TextTrainer

class Showing(TextTrainer):
    def on_step_begin(self, micro_batches):
        text = "".join(self.base.tokenizer.decode(each["input_ids"][0]) for each in micro_batches)
        os.write(1, f"\\ngiven {self.base.state.global_step} {json.dumps(text)}\\n".encode())
        super().on_step_begin(micro_batches)

Showing(parse_args(VeOmniArguments)).train()
"""
CONFIG = "{data: {chat_template: chatml}, train: {optimizer: {lr_decay_style: cosine}}}"


@pytest.fixture(scope="module")
def forks(tmp_path_factory):
    with Forks(tmp_path_factory.mktemp("veomni"), "veomni", ["veomni.trainer.text_trainer"]) as it:
        it.call(qwen3, "base")
        files = {"fork/tasks/train_text.py": SCRIPT, "fork/configs/text/qwen3.yaml": CONFIG}
        files["fork.yml"] = "{extends: veomni-qwen3-sft, source: fork}"
        for name, text in files.items():
            (it.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (it.folder / name).write_text(text)
        yield it


def prepared(forks, *overrides, seed=0, recipe="fork.yml"):
    """On rows of very different lengths. The first is too long for a sequence."""
    choose = random.Random(seed)
    lengths = [300, *(choose.choice([1, 5, 20, 150]) for _ in range(ROWS - 1))]
    rows = [{"question": "x" * size, "answer": f"row {n}."} for n, size in enumerate(lengths)]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    submission = Submission(
        load_recipe(str(forks.folder / recipe) if recipe.endswith(".yml") else recipe),
        overrides,
        model=str(forks.folder / "base"),
        data="rows.jsonl",
        local=True,
    )
    launch = make_plan(submission, None).launch
    forks.run(launch.prepare)
    return launch


def times_trained(log, until):
    given = [
        text for step, text in re.findall(r"^given (\d+) (.*)", log, re.M) if int(step) <= until
    ]
    return collections.Counter(re.findall(r"row (\d+)\.", "".join(given)))


def total_in(log):
    (total,) = filter(None, map(VEOMNI.read_total_steps, log.splitlines()))
    return total


def checkpoint_of(launch, step):
    return Path(launch.outputs_dir).parent / f"checkpoints/global_step_{step}"


@pytest.mark.parametrize(
    ("ranks", "seed", "words"),
    [
        pytest.param(1, 0, "", marks=pytest.mark.thorough),
        (2, 1, "--train.global_batch_size 4 --train.bsz_warmup_ratio 0.5"),
        pytest.param(1, 2, "--train.dyn_bsz_count_mode effective", marks=pytest.mark.thorough),
        pytest.param(3, 3, "--train.global_batch_size 3", marks=pytest.mark.thorough),
        pytest.param(
            1,
            4,
            "--train.micro_batch_size 2 --data.dyn_bsz_buffer_size 4",
            marks=pytest.mark.thorough,
        ),
    ],
)
def test_an_epoch_ends_with_the_step_that_trains_the_last_row(forks, ranks, seed, words):
    launch = prepared(forks, "--train.num_train_epochs=1", *words.split(), seed=seed)
    shared = {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    each = [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)]
    log = forks.run(launch.command, each if ranks > 1 else [{}])
    total = total_in(log)
    assert [step.number for step in steps("veomni", log)] == list(range(1, total + 1))
    assert len(times_trained(log, total - 1)) < len(times_trained(log, total)) == ROWS
    assert f"an epoch is {total} steps, and trains all {ROWS} rows" in log
    assert "1 rows fill --data.max_seq_len 256" in log


@pytest.mark.parametrize(
    ("words", "total"),
    [
        ("--data.train_size 1000", 2),
        pytest.param("--train.max_steps 3", 3, marks=pytest.mark.thorough),
        pytest.param(
            "--train.dyn_bsz false --train.global_batch_size 16", 3, marks=pytest.mark.thorough
        ),
    ],
)
def test_a_length_of_the_users_own_stays_and_the_rows_left_out_are_counted(forks, words, total):
    launch = prepared(forks, "--train.num_train_epochs=1", *words.split())
    log = forks.run(launch.command)
    assert (total_in(log), len(launch.warnings)) == (total, 1)
    assert f"trains only {len(times_trained(log, total))} of the {ROWS} rows" in log


def test_the_installed_package_trains_resumes_and_exports_on_one_rank(forks, tmp_path):
    launch = prepared(
        forks,
        *("--train.checkpoint.save_steps=4", "--train.optimizer.lr=4e-3"),
        "--data.dyn_bsz_buffer_size=4",
        recipe="veomni-qwen3-sft",
    )
    whole = steps("veomni", forks.run(launch.command))
    assert whole[0].metrics["lr"] == pytest.approx(4e-3, rel=0.01)
    assert [step.near_epoch_end for step in whole].count(True) == 2

    # From the middle of each epoch.
    for start in (4, whole[-5].number // 4 * 4):
        command = VEOMNI.resume_command(launch.command, str(checkpoint_of(launch, start)))
        log = forks.run(
            with_flag(command, "--train.checkpoint.output_dir", str(tmp_path / "again"))
        )
        assert set(filter(None, map(VEOMNI.read_resume, log.splitlines()))) == {start}
        again = [step.loss for step in steps("veomni", log)]
        assert again == pytest.approx([step.loss for step in whole[start:]], abs=1e-4)

    last = checkpoint_of(launch, whole[-1].number)
    (work := tmp_path / "export").mkdir()
    (work / convert.INPUT).symlink_to(last.parent.parent)
    merger = VEOMNI.merger(launch, f"checkpoints/{last.name}", ["model_assets/config.json"])
    assert forks.call(convert.convert, str(work), asdict(merger), []) is None
    text = "<|im_start|>assistant\nrow 7.<|im_end|>\n"
    before, after = (forks.call(served_loss, str(each), text) for each in ("base", work / "model"))
    assert after < before - 1
    assert json.loads((work / "model/config.json").read_text())["dtype"] == "bfloat16"


def merge_in_pieces(output):
    """Of a checkpoint with an optimizer, and with a base model's folder for the assets."""
    import torch

    from orchestrator.node.in_image import merge_dcp

    weights = {
        "a": torch.ones(6),
        "b": torch.ones(2),
        "c": torch.ones(2),
        "ids": torch.tensor([999]),
    }
    merge_dcp.dcp.save({"model": weights, "optimizer": weights}, checkpoint_id="pieces")
    merge_dcp._MAX_WEIGHTS = 5
    merge_dcp.merge(Path("pieces"), Path("base"), Path(output))


def test_a_large_model_is_exported_in_several_files_and_without_the_base_models(forks, tmp_path):
    forks.call(merge_in_pieces, str(merged := tmp_path / "merged"))
    index = json.loads((merged / "model.safetensors.index.json").read_text())["weight_map"]
    found = {}
    for file in merged.glob("*.safetensors"):
        with safe_open(file, "numpy") as held:
            names = held.keys()
            found |= {name: (file.name, held.get_slice(name).get_dtype()) for name in names}
    assert found == {
        name: (file, "I64" if name == "ids" else "BF16") for name, file in index.items()
    }
    assert (sorted(index), len(set(index.values()))) == (["a", "b", "c", "ids"], 2)


@pytest.mark.thorough
def test_local_needs_no_download_and_gives_a_model():
    run = clusterctl.submit("veomni-qwen3-sft", local=True)
    status = run.wait()
    assert (status.state, status.checkpoint_step) == ("succeeded", status.total_steps)
    first, *_, last = (each.metrics["loss"] for each in run.metrics(["loss"]))
    assert last < first / 2
    assert run.export("model").step == status.total_steps
