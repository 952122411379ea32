"""Judges the all-reduce and the matrix products that ran in the training containers."""

import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.node.image_check.main import OUTCOME_MESSAGE, RDMA_MESSAGE, TIMING_MESSAGE
from orchestrator.rccl.network import describe_gpudirect_off
from orchestrator.rccl.parse import PerfOutput, parse_output
from orchestrator.rccl.threshold import Threshold

_OUTCOME = re.compile(re.escape(OUTCOME_MESSAGE) + r"(\S+): (\w+)")
_TIMING = re.compile(
    re.escape(TIMING_MESSAGE) + r"(\d+) on (\S+): ([\d.]+) TFLOPS, all-reduce at ([\d.]+) GB/s"
)
_RDMA = re.compile(re.escape(RDMA_MESSAGE) + "(on|off)")
_FAULTS = {"wrong": "gave wrong results", "failed": "failed", "hung": "hung"}
# Both leave wide room for noise. The threshold is meant for 8 GiB, and 1 GiB moves more slowly.
_SLOW_GPU_SHARE = 0.8
_SLOW_ALL_REDUCE_SHARE = 0.5


@dataclass(frozen=True)
class ImageVerdict:
    passed: bool
    message: str
    warnings: list[str] = field(default_factory=list)
    fix: str = ""
    # By itself only a warning, where rccl-tests has measured the fabric.
    too_slow: str | None = None


@dataclass(frozen=True)
class GpuTiming:
    host: str
    gpu: int
    tflops: float
    busbw: float


def _failed(message: str, fix: str = "fix that or use another --image") -> ImageVerdict:
    return ImageVerdict(passed=False, message=message, fix=fix)


def judge_image(
    text: str,
    nodes: int,
    has_rdma: bool,
    on_gpus: bool,
    names: Mapping[str | None, str],
    threshold: Threshold | None = None,
) -> ImageVerdict:
    """`threshold` is the one that these hosts passed the fabric check with."""
    outcomes = [(names.get(host, host), outcome) for host, outcome in _OUTCOME.findall(text)]
    output = parse_output(text)
    # `has_rdma` dates from the fleet's registration, and the hosts may have changed since.
    switches = _RDMA.findall(text)
    if nodes > 1 and switches and ("on" in switches) != has_rdma:
        has_rdma, threshold = not has_rdma, None
    needs_rdma = has_rdma and nodes > 1
    if needs_rdma and output.transport == "socket":
        without_rdma = output.network.hosts_without_rdma
        hosts = ", ".join(sorted(names.get(host, host) for host in without_rdma))
        cause = f": RCCL finds no usable RDMA device on {hosts}" if hosts else ""
        return _failed(f"the training image falls back to TCP, though the hosts have RDMA{cause}")
    for outcome, words in _FAULTS.items():
        if hosts := ", ".join(host for host, own in outcomes if own == outcome):
            return _failed(f"an all-reduce in the training image {words} on {hosts}")
    if len(outcomes) < nodes:
        message = f"an all-reduce in the training image ended on {len(outcomes)} of {nodes} nodes"
        return _failed(message)
    # A job that trains on the CPU uses gloo, which has no transport but TCP.
    if needs_rdma and on_gpus and output.transport != "rdma":
        return _failed("RCCL's log does not show that the training image uses RDMA")
    how = " over gloo" if not on_gpus else " over RDMA" if needs_rdma else ""
    timings = [
        GpuTiming(names.get(host, host), int(gpu), float(tflops), float(busbw))
        for gpu, host, tflops, busbw in _TIMING.findall(text)
    ]
    message = f"an all-reduce in the training image is correct{how}"
    # A CPU's figures say nothing about the GPUs or the fabric.
    return _judge_speed(message, output, names, timings if on_gpus else [], threshold)


def _judge_speed(
    message: str,
    output: PerfOutput,
    names: Mapping[str | None, str],
    timings: Sequence[GpuTiming],
    threshold: Threshold | None,
) -> ImageVerdict:
    warnings = []
    slow = None
    if len(timings) > 1:
        busbw = min(each.busbw for each in timings)
        message += f", at {busbw:.4g} GB/s for 1 GiB"
        if threshold and busbw < _SLOW_ALL_REDUCE_SHARE * threshold.busbw:
            slow = (
                f"a 1 GiB all-reduce in the training image reaches {busbw:.4g} GB/s, "
                f"under half of the fabric's threshold of {threshold.busbw:g}"
            )
    if off := output.gpudirect_off(names):
        cause, fix = describe_gpudirect_off(off), off[0].fix
        # Either sign alone may mislead. Together they show a job that would crawl.
        if slow:
            return _failed(f"{slow}: {cause}", fix=fix)
        warnings.append(f"in the training image, {cause}\n  fix: {fix}")
    elif slow:
        warnings.append(f"{slow}\n  fix: compare the NCCL_ settings of the two images")
    if timings:
        usual = statistics.median(each.tflops for each in timings)
        message += f"; a GPU multiplies bf16 matrices at {usual:.0f} TFLOPS"
    return ImageVerdict(
        passed=True, message=message, warnings=[*warnings, *_slow_gpus(timings)], too_slow=slow
    )


def _slow_gpus(timings: Sequence[GpuTiming]) -> Iterator[str]:
    """Against the whole job's GPUs, so that a host with eight slow ones stands out too."""
    if not timings:
        return
    # The upper median holds even when half of the GPUs are slow.
    usual = statistics.median_high(each.tflops for each in timings)
    slow = [each for each in timings if each.tflops < _SLOW_GPU_SHARE * usual]
    for host in sorted({each.host for each in slow}):
        gpus = ", ".join(
            f"GPU {each.gpu} at {each.tflops:.0f}" for each in slow if each.host == host
        )
        yield (
            f"{host} multiplies matrices slowly: {gpus} TFLOPS, where the others reach "
            f"{usual:.0f}. Every step waits for the slowest GPU\n"
            "  fix: see `amd-smi process` and `amd-smi metric` there for another user or "
            f"throttling, or train without it: --exclude {host}"
        )
