"""`metrics --from-log` on the logs of TRL and of an old verl."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tqdm import tqdm

from orchestrator.commands.metrics import steps_of_log
from tests.conftest import shared


def read(cli, data):
    Path("saved.log").write_bytes(data)
    result = cli("metrics", "--from-log", "saved.log", "--json")
    return {each["step"]: each["metrics"] for each in result.json["steps"]}, result.err


def test_the_reported_log(cli):
    steps, _ = read(cli, shared("cases/logs/trl-sft.log").read_bytes())
    assert {n: each["loss"] for n, each in steps.items()} == {2860: 0.715, 2870: 0.717, 2880: 0.72}
    assert cli("metrics", "--from-log", "saved.log").out.startswith("Loss: 0.72 at step 2880\n")


def drawn_by_tqdm(steps, total, buffered, redraw_seconds=0):
    """Records reach the file `buffered` at a time. Each has its step as its loss."""
    file, held = io.StringIO(), io.StringIO()
    with tqdm(total=total, file=file, mininterval=redraw_seconds, miniters=1) as bar:
        for place, step in enumerate(steps, 1):
            bar.update(step - bar.n)
            with bar.external_write_mode(file):
                print({"loss": f"{step}", "epoch": f"{step / total:.4g}"}, file=held)
                if place % buffered == 0:
                    file.write(held.getvalue())
                    held = io.StringIO()
    return file.getvalue() + held.getvalue()


@given(
    st.sets(st.integers(1, 99), min_size=1, max_size=5),
    st.integers(1, 4),
    st.sampled_from([0, 999]),
)
def test_a_record_gets_its_step_however_late_it_comes(steps, buffered, redraw_seconds):
    text = drawn_by_tqdm(sorted(steps), 99, buffered, redraw_seconds)
    found = steps_of_log(io.BytesIO(text.encode()))
    assert [(each.number, each.loss) for each in found] == [(n, n) for n in sorted(steps)]


def test_a_restart_repeats_steps_and_a_lost_start_is_not_guessed(cli):
    steps, err = read(cli, (drawn_by_tqdm([2, 4], 9, 5) + drawn_by_tqdm([4, 6], 9, 5)).encode())
    assert (list(steps), err) == ([2, 4, 6], "")
    text = drawn_by_tqdm([10, 20, 30, 40, 50, 60], 99, buffered=3)
    steps, err = read(cli, text[text.rindex(" 20%") :].encode())
    assert list(steps) == [1, 2, 3, 4, 5, 6]
    assert "its records are counted" in err


def test_bare_numbers_from_two_nodes_with_no_bar(cli):
    first = "{'loss': 1.5, 'grad_norm': nan, 'learning_rate': 5e-05, 'epoch': 0.1}\n"
    rest = "{'epoch': 3, 'seed': 1}\n{'eval_loss': 2.0, 'epoch': 0.1}\n"
    steps, _ = read(cli, (first * 2 + rest).encode())
    wanted = {"loss": 1.5, "grad_norm": None, "learning_rate": 5e-05, "epoch": 0.1, "eval_loss": 2}
    assert steps == {1: wanted}


@given(
    st.lists(
        st.sampled_from(["\r", "\n", " ", "9%|| 1/2 [", "0%|| 0/2 [", "{'loss': 1, 'epoch': 1}"])
    )
)
def test_any_order_of_bars_and_records_is_read(pieces):
    text = "".join(pieces)
    assert bool(steps_of_log(io.BytesIO(text.encode()))) == ("loss" in text)


def test_verl_0_2s_step_time_and_scores_are_plotted(cli):
    Path("log").write_text(
        "step:0 - val/test_score/a:0.250 - val/test_score/b:0.750\n"
        "step:1 - critic/score/mean:0.100 - timing_s/step:41.500\n"
    )
    assert cli("metrics", "--from-log", "log").out.splitlines() == [
        "Reward: 0.1 at step 1",
        "Validation: 0.5 at step 0",
        "Seconds a step: 41.5 at step 1",
    ]


@pytest.mark.slow
@pytest.mark.thorough
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_real_trls_log_gives_what_its_trainer_recorded(cli, unbuffered):
    env = {"PYTHONUNBUFFERED": unbuffered, "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    output = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("trl_training.py")],
        stderr=subprocess.STDOUT,
        env=os.environ | env | {"OMP_NUM_THREADS": "1"},
    )
    logs = dict(part.split(b"\n", 1) for part in output.split(b"\n==== ")[1:])
    assert list(logs) == [b"sft", b"resumed", b"without-bar", b"grpo"]
    for name, text in logs.items():
        recorded = {}
        # The last is the summary, and a resumed run's history starts with its parent's.
        for entry in json.loads(Path(f"{name.decode()}.json").read_text())[:-1]:
            if (step := entry.pop("step")) > 6 or name != b"resumed":
                recorded.setdefault(step, {}).update(entry)
        steps, err = read(cli, text)
        has_bar = name != b"without-bar"
        assert list(steps) == list(recorded if has_bar else range(1, len(recorded) + 1))
        assert list(steps.values()) == [pytest.approx(m, rel=1e-3) for m in recorded.values()]
        assert ("records are counted" not in err) == has_bar
    assert cli("metrics", "--from-log", "saved.log").out.startswith("Reward: ")
