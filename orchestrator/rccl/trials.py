"""Measurements on a part of the fleet, and how they are held against each other."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.rccl.parse import parse_output

TrialOutcome = Literal["slow", "hang", "wrong", "tcp", "error"]
# One lost rail of eight leaves 87.5%, and 92% is four deviations of a 2% noise.
HEALTHY_SHARE = 0.92
HEALTHY_SHARE_OVER_TCP = 0.6


@dataclass(frozen=True)
class Trial:
    hosts: tuple[str, ...]
    # The one NIC that each host may use; empty for all of them.
    nics: tuple[str, ...] = ()


@dataclass(frozen=True)
class Result:
    trial: Trial
    busbw: float | None
    fault: TrialOutcome | None = None
    detail: str = ""


# Runs trials that share no host at the same time. The text says what they are for.
Measure = Callable[[str, Sequence[Trial]], list[Result]]


def read_result(trial: Trial, text: str, ended_well: bool, ranks: int, needs_rdma: bool) -> Result:
    output = parse_output(text)
    figures = [timing.busbw for row in output.rows for timing in row.timings]
    busbw = min(figures, default=None)
    needs_rdma = needs_rdma and len(trial.hosts) > 1
    if needs_rdma and output.transport == "socket":
        return Result(trial, busbw, "tcp")
    if output.out_of_bounds or any(row.wrong for row in output.rows):
        return Result(trial, busbw, "wrong")
    if output.out_of_time and not output.errors:
        return Result(trial, busbw, "hang")
    if output.errors or not (ended_well and output.finished and figures and output.ranks == ranks):
        last_line = text.strip().rpartition("\n")[2]
        detail = [*output.errors[:1], *output.warnings[-1:]] or [last_line]
        return Result(trial, None, "error", "; ".join(detail)[:400])
    return Result(trial, busbw)


def usual_busbw(results: Iterable[Result]) -> float | None:
    """What healthy parts reach, even when half of those measured are not."""
    sound = [(r.trial, r.busbw) for r in results if r.busbw and r.fault in (None, "slow")]
    best: dict[object, float] = {}
    for trial, busbw in sound:
        # By part and not by trial, since suspects are measured more often than the rest.
        for host in trial.hosts:
            best[host, trial.nics] = max(busbw, best.get((host, trial.nics), 0))
    if not best:
        return None
    middle = statistics.median_high(best.values())
    return statistics.median(busbw for _, busbw in sound if busbw >= 0.9 * middle)


def mark_slow(
    results: Sequence[Result], floor: float | None = None, share: float = HEALTHY_SHARE
) -> list[Result]:
    """Slow is below the floor, or clearly below the others."""
    least = max(floor or 0, share * (usual_busbw(results) or 0))
    return [
        replace(result, fault="slow")
        if not result.fault and (result.busbw or 0) < least
        else result
        for result in results
    ]


def measure_in_turns(measure: Measure, purpose: str, trials: Sequence[Trial]) -> list[Result]:
    """For trials that may share hosts. The results are in their order."""
    results: dict[Trial, Result] = {}
    while waiting := [trial for trial in trials if trial not in results]:
        turn, busy = [], set[str]()
        for trial in waiting:
            if busy.isdisjoint(trial.hosts):
                turn.append(trial)
                busy.update(trial.hosts)
        results.update(zip(turn, measure(purpose, turn), strict=True))
    return [results[trial] for trial in trials]
