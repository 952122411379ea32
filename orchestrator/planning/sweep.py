"""`--sweep`: the combinations of some overrides' values, each as a run of its own."""

import contextlib
import itertools
import logging
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from orchestrator.errors import BadInput, Problem
from orchestrator.planning.plan import Plan, Submission, new_run_name

MAX_RUNS = 256
_MAX_PROBLEMS = 10
_EXAMPLE = "--sweep actor_rollout_ref.actor.optim.lr=1e-6,2e-6"
_PIECE = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|.""", re.DOTALL)


def split_values(text: str) -> list[str]:
    """At each comma that is outside quotes and brackets, and has no backslash before it."""
    values, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth += (piece in ("[", "{", "(")) - (piece in ("]", "}", ")"))
        if depth < 0:
            break
        if piece == "," and depth == 0:
            values.append("")
        else:
            values[-1] += piece
    if depth:
        raise BadInput(f"--sweep: the brackets in '{text}' do not match", "close each, or quote it")
    return [value.strip() for value in values]


def _key_of(override: str) -> str:
    return override.partition("=")[0].strip().lstrip("+~")


def _axis(text: str) -> list[str]:
    key, equals, listed = text.partition("=")
    if not equals or not key.strip():
        raise BadInput(f"--sweep takes KEY=A,B, and not '{text}'", _EXAMPLE)
    values = split_values(listed)
    if "" in values:
        raise BadInput(f"--sweep {key} has an empty value", "remove a comma, or write '' for it")
    if len(set(values)) < len(values):
        twice = next(value for value in values if values.count(value) > 1)
        raise BadInput(f"--sweep {key} has {twice} twice", "to repeat a run, sweep its seed")
    return [f"{key.strip()}={value}" for value in values]


def combinations(sweeps: Sequence[str], overrides: Sequence[str] = ()) -> list[list[str]]:
    """The last key changes fastest."""
    if not sweeps:
        raise BadInput("the sweep names no setting", _EXAMPLE)
    keys = list(map(_key_of, sweeps))
    for key in keys:
        if keys.count(key) > 1 or key in map(_key_of, overrides):
            raise BadInput(f"{key} is swept, and given once more", "list all its values in one")
    axes = list(map(_axis, sweeps))
    if (count := math.prod(map(len, axes))) > MAX_RUNS:
        raise BadInput(
            f"the sweep has {count:,} runs, and may have {MAX_RUNS}", "take fewer values"
        )
    return [list(words) for words in itertools.product(*axes)]


def plan_each(
    submission: Submission, sweeps: Sequence[str], plan: Callable[[Submission], Plan]
) -> list[Plan]:
    """Raises the problems of all combinations together."""
    wanted = combinations(sweeps, submission.overrides)
    stem = new_run_name(submission.recipe) if submission.name is None else submission.name
    plans: list[Plan] = []
    problems: dict[Problem, list[str]] = {}
    with _without_repeats():
        for number, words in enumerate(wanted, 1):
            each = replace(
                submission,
                overrides=[*submission.overrides, *words],
                name_in_sweep=f"{stem}-{number:0{len(str(len(wanted)))}}",
            )
            try:
                plans.append(plan(each))
            except BadInput as error:
                for problem in error.problems:
                    problems.setdefault(problem, []).append(" ".join(words))
    BadInput.raise_any(
        _labelled(problem, cases, len(wanted))
        for problem, cases in itertools.islice(problems.items(), _MAX_PROBLEMS)
    )
    return plans


def _labelled(problem: Problem, cases: Sequence[str], total: int) -> Problem:
    if len(cases) == total:
        return problem
    more = f" and {len(cases) - 1} more" if cases[1:] else ""
    return Problem(f"with {cases[0]}{more}: {problem.message}", problem.hint)


@contextlib.contextmanager
def _without_repeats() -> Iterator[None]:
    """Most notes are the same for every combination."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        was_seen = record.getMessage() in seen
        seen.add(record.getMessage())
        return not was_seen

    loggers = [logging.getLogger(f"{__package__}.{each}") for each in ("plan", "branch")]
    for logger in loggers:
        logger.addFilter(is_new)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_new)
