import io
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.models.gpus import gpu_named_in
from orchestrator.rccl.parse import parse_output
from orchestrator.rccl.threshold import Threshold, cluster_threshold
from orchestrator.rccl.verdict import Expectation, judge
from tests.builders import cluster_of, perf_log
from tests.lab.sysfs import Machine, broadcom_host

FLEET = Expectation(Threshold(304, "a test"), rdma=True, ranks=16, nodes=2)
ERROR = "gpu-2: Test NCCL failure common.cu:1 'unhandled system error'\n"


@pytest.mark.parametrize(
    ("text", "verdict", "reason"),
    [
        (perf_log(304), "pass", "at or above the threshold of 304"),
        (perf_log(303.9), "fail", "below the threshold of 304"),
        (perf_log(wrong="3"), "fail", "results were wrong"),
        (perf_log(network="Socket"), "fail", "TCP sockets"),
        (perf_log() + ERROR, "fail", "unhandled system error"),
        (perf_log().replace("0 OK", "2 FAILED"), "fail", "out of bounds"),
        (perf_log(wrong="N/A"), "inconclusive", "not checked"),
        (perf_log(finished=False), "inconclusive", "did not finish"),
        (perf_log() + perf_log(finished=False), "inconclusive", "did not finish"),
        (perf_log(largest=28), "inconclusive", "too small"),
        (perf_log(network=None), "inconclusive", "does not show that RDMA"),
        (perf_log(hosts=1), "inconclusive", "8 ranks, not 16"),
        ("", "inconclusive", "no all_reduce_perf results"),
    ],
    ids=lambda value: value if len(value) < 40 else "log",
)
def test_the_verdict_and_its_reason(text, verdict, reason):
    judgement = judge(parse_output(text), FLEET)
    assert judgement.verdict == verdict
    assert reason in judgement.reasons[0]


@given(st.integers(0, perf_log().index("Out of bounds") + 20))
def test_a_log_cut_anywhere_never_passes(length):
    assert judge(parse_output(perf_log()[:length]), FLEET).verdict != "pass"


@given(st.integers(0, len(perf_log())), st.text("0123456789 .#\n-eN/A*", max_size=30))
def test_no_noise_makes_a_slow_run_pass(at, noise):
    text = perf_log(100)
    assert judge(parse_output(text[:at] + noise + text[at:]), FLEET).verdict != "pass"


def test_one_host_may_say_socket(cli):
    Path("log").write_text(perf_log(318, hosts=1, network="Socket"))
    assert cli("rccl-check", "--from-log", "log").status == 0


def test_standard_input_and_the_thresholds_source(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(perf_log(300).encode("utf-16"))))
    result = cli("rccl-check", "--from-log", "-", "--gpu", "mi355x")
    assert result.status == 1
    assert result.out.startswith("FAIL  300 GB/s at 8 GiB is below the threshold of 304")
    assert "AMD's acceptance marks for MI355X" in result.out


@pytest.mark.parametrize(
    ("busbw", "verdict", "warns"),
    [(303, "fail", False), (313.9, "pass", True), (349, "pass", True), (350, "pass", False)],
)
def test_mi350x_fails_under_amds_lower_mark_and_warns_under_the_higher(cli, busbw, verdict, warns):
    Path("log").write_text(perf_log(busbw).replace("MI325X", "MI350X"))
    found = cli("rccl-check", "--from-log", "log", "--json").json
    assert (found["verdict"], found["threshold"]) == (verdict, 304)
    assert ["under 350" in warning for warning in found["warnings"]] == [True] * warns
    assert ("warning: " in cli("rccl-check", "--from-log", "log").out) == warns


def with_rates(*rates):
    machine = broadcom_host()
    for nic, rate in zip(machine.nics, rates, strict=False):
        nic.rate = rate
    return machine


@pytest.mark.parametrize(
    ("machines", "busbw"),
    [
        ([broadcom_host()] * 2, 304),
        ([with_rates(*[200] * 8)] * 2, 152),
        ([with_rates(*[200] * 8), broadcom_host()], 304),
        ([with_rates(100), with_rates(100)], 304),
        ([Machine(gpus=4, gpu_id="738c")], 72),
        ([Machine(gpus=4, gpu_id="738c")] * 2, 0.31),
    ],
    ids=["400G", "200G", "a slow host", "a slow rail", "one MI100 host", "no RDMA"],
)
def test_the_threshold_follows_the_best_links(machines, busbw):
    assert cluster_threshold(cluster_of(*machines)).busbw == busbw


@pytest.mark.parametrize(("busbw", "gpu"), [(90_000, None), (3000, gpu_named_in("MI325X"))])
def test_a_bandwidth_that_no_hardware_has_is_no_pass(busbw, gpu):
    judgement = judge(parse_output(perf_log(busbw)), replace(FLEET, gpu=gpu))
    assert judgement.verdict == "inconclusive"
    assert "more than these GPUs' links can carry" in judgement.reasons[0]
