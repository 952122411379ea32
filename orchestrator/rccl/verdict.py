"""Judges a run of all_reduce_perf. Missing evidence never makes a pass."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from orchestrator.models.gpus import GpuModel
from orchestrator.rccl.network import GpuDirectOff, Transport, describe_gpudirect_off
from orchestrator.rccl.parse import PerfOutput, Row
from orchestrator.rccl.threshold import Threshold

_AMD_JUDGES_AT = 8 * 10**9
# Below this, latency and not bandwidth sets the figure.
_SMALLEST_TO_JUDGE = 10**9
# clusterctl's own ceilings in GB/s: three times AMD's highest mark, and ten for an unknown GPU.
_MAX_BUSBW, _MAX_BUSBW_OF_ANY_GPU = 1050, 3500


@dataclass(frozen=True)
class Expectation:
    threshold: Threshold | None
    gpu: GpuModel | None = None
    # True: the log must show RDMA. None: it must not show TCP. False: TCP is all there is.
    rdma: bool | None = None
    ranks: int | None = None
    nodes: int | None = None
    # What went wrong around the run, such as a task that did not end well.
    doubts: Sequence[str] = ()
    # From what the log calls a host to what the user does.
    names: Mapping[str | None, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Judgement:
    verdict: Literal["pass", "fail", "inconclusive"]
    reasons: list[str]
    rows: list[Row]
    # The figure that was held against the threshold.
    busbw: float | None
    threshold: Threshold | None
    gpu: GpuModel | None
    ranks: int | None
    nodes: int | None
    transport: Transport
    bad_hosts: list[str] = field(default_factory=list)
    # Those of the reasons that would not fail a run by themselves.
    warnings: list[str] = field(default_factory=list)
    gpudirect_off: list[GpuDirectOff] = field(default_factory=list)
    # The bandwidth is the run's one failure.
    only_slow: bool = False


def format_size(size_bytes: int) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:.4g} {unit}"
    return f"{size_bytes} B"


def judge(output: PerfOutput, expected: Expectation) -> Judgement:
    nodes = expected.nodes or output.nodes
    # One host reports "Using network Socket" too, and never uses it.
    transport = "unknown" if nodes == 1 and not output.network.channels else output.transport
    fell_back = transport == "socket" and expected.rdma is not False
    failures = list(_failures(output, fell_back))
    doubts = [*_doubts(output, expected), *expected.doubts]
    if expected.rdma and nodes != 1 and transport == "unknown" and output.rows:
        doubts.append("RCCL's log does not show that RDMA was used between the hosts")

    size, busbw = _large_size_busbw(output.rows) if output.is_all_reduce else (0, None)
    gpudirect_off = output.gpudirect_off(expected.names)
    warnings = [describe_gpudirect_off(gpudirect_off)] if gpudirect_off else []
    findings: list[str] = []
    only_slow = False
    if busbw is not None and (threshold := expected.threshold) and output.ranks != 1:
        fast = busbw >= threshold.busbw
        measured = (
            f"{busbw:g} GB/s at {format_size(size)} is {'at or above' if fast else 'below'} "
            f"the threshold of {threshold.busbw:g}"
        )
        only_slow = not (fast or doubts or failures)
        (findings if fast or doubts else failures).append(measured)
        if fast and threshold.warn_below and busbw < threshold.warn_below:
            warnings.append(
                f"{busbw:g} GB/s is under {threshold.warn_below:g}, the higher of AMD's two marks; "
                "compare the hosts' firmware with `clusterctl doctor`"
            )
    if transport == "unknown" and nodes != 1 and expected.rdma is None and not doubts + failures:
        findings.append("the log does not name the transport; NCCL_DEBUG=INFO would show it")

    reasons, bad_hosts = [*(failures or doubts + findings), *warnings], []
    if fell_back:
        bad_hosts = sorted(output.network.hosts_without_rdma)
    elif only_slow:
        # The cause leads.
        reasons, bad_hosts = [*warnings, *failures], [each.host for each in gpudirect_off]
    return Judgement(
        verdict="fail" if failures else "inconclusive" if doubts else "pass",
        reasons=reasons,
        rows=output.rows,
        busbw=busbw,
        threshold=expected.threshold,
        gpu=expected.gpu,
        ranks=output.ranks,
        nodes=nodes,
        transport=transport,
        bad_hosts=bad_hosts,
        warnings=warnings,
        gpudirect_off=gpudirect_off,
        only_slow=only_slow,
    )


def _large_size_busbw(rows: Sequence[Row]) -> tuple[int, float | None]:
    """The lowest figure, in place or not, from 8 GB up; in a shorter run, at its largest size."""
    start = min(max((row.size_bytes for row in rows), default=0), _AMD_JUDGES_AT)
    if start < _SMALLEST_TO_JUDGE:
        return 0, None
    busbw, size = min(
        (timing.busbw, row.size_bytes)
        for row in rows
        if row.size_bytes >= start
        for timing in row.timings
    )
    return size, busbw


def _failures(output: PerfOutput, fell_back: bool) -> Iterator[str]:
    wrong = [row for row in output.rows if row.wrong]
    if wrong:
        count = sum(row.wrong or 0 for row in wrong)
        yield f"{count} results were wrong, first at {format_size(wrong[0].size_bytes)}"
    elif output.out_of_bounds:
        yield f"results were wrong: {output.out_of_bounds} out of bounds"
    elif output.errors:
        yield f"the run hit an error: {output.errors[0]}"
        yield from [line for line in output.warnings if line != output.errors[0]][-2:]
    if fell_back:
        hosts = ", ".join(sorted(output.network.hosts_without_rdma))
        cause = f"; RCCL found no usable RDMA device on {hosts}" if hosts else ""
        yield f"the hosts talked over TCP sockets, not RDMA{cause}"
    if output.out_of_time:
        yield "the run hung: it did not end within its time limit"


def separate_runs_doubt(hosts: Iterable[str]) -> str:
    return (
        f"these are separate runs, each with its own Rank 0 (on {', '.join(sorted(set(hosts)))}), "
        "so nothing crossed the network between them; build rccl-tests with MPI=1 and use mpirun"
    )


def _doubts(output: PerfOutput, expected: Expectation) -> Iterator[str]:
    if not output.rows:
        yield "the output has no all_reduce_perf results"
        return
    rank_zeros = output.rank_zero_hosts
    if len(set(rank_zeros)) > 1 or (len(rank_zeros) > 1 and output.trailers > 1):
        yield separate_runs_doubt(rank_zeros)
    elif len(rank_zeros) > 1 and output.finished:
        yield f"{len(rank_zeros)} runs began here, and not all have results; give one run's output"
    if not output.is_all_reduce:
        yield "this is another collective than all_reduce, and the thresholds do not apply to it"
        return
    if not output.finished:
        yield "the run did not finish: its 'Out of bounds values' line is missing"
    if output.torn_rows:
        yield f"{output.torn_rows} of the table's rows are cut or garbled"
    timings = [timing for row in output.rows for timing in row.timings]
    if output.checking_off or any(timing.wrong is None for timing in timings):
        yield "the results were not checked; run with -c 1"
    largest = max(row.size_bytes for row in output.rows)
    if largest < _SMALLEST_TO_JUDGE:
        yield f"the largest size, {format_size(largest)}, is too small to judge; run with -e 8G"
    busbw = _large_size_busbw(output.rows)[1] or 0
    has_marks = expected.gpu and expected.gpu.busbw_marks
    if output.ranks != 1 and busbw > (_MAX_BUSBW if has_marks else _MAX_BUSBW_OF_ANY_GPU):
        yield f"{busbw:g} GB/s is more than these GPUs' links can carry, so the times are wrong"
    yield from _doubts_of_expectation(output, expected)


def _doubts_of_expectation(output: PerfOutput, expected: Expectation) -> Iterator[str]:
    if output.ranks == 1:
        yield "one GPU alone sends nothing, so there is no bandwidth to judge"
    elif expected.threshold is None:
        if expected.gpu:
            yield f"no threshold is known for {expected.gpu.name} here; give one with --min-busbw"
        else:
            yield "the output names no AMD Instinct GPU; give --gpu MODEL or --min-busbw N"
    if expected.ranks and output.ranks != expected.ranks:
        yield f"the output shows {output.ranks or 'no count of'} ranks, not {expected.ranks}"
