import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.commands.rccl_check import judge_log
from orchestrator.planning.check_task import CheckOptions
from tests.builders import perf_log
from tests.conftest import shared
from tests.rccl.test_output import prefixes

ALONE = perf_log(318, hosts=1, network=None)
ELSEWHERE = ALONE.replace("gpu-1", "gpu-2")
ALL_TO_ALL = perf_log(40).replace("sum", "none")
HUNG = perf_log(largest=0, finished=False)
RUNS = {"pass": perf_log(), "inconclusive": perf_log(finished=False), "fail": perf_log(100)}


def judged(text):
    return judge_log(text, "log", None, CheckOptions(), tcp=False).judgement


def line_by_line(*texts):
    pairs = zip(*(text.splitlines(keepends=True) for text in texts), strict=True)
    return "".join(line for pair in pairs for line in pair)


@pytest.mark.parametrize(
    ("text", "verdict", "words"),
    [
        (perf_log() * 2, "pass", "of the log's 2 (2 pass)"),
        (perf_log() + ALL_TO_ALL, "pass", "run 1 of the log's 2 (1 pass, 1 not judged)"),
        (perf_log(largest=25) + perf_log(), "pass", "run 2 of"),
        (ALONE + ELSEWHERE + perf_log(), "pass", "run 3 of"),
        (perf_log(100) + perf_log(), "fail", "run 1 of the log's 2 (1 fail, 1 pass)"),
        (perf_log() + ALL_TO_ALL.replace("0 OK", "1 FAILED"), "fail", "out of bounds"),
        (perf_log() + ALL_TO_ALL.partition("# Out of")[0], "inconclusive", "run 2 of"),
        (perf_log() + "# nThread 1 nGpus 1 validation: 1\n", "inconclusive", "run 2 of"),
        (HUNG + ALONE, "inconclusive", "2 runs began here, and not all have results"),
        (HUNG + perf_log(), "inconclusive", "2 runs began here"),
        (ALONE + ALL_TO_ALL, "inconclusive", "another collective"),
        (ALL_TO_ALL * 2, "inconclusive", "another collective"),
        (ALONE + ELSEWHERE, "inconclusive", "its own Rank 0 (on gpu-1, gpu-2)"),
        (line_by_line(ALONE, ELSEWHERE), "inconclusive", "its own Rank 0 (on gpu-1, gpu-2)"),
        (line_by_line(ALONE, ALONE), "inconclusive", "nothing crossed the network"),
    ],
    ids=range(15),
)
def test_a_log_of_several_runs(text, verdict, words):
    judgement = judged(text)
    assert judgement.verdict == verdict
    assert words in " ".join(judgement.reasons)


@given(st.lists(st.sampled_from(list(RUNS)), min_size=1, max_size=4), prefixes)
def test_the_worst_run_gives_the_verdict(verdicts, prefix):
    lines = "".join(RUNS[verdict] for verdict in verdicts).splitlines(keepends=True)
    judgement = judged("".join(prefix + line for line in lines))
    assert judgement.verdict == max(verdicts, key=list(RUNS).index)
    assert len(judgement.rows) == 11


def test_the_single_rails_in_a_checks_own_log_are_not_held_to_the_threshold():
    ended = "clusterctl: the run over all nodes ended with status 0\n"
    rail = "\n# ---- gpu-1 gpu-2 bnxt_re0 bnxt_re0\n" + perf_log(44)
    assert judged(perf_log() + ended + rail).verdict == "pass"
    assert judged(perf_log() + rail).verdict == "fail"


# What the JSON holds, and words of its reasons.
REPORTED = {
    "healthy.log": ({"verdict": "pass", "nodes": 2, "warnings": []}, "at or above"),
    "same-hostname.log": ({"verdict": "pass", "nodes": 2, "transport": "rdma"}, "at or above"),
    "gdr-off-host2.log": (
        {"verdict": "fail", "bad_hosts": ["gpu-2"]},
        "GPUDirect is off on gpu-2, so RDMA traffic is copied through host memory; RCCL says: "
        "GPU Direct RDMA Disabled for GPU 0 / HCA 0 (distance 7 > 5)",
    ),
    "rocm-ib-no-gdr.log": ({"transport": "rdma"}, "GPUDirect is off on gpu-1, gpu-2"),
    "separate-runs-pass-mi300x.log": ({"verdict": "inconclusive"}, "nothing crossed the network"),
    "several-runs-in-a-log-then-alltoall.log": (
        {"verdict": "pass", "judged_busbw": 321.85},
        "1 not judged",
    ),
}


@pytest.mark.parametrize("name", REPORTED)
def test_reported_logs(cli, name):
    folder = shared("cases")
    commands = [each["command"] for each in json.loads((folder / "index.json").read_text())]
    (command,) = [each.split() for each in commands if f"rccl/{name}" in each]
    words = [folder / word if Path(word).name == name else word for word in command[1:]]
    found, (values, reason) = cli(*words).json, REPORTED[name]
    assert {key: found[key] for key in values} == values
    assert reason in " ".join(found["reasons"])
