import csv
import io
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.frameworks import framework
from orchestrator.models.run_status import Attempt, Event, now
from orchestrator.runs.progress import Progress
from orchestrator.store.runs import write_log_at
from orchestrator.util.durations import format_duration, parse_duration
from tests.builders import new_run
from tests.diagnosis.damage import DAMAGE

LOG = """\
(TaskRunner pid=1) step:1 - critic/score/mean:0.1 - perf/time_per_step:10 - =cmd():1
(TaskRunner pid=1) step:2 - critic/score/mean:0.2 - perf/time_per_step:99 - val/acc:np.float64(0.5)
---- clusterctl: attempt 2 ----
(TaskRunner pid=2) step:2 - critic/score/mean:0.3 - perf/time_per_step:10
(TaskRunner pid=2) step:3 - critic/score/mean:nan - perf/time_per_step:10"""


@pytest.fixture
def run():
    began = now() - timedelta(seconds=120)
    events = [Event(kind="fault", message="<b>lost</b>")]
    metrics = {"step": 3, "recent_rewards": [0.1, 0.3], "tokens_per_gpu_second": 1500}
    history = [Attempt(job_id="a", command=[], hosts=[], log_offset=0)]
    ended = began + timedelta(seconds=120)
    run = new_run("a", created=began, ended=ended, events=events, history=history, **metrics)
    write_log_at(run.log_file, 0, LOG.encode())


@pytest.mark.parametrize("damage", ["none", "colour", "crlf", "utf-16"])
def test_a_repeated_step_keeps_its_last_value(cli, damage):
    Path("log").write_bytes(DAMAGE[damage](LOG))
    steps = cli("metrics", "--from-log", "log", "--json").json["steps"]
    rewards = [(each["step"], each["metrics"]["critic/score/mean"]) for each in steps]
    assert rewards == [(1, 0.1), (2, 0.3), (3, None)]
    assert steps[1]["metrics"]["val/acc"] == 0.5


def test_csv_has_a_row_for_each_step_and_no_formula(cli, run):
    rows = list(csv.reader(io.StringIO(cli("metrics", "--csv").out)))
    assert rows[0] == ["step", "critic/score/mean", "perf/time_per_step", "'=cmd()", "val/acc"]
    assert rows[2:] == [["2", "0.3", "10.0", "", "0.5"], ["3", "", "10.0", "", ""]]


def test_the_plot_is_plain_in_a_pipe_and_a_metric_can_be_chosen(cli, run):
    plot = cli("metrics").out
    assert plot.startswith("Reward: nan at step 3; 1 not finite\n")
    assert "┤" in plot and "\x1b" not in plot
    assert cli("metrics", "-m", "val/acc").out == "val/acc: 0.5 at step 2\n"
    assert cli("metrics", "-m", "reward", "--csv").out.startswith("step,reward\n1,0.1\n2,0.3\n")
    assert "did you mean val/acc?" in cli("metrics", "-m", "val/ac").err


def test_goodput_counts_each_kept_step_once(cli, run):
    assert cli("report", "--json").json["goodput"] == 30 / 120
    page = Path("a.html").read_text()
    assert "25%: 30s in steps that were kept, of 2m00s" in page
    assert "&lt;b&gt;lost" in page


def test_status_shows_the_trend_and_watch_ends_with_the_run(cli, run):
    watched = cli("status", "--watch")
    assert watched.status == 1
    assert "▁█ mean 0.300 in the last 1 steps, 0.100 before" in watched.out
    assert "1,500 tokens/s/GPU" in watched.out


def test_a_run_with_no_checkpoint_is_not_resumed(cli, run):
    refused = cli("resume")
    assert refused.status == 2
    assert "no checkpoint was saved" in refused.err
    assert cli("status", "--json").json["state"] == "stopped"


@pytest.mark.parametrize(
    "word",
    [
        "--step-timeout=0",
        "--idle-timeout=soon",
        "--retries=-1",
        "--on-finish=ftp://secret",
        "--on-finish=http://[secret",
        "trainer.max_actor_ckpt_to_keep=many",
    ],
)
def test_a_bad_policy_is_refused_before_anything_starts(cli, word):
    refused = cli("submit", "ppo-gsm8k", "--dry-run", word)
    assert refused.status == 2
    assert "secret" not in refused.err


@given(st.integers(0, 3599) | st.integers(1, 9999).map(lambda minutes: minutes * 60))
def test_a_duration_reads_back(seconds):
    assert (
        parse_duration(format_duration(seconds), "--x")
        == parse_duration(str(seconds), "--x")
        == seconds
    )


def test_the_summary_has_the_first_validation_and_the_latest(cli):
    progress = Progress(framework("verl"))
    # The restart from step 8 makes step 12's score a lost one.
    for step, score in [(0, 0.0), (4, 0.5), (8, 0.75), (12, 0.25), (8, 0.875), (9, "nan")]:
        progress.read(f"step:{step} - val-core/gsm8k/acc/mean@1:{score}")
    new_run("a", state="succeeded", **dict(progress.metrics()))
    assert "  validation: 0.000 at step 0, 0.875 at step 8\n" in cli("status").out
