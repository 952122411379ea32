"""VeOmni: its command, its log and its checkpoints."""

import io
from pathlib import Path

import pytest
import tqdm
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
        ("veomni-qwen3-sft -- --data.train_size 0", "must be 1 or more"),
        ("veomni-qwen3-sft -- --cpu false", "takes no value"),
    ],
)
def test_a_mistake_is_refused_before_any_gpu_time(cli, words, message):
    result = cli("submit", "--dry-run", *words.split())
    assert result.status == 2
    assert message in result.err


def test_the_recipe_leaves_the_length_of_an_epoch_to_the_data(cli):
    planned = cli("submit", "veomni-qwen3-sft", "--dry-run", "--json")
    assert "--data.train_size" not in planned.json["command"]
    assert "warning" not in planned.err


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        ("--data.train_size 750000", "an epoch is 750,000 tokens whatever the data holds"),
        ("--train.max_steps 5", "ends each epoch at step 5"),
        ("--train.dyn_bsz false", "leaves out the rows that do not fill a last batch"),
        ("--train.dyn_bsz_runtime worker", "an epoch is --data.train_size whatever"),
        ("--data.datasets_type iterable --train.dyn_bsz no", "an epoch is --data.train_sample"),
    ],
)
def test_a_setting_that_may_leave_rows_out_draws_a_warning(cli, words, warning):
    planned = cli("submit", "veomni-qwen3-sft", "--dry-run", "--", *words.split())
    assert (planned.status, warning in planned.err) == (0, True)


def test_only_an_image_of_ones_own_may_do_without_a_source(cli):
    Path("own.yml").write_text("{extends: veomni-qwen3-sft, source: null}")
    assert "the image has no VeOmni" in cli("submit", "own.yml", "--dry-run").err
    flags, _ = plan(cli, "own.yml", "--image=team/veomni:1")
    assert ("--script" in flags, flags["--data.chat_template"]) == (False, ["chatml"])


def test_a_local_run_fetches_no_source_and_says_so(cli):
    planned = cli("submit", "veomni-qwen3-sft", "--local", "--dry-run", "--json")
    assert "--source" not in planned.json["prepare"]
    assert "VeOmni is the installed package" in planned.err


@pytest.mark.parametrize("module", ["veomni", "einops"])
def test_a_local_run_says_how_to_install_what_it_lacks(cli, monkeypatch, module):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None if name == module else name)
    result = cli("submit", "veomni-qwen3-sft", "--local")
    assert result.status == 2 and f"--local needs {module}," in result.err
    assert ("--group no-deps" in result.err) == (module == "veomni")


def test_veomnis_bar_counts_on_across_epochs():
    found = steps(
        "veomni",
        "Epoch 2/5:   1%|  | 1/154 [00:07<20:13,  7.93s/it, total_loss: 2.66, lr: 2.00e-05]\n"
        "(node1 pid=4, ip=10.0.0.2) Epoch 2/5:   1%|  | 2/154 [00:07<20:13, total_loss: 9]\n"
        "Epoch 2/5:   1%|  | 2/154 [00:07<20:13,  4.00it/s, total_loss: 2.50, lr: 0.00]",
    )
    assert [(s.number, s.loss, s.seconds) for s in found] == [(155, 2.66, 7.93), (156, 2.5, 0.25)]
    assert [each.metrics.get("lr") for each in found] == [2e-5, None]


@given(start=st.integers(0, 5), times=st.lists(st.floats(0.2, 100), min_size=1, max_size=12))
def test_each_steps_own_time_is_read_from_a_real_bar(monkeypatch, start, times):
    clock, drawn = [0.0], io.StringIO()
    monkeypatch.setattr(tqdm.std, "time", lambda: clock[0])
    monkeypatch.setattr(tqdm.tqdm, "monitor_interval", 0)
    with tqdm.trange(20, desc="Epoch 1/1", initial=start, file=drawn) as bar:
        for seconds in times:
            clock[0] += seconds
            bar.set_postfix_str("total_loss: 1.00", refresh=False)
            bar.update()
    found = steps("veomni", drawn.getvalue())
    assert [each.seconds for each in found] == pytest.approx(times, abs=0.03)


def test_an_unfinished_checkpoint_is_told_from_a_complete_one():
    folders = {"global_step_20": {".metadata": True, **STATE}, "global_step_40": STATE}
    found = framework("veomni").find_checkpoints([Listing(folders)])
    assert [(each.step, each.flaw is None) for each in found] == [(20, True), (40, False)]
