"""Does something for many hosts at once, within a time limit, and gathers the failures."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from orchestrator.errors import ClusterctlError, Problem, Unreachable

_Item = TypeVar("_Item")


_Result = TypeVar("_Result")


Failures = dict[str, ClusterctlError]


def on_each(items: Mapping[str, _Item], action: Callable[[_Item], _Result]) -> dict[str, _Result]:
    """Acts on all hosts at once, and raises one error that names every host that failed."""
    results, failures = try_each(items, action)
    raise_together(failures)
    return results


def within(seconds: float, action: Callable[[], _Result]) -> _Result:
    """For clients that have no time limit of their own."""
    results, failures = try_each({"": action}, lambda act: act(), seconds)
    if failures:
        raise failures[""]
    return results[""]


def raise_together(failures: Failures) -> None:
    if failures:
        worst = max(failures.values(), key=lambda error: error.exit_status)
        raise type(worst).from_problems(
            [Problem(f"{name}: {error}", error.hint) for name, error in failures.items()]
        )


def try_each(
    items: Mapping[str, _Item], action: Callable[[_Item], _Result], seconds: float | None = None
) -> tuple[dict[str, _Result], Failures]:
    results: dict[str, _Result] = {}
    errors: dict[str, Exception] = {}

    def work(name: str) -> None:
        try:
            results[name] = action(items[name])
        except Exception as error:
            errors[name] = error

    # Daemon threads, because a name look-up can neither be timed out nor interrupted.
    threads = {name: threading.Thread(target=work, args=(name,), daemon=True) for name in items}
    for thread in threads.values():
        thread.start()
    deadline = None if seconds is None else time.monotonic() + seconds
    failures: Failures = {}
    for name, thread in threads.items():
        thread.join(None if deadline is None else max(deadline - time.monotonic(), 0))
        if name not in results:
            error = errors.get(name) or Unreachable(f"no answer in {seconds} s", "check the host")
            if not isinstance(error, ClusterctlError):
                raise error
            failures[name] = error
    return {name: results[name] for name in items if name not in failures}, failures
