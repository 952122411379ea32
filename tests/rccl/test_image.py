import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.node.image_check.main import (
    OUTCOME_MESSAGE,
    TIMING_MESSAGE,
    check_node,
    free_port,
)
from orchestrator.rccl.image import judge_image
from orchestrator.rccl.threshold import Threshold
from tests.conftest import CHECKOUT
from tests.rccl.debug_lines import channels, far

PASSED = Threshold(304, "a test")
RDMA = "b:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0/GDRDMA\n"
TCP = "b:1:1 [0] NCCL INFO NET/IB : No device found.\nb:1:1 [0] NCCL INFO Using network Socket\n"


def ended(*outcomes):
    return "".join(
        f"{OUTCOME_MESSAGE}{host}: {own}\n" for host, own in zip("ab", outcomes, strict=False)
    )


@pytest.mark.parametrize(
    ("text", "has_rdma", "passed", "words"),
    [
        (RDMA + ended("correct", "correct"), True, True, "correct over RDMA"),
        (TCP + ended("correct", "correct"), True, False, "no usable RDMA device on gpu-2"),
        (TCP + ended("correct", "correct"), False, True, "is correct"),
        (ended("correct", "correct"), True, False, "does not show"),
        (RDMA + ended("correct", "wrong"), True, False, "wrong results on gpu-2"),
        (RDMA + ended("hung", "failed"), True, False, "failed on gpu-2"),
        (RDMA + ended("correct"), True, False, "1 of 2 nodes"),
        ("", False, False, "0 of 2 nodes"),
    ],
    ids=range(8),
)
def test_the_verdict(text, has_rdma, passed, words):
    verdict = judge_image(text, 2, has_rdma, on_gpus=True, names={"b": "gpu-2"})
    assert (verdict.passed, verdict.warnings) == (passed, [])
    assert words in verdict.message


def timed(*tflops, busbw=330):
    """For two hosts, with half of the GPUs each."""
    each = len(tflops) // 2
    return "".join(
        f"{TIMING_MESSAGE}{n % each} on {'ab'[n // each]}: {own:.1f} TFLOPS, "
        f"all-reduce at {busbw:.2f} GB/s\n"
        for n, own in enumerate(tflops)
    ) + ended("correct", "correct")


def judged(text, threshold=PASSED):
    return judge_image(
        text,
        2,
        has_rdma=True,
        on_gpus=True,
        names={"a": "gpu-1", "b": "gpu-2"},
        threshold=threshold,
    )


def test_gpudirect_off_on_one_host_of_two_is_named_with_rccls_reason():
    verdict = judged(channels("a") + channels("b", off=range(8)) + far("b") + timed(600, 600))
    (warning,) = verdict.warnings
    assert verdict.passed
    assert "GPUDirect is off on gpu-2," in warning
    assert "(distance 7 > 5)" in warning


@pytest.mark.parametrize(
    ("off", "busbw", "threshold", "passed", "words"),
    [
        ((), 153, PASSED, True, None),
        ((), 46, PASSED, True, "reaches 46 GB/s"),
        (range(8), 46, PASSED, False, "46 GB/s, under half of the fabric's threshold of 304"),
        (range(8), 46, None, True, "GPUDirect is off on gpu-2"),
    ],
)
def test_only_a_slow_all_reduce_with_a_cause_stops_the_job(off, busbw, threshold, passed, words):
    verdict = judged(channels("a") + channels("b", off) + timed(600, 600, busbw=busbw), threshold)
    said = verdict.warnings if passed else [verdict.message]
    assert verdict.passed == passed
    assert [words in each for each in said] == ([True] if words else [])


def test_rocm_ib_is_rdma_even_without_gpudirect():
    verdict = judged(channels("a", range(8), network="ROCM-IB") + timed(600, 600))
    assert "correct over RDMA, at 330 GB/s for 1 GiB" in verdict.message


@given(st.lists(st.floats(0.9, 1.1), min_size=16, max_size=16), st.sets(st.integers(8, 15)))
def test_the_slow_gpus_are_named_and_no_others(noise, slow):
    tflops = [600 * factor * (0.6 if n in slow else 1) for n, factor in enumerate(noise)]
    verdict = judged(RDMA + timed(*tflops))
    assert verdict.passed
    assert ["--exclude gpu-2" in each for each in verdict.warnings] == [True] * bool(slow)
    named = re.findall(r"GPU (\d) at", "".join(verdict.warnings))
    assert {int(gpu) + 8 for gpu in named} == slow


def test_a_cpus_timings_are_not_judged():
    verdict = judge_image(
        timed(9, 1, busbw=0.1), 2, has_rdma=True, on_gpus=False, names={}, threshold=PASSED
    )
    assert (verdict.passed, verdict.warnings) == (True, [])


def test_a_node_can_go_by_its_address(monkeypatch):
    monkeypatch.setenv("DSTACK_NODES_IPS", "10.0.0.11\n10.0.0.12")
    monkeypatch.setenv("DSTACK_NODE_RANK", "1")
    monkeypatch.setattr("sys.executable", "false")
    text = check_node("gloo", 1, 0, 1, "127.0.0.1", free_port(), by_address=True)
    assert text.endswith(f"{OUTCOME_MESSAGE}10.0.0.12: failed")


@pytest.mark.parametrize(("disabled", "registered_with_rdma"), [("0", False), ("1", True)])
def test_the_containers_say_whether_rdma_is_expected(monkeypatch, disabled, registered_with_rdma):
    """The site may have turned it on or off since the fleet was registered."""
    monkeypatch.setenv("NCCL_IB_DISABLE", disabled)
    monkeypatch.setattr("sys.executable", "false")
    said, _, _ = check_node("gloo", 1, 0, 1, "127.0.0.1", 0).rpartition(OUTCOME_MESSAGE)
    text = said + TCP + timed(600, 600, busbw=2)
    verdict = judge_image(text, 2, registered_with_rdma, on_gpus=True, names={}, threshold=PASSED)
    assert (verdict.passed, verdict.warnings) == (disabled == "1", [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "gpus", "outcome"), [("gloo", 2, "correct"), ("nccl", 1, "failed")]
)
def test_real_ranks(monkeypatch, backend, gpus, outcome):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("orchestrator.node.image_check.main.PACKAGE_PARENT", CHECKOUT)
    text = check_node(backend, gpus, 0, 1, "127.0.0.1", free_port())
    assert text.endswith(outcome)
    assert ("torch sees only 0 of the 1 GPUs" in text) == (backend == "nccl")
    if outcome == "correct":
        assert (
            "GB/s for 1 GiB; a GPU multiplies"
            in judge_image(text, 1, has_rdma=False, on_gpus=True, names={}).message
        )
