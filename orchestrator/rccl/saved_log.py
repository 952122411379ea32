"""Judges a saved log, which may hold several runs. The worst of them gives the verdict."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from orchestrator.node.rccl.main import MEASURED_MESSAGE
from orchestrator.rccl.parse import PerfOutput, parse_output, split_runs
from orchestrator.rccl.verdict import Expectation, Judgement, judge, separate_runs_doubt

# In a check's own log, this opens each measurement of a part of the fleet.
TRIAL_HEADING = "\n# ---- "
_WORST_FIRST = ("fail", "inconclusive", "pass")


def parse_runs(text: str) -> list[PerfOutput]:
    # A check's measurements of single rails are slow by design, and no threshold applies to them.
    measured = text.find(MEASURED_MESSAGE)
    if measured >= 0 and TRIAL_HEADING in text[measured:]:
        text = text[: text.index(TRIAL_HEADING, measured)]
    return [parse_output(run) for run in split_runs(text)]


def judge_runs(
    runs: Sequence[PerfOutput], expectation: Callable[[PerfOutput], Expectation]
) -> Judgement:
    judgements = {number: judge(run, expectation(run)) for number, run in enumerate(runs, 1)}
    if len(runs) == 1:
        return judgements[1]
    counted = {
        number: judgement
        for number, judgement in judgements.items()
        if not _is_covered(runs[number - 1], judgement, list(judgements.values()))
    }
    number = min(counted, key=lambda number: _badness(counted[number]))
    worst = counted[number]
    hosts = {host for run in runs for host in run.rank_zero_hosts}
    if worst.verdict == "pass" and len(hosts) > 1 and all(run.nodes == 1 for run in runs):
        worst = replace(
            worst, verdict="inconclusive", reasons=[separate_runs_doubt(hosts), *worst.reasons]
        )
    verdicts = Counter[str](each.verdict for each in counted.values())
    verdicts["not judged"] = len(runs) - len(counted)
    tally = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items() if count)
    summary = f"this is run {number} of the log's {len(runs)} ({tally})"
    return replace(worst, reasons=[*worst.reasons, summary])


def _is_covered(run: PerfOutput, judgement: Judgement, others: Sequence[Judgement]) -> bool:
    """Another collective or a small size that ended well, on no more hosts than a judged run."""
    if judgement.verdict != "inconclusive" or judgement.busbw is not None or not run.finished:
        return False
    return any(
        other.busbw is not None and (other.nodes or 1) >= (run.nodes or 1) for other in others
    )


def _badness(judgement: Judgement) -> tuple[int, int, float]:
    """Of equal verdicts, the run over the most hosts says the most, and then the slowest."""
    return _WORST_FIRST.index(judgement.verdict), -(judgement.nodes or 1), judgement.busbw or 0
