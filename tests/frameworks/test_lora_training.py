"""The LoRA script, its resumes and its exports, on a tiny Qwen3.5."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from safetensors.numpy import load_file, save_file

import clusterctl
from orchestrator.frameworks import framework
from orchestrator.models.framework import Launch
from orchestrator.node.in_image import convert
from tests.frameworks.forked import Forks
from tests.frameworks.helpers import steps
from tests.frameworks.tiny_models import qwen3_5, served_loss
from tests.released.on_the_lab import unpack_release

pytestmark = pytest.mark.slow
ROW = {"messages": [{"role": "user", "content": "2+2"}, {"role": "assistant", "content": "four"}]}
TEXT = "<|im_start|>user\n2+2<|im_end|>\n<|im_start|>assistant\nfour<|im_end|>\n"
WEIGHTS = "adapter_model.safetensors"
COMMAND = [
    *("-m", "clusterctl_node.lora.train", "--cpu", "--model=base", "--model-name=Qwen/Tiny"),
    *("--learning-rate=1e-2", "--save-steps=3", "--max-steps=5"),
]


def train(forks, output, *words, data="rows.jsonl", expect=0):
    return forks.run([*COMMAND, f"--data={data}", f"--output-dir={output}", *words], expect=expect)


def losses_in(log):
    return {step.number: step.loss for step in steps("lora", log)}


@pytest.fixture(scope="module")
def forks(tmp_path_factory):
    imports = ["trl.trainer.sft_trainer", "transformers.models.qwen3_5.modeling_qwen3_5"]
    with Forks(tmp_path_factory.mktemp("lora"), "lora", imports) as forks:
        forks.call(qwen3_5, "base")
        (forks.folder / "rows.jsonl").write_text(json.dumps(ROW))
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([ROW]), forks.folder / "rows.parquet")
        yield forks


@pytest.fixture(scope="module")
def losses(forks):
    """Each step has the one row, so that of step 4 is the loss of checkpoint 3."""
    return losses_in(train(forks, "new"))


@pytest.fixture(scope="module")
def checkpoints(forks, losses):
    """Step 3, also with the names of the text class, which the first release saved."""
    old = Path(
        shutil.copytree(forks.folder / "new/checkpoint-3", forks.folder / "old/checkpoint-3")
    )
    weights = load_file(old / WEIGHTS).items()
    save_file({key.replace(".language_model", ""): each for key, each in weights}, old / WEIGHTS)
    return {"new": forks.folder / "new/checkpoint-3", "old": old}


@pytest.fixture(scope="module")
def trained_loss(forks, losses):
    """That of checkpoint 3. The trainer's mean counts one token more than a model's own."""
    assert losses[4] < losses[1] - 0.5
    return forks.call(served_loss, "base", TEXT) * losses[4] / losses[1]


def export(forks, checkpoint, work, function=convert.convert):
    shutil.copytree(checkpoint, work / convert.INPUT / checkpoint.name)
    files = [f"{checkpoint.name}/{file.name}" for file in checkpoint.iterdir()]
    launch = Launch([], ["--model", str(forks.folder / "base")])
    merger = framework("lora").merger(launch, checkpoint.name, files)
    return forks.call(function, str(work), asdict(merger), [])


def test_a_checkpoint_changes_the_served_class_as_it_did_the_trained_one(forks, trained_loss):
    served = forks.call(served_loss, "base", TEXT, "new/checkpoint-3")
    assert served == pytest.approx(trained_loss, abs=1e-3)
    config = json.loads((forks.folder / "new/checkpoint-3/adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == "Qwen/Tiny"


@pytest.mark.parametrize(("age", "data"), [("new", "rows.jsonl"), ("old", "rows.parquet")])
def test_a_resume_goes_on_as_if_nothing_had_happened(forks, losses, checkpoints, age, data):
    log = train(forks, f"resumed-{age}", f"--resume-from={checkpoints[age]}", data=data)
    assert losses_in(log) == pytest.approx({4: losses[4], 5: losses[5]}, abs=1e-4)


@pytest.mark.parametrize("age", ["new", "old"])
def test_an_export_and_its_merge_serve_what_was_trained(
    forks, trained_loss, checkpoints, age, tmp_path
):
    assert export(forks, checkpoints[age], tmp_path / "adapter") is None
    assert export(forks, checkpoints[age], tmp_path / "whole", convert.convert_and_merge) is None
    adapter, whole = (tmp_path / name / convert.RESULT for name in ("adapter", "whole"))
    served = forks.call(served_loss, "base", TEXT, str(adapter))
    merged = forks.call(served_loss, str(whole), TEXT)
    assert [served, merged] == pytest.approx([trained_loss] * 2, abs=1e-3)
    config = json.loads((whole / "config.json").read_text())
    assert config["architectures"] == ["Qwen3_5ForConditionalGeneration"]
    assert (whole / "preprocessor_config.json").exists()


def test_an_adapter_that_lacks_a_weight_is_neither_resumed_nor_exported(
    forks, checkpoints, tmp_path
):
    damaged = Path(shutil.copytree(checkpoints["new"], tmp_path / "checkpoint-3"))
    save_file(dict(list(load_file(damaged / WEIGHTS).items())[1:]), damaged / WEIGHTS)
    assert "lacks 1 weights" in train(forks, "damaged", f"--resume-from={damaged}", expect=1)
    assert "1 weights are missing from the adapter" in export(forks, damaged, tmp_path / "export")


@pytest.mark.thorough
def test_a_run_of_the_release_is_exported_and_trained_further(forks, tmp_path):
    release = os.environ | unpack_release(tmp_path / "release")
    inputs = [f"--model={forks.folder}/base", f"--data={forks.folder}/rows.jsonl"]
    words = ["submit", "lora-qwen35-mi100", "--local", "--name=old", *inputs]
    flags = ["--max-steps=3", "--learning-rate=1e-2"]
    command = [sys.executable, "-m", "orchestrator", *words, "--", *flags]
    subprocess.run(command, env=release, check=True)
    run = clusterctl.get("old")
    base = forks.call(served_loss, "base", TEXT)
    stored = f"{run.status().checkpoint_dir}/checkpoint-3/{WEIGHTS}"
    assert all(key.startswith("base_model.model.model.layers.") for key in load_file(stored))
    adapter, whole = run.export("adapter").path, run.export("whole", merge=True).path

    run.resume(steps=4)
    assert run.wait().state == "succeeded"
    losses = {each.step: each.metrics["loss"] for each in run.metrics(["loss"])}
    assert losses[4] < losses[1] - 0.5
    served = [forks.call(served_loss, "base", TEXT, adapter), forks.call(served_loss, whole, TEXT)]
    assert served == pytest.approx([base * losses[4] / losses[1]] * 2, abs=1e-3)


def texts_of(file):
    from clusterctl_node.lora.rows import read_rows
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("base")
    return [tokenizer.decode(row["input_ids"]) for row in read_rows(file, tokenizer)]


def test_each_tool_call_reaches_the_template_with_its_own_arguments(forks):
    def calling(arguments):
        call = {"function": {"name": "f", "arguments": arguments}}
        return {"messages": [{"role": "assistant", "content": "", "tool_calls": [call]}]}

    rows = [calling({"city": "Oslo"}) | {"tools": [{"name": "f"}]}, calling('{"days": 2}')]
    (forks.folder / "calls.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert forks.call(texts_of, "calls.jsonl") == [
        '[{"name": "f"}]<|im_start|>assistant\n[city=Oslo]<|im_end|>\n',
        "<|im_start|>assistant\n[days=2]<|im_end|>\n",
    ]


def test_rows_that_the_length_limit_cuts_are_counted(forks):
    long = {"messages": [ROW["messages"][0], {"role": "assistant", "content": "four " * 200}]}
    (forks.folder / "long.jsonl").write_text(f"{json.dumps(ROW)}\n{json.dumps(long)}\n")
    log = train(forks, "cut", "--max-length=100", "--max-steps=1", data="long.jsonl")
    assert "clusterctl: 1 of 2 rows reach --max-length 100, and are cut there" in log
