"""A run that the controller keeps. Its methods are those of the `Run` there."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from orchestrator.api.run import Run
from orchestrator.commands import ui
from orchestrator.commands.follow import Follower
from orchestrator.commands.run_access import RunAccess
from orchestrator.controller import serve, session, transfer
from orchestrator.controller.relay import RelayedAccess
from orchestrator.models.run import RunRecord, RunSummary
from orchestrator.store.controller import Link
from orchestrator.store.runs import find_run

log = logging.getLogger(__name__)
_Result = TypeVar("_Result")
_RETRY_SECONDS, _RETRIES = 10, 90


class Handle(NamedTuple):
    name: str
    created: datetime
    log_file: Path


# On the controller, for one session: each remembers how far it has shown its run's log.
_runs: dict[Handle, Run] = {}


def handle_of(run: Run) -> Handle:
    _runs[handle := Handle(run.name, run.created, run.log_file)] = run
    return handle


def run_of(handle: Handle) -> Run:
    if handle not in _runs:
        _runs[handle] = Run(Follower(find_run(handle.name)))
        _runs[handle].created = handle.created
    return _runs[handle]


def _handles(function: Callable[..., list[Run]], *arguments: object) -> list[Handle]:
    return list(map(handle_of, function(*arguments)))


def fetch(link: Link, function: Callable[..., list[Run]], *arguments: object) -> list[Run]:
    """The runs that `function` gives on the controller."""
    return [RemoteRun(link, each) for each in session.call(link, _handles, function, *arguments)]


def _with_runs(handles: list[Handle], function: Callable[..., _Result], *more: object) -> _Result:
    return function(list(map(run_of, handles)), *more)


def apply(runs: "Sequence[RemoteRun]", function: Callable[..., _Result], *more: object) -> _Result:
    """Calls `function` on the controller, with these runs as it has them."""
    return session.call(runs[0].link, _with_runs, [run.handle for run in runs], function, *more)


def _invoke(handle: Handle, method: str, arguments: Any, keywords: Any) -> Any:
    return getattr(run_of(handle), method)(*arguments, **keywords)


@contextlib.contextmanager
def _pages(handle: Handle, ray: bool) -> Iterator[dict[str, str | None]]:
    with run_of(handle).pages(ray=ray) as urls:
        yield urls._asdict()


def _follow_lines(handle: Handle, skipped: int) -> RunRecord:
    """After a broken connection it goes on where that ended."""
    seen = 0

    def show(line: str) -> None:
        nonlocal seen
        if (seen := seen + 1) > skipped:
            serve.emit(line)

    return run_of(handle).follow(show_line=show)


def patiently(call: Callable[[], _Result]) -> _Result:
    """A wait of days outlasts this machine's sleep and the controller's reboot."""
    failures = 0
    while True:
        began = time.monotonic()
        try:
            return call()
        except session.ControllerAway as error:
            failures = 1 if time.monotonic() - began > 10 * _RETRY_SECONDS else failures + 1
            if failures > _RETRIES:
                raise
            if failures == 1:
                log.warning("%s; training goes on, and this keeps trying", error)
            time.sleep(_RETRY_SECONDS)


def _there(method: str) -> Any:
    def call(self: "RemoteRun", *arguments: object, **keywords: object) -> Any:
        return session.call(self.link, _invoke, self.handle, method, arguments, keywords)

    return call


class RemoteRun(Run):
    is_remote = True

    def __init__(self, link: Link, handle: Handle) -> None:
        self.link, self.handle = link, handle
        self.name, self.created = handle.name, handle.created
        self.log_file = link.shown(handle.log_file)

    record, steps, has_log = _there("record"), _there("steps"), _there("has_log")
    checkpoints, samples = _there("checkpoints"), _there("samples")
    diagnose, causes, stacks = _there("diagnose"), _there("causes"), _there("stacks")
    launch_error, gpu_use, token = _there("launch_error"), _there("gpu_use"), _there("token")
    stop, _report_page, _resume = _there("stop"), _there("_report_page"), _there("_resume")

    def _access(self) -> RunAccess:
        self.record()
        return RelayedAccess(self.link, self.name)

    def wait(self, timeout: float | None = None) -> RunSummary:
        def call() -> Any:
            return _there("wait")(self, timeout)

        summary: RunSummary = patiently(call) if timeout is None else call()
        return summary

    def follow(
        self, *, detach: bool = False, show_line: Callable[[str], None] | None = None
    ) -> RunRecord:
        shown = 0

        def show(line: str) -> None:
            nonlocal shown
            shown += 1
            assert show_line
            show_line(line)

        def call() -> Any:
            if show_line:
                return session.call_with_items(self.link, show, _follow_lines, self.handle, shown)
            return _there("follow")(self, detach=detach)

        record: RunRecord = patiently(call)
        return record

    def log_pieces(self, only_the_end: bool = False) -> Iterator[str]:
        return session.items(self.link, _invoke, self.handle, "log_pieces", [only_the_end], {})

    def shell_command(
        self, command: Sequence[str] = (), *, host: str | None = None, terminal: bool = False
    ) -> list[str]:
        argv = _there("shell_command")(self, command, host=host, terminal=terminal)
        return session.command_on(self.link, argv, terminal=terminal)

    @contextlib.contextmanager
    def pages(self, *, ray: bool) -> Iterator[ui.Urls]:
        with transfer.forwarded(self.link, _pages, self.handle, ray) as urls:
            yield ui.Urls(**urls)
