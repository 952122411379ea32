"""Calls a function from `node/` on a host, over an SSH connection that is open."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, get_type_hints

import pydantic

from orchestrator import node
from orchestrator.clients.ssh.connection import Connection
from orchestrator.errors import Failed
from orchestrator.node import remote_call
from orchestrator.render.node_bundle import bundle

_Arguments = ParamSpec("_Arguments")
_Answer = TypeVar("_Answer")


@functools.cache
def _answer_type(function: Callable[..., object]) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(get_type_hints(function)["return"])


class Caller(Protocol):
    def call(
        self,
        function: Callable[_Arguments, _Answer],
        *arguments: _Arguments.args,
        **_: _Arguments.kwargs,
    ) -> _Answer: ...


class Here:
    """This machine in a host's place, for a local run."""

    def call(
        self,
        function: Callable[_Arguments, _Answer],
        *arguments: _Arguments.args,
        **keywords: _Arguments.kwargs,
    ) -> _Answer:
        try:
            return function(*arguments, **keywords)
        except OSError as error:
            raise Failed(f"{function.__name__} failed: {error}", "check the disk") from error


class Remote:
    def __init__(
        self,
        connection: Connection,
        as_root: bool = False,
        seconds: float = 60,
        on_progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._connection, self._seconds, self._on_progress = connection, seconds, on_progress
        self._python = ("sudo", "-n", "python3", "-") if as_root else ("python3", "-")
        # Whatever else the login printed during the last call.
        self.noise = ""

    def call(
        self,
        function: Callable[_Arguments, _Answer],
        *arguments: _Arguments.args,
        **_: _Arguments.kwargs,
    ) -> _Answer:
        """The arguments are positional, and plain data."""
        module = function.__module__.removeprefix(f"{node.__name__}.")
        script = bundle("run", module, function.__name__, list(arguments)).encode()
        done = self._connection.run(
            *self._python,
            feed=lambda stdin: stdin.write(script),
            timeout=self._seconds,
            take_line=self._take_progress,
        )
        before, marker, after = done.stdout.partition(remote_call.ANSWER_MARKER)
        if done.status or not marker:
            cause = (done.stderr.strip() or before.strip() or "no output").splitlines()[-1]
            hint = "the login needs python3, 3.8 or later, and a disk that works"
            raise Failed(f"{function.__name__} failed there: {cause}", hint)
        answer, _newline, rest = after.partition("\n")
        self.noise = (before + rest + done.stderr).strip()
        parsed: _Answer = _answer_type(function).validate_json(answer)
        return parsed

    def _take_progress(self, line: bytes) -> bool:
        _, marker, message = line.decode(errors="replace").partition(remote_call.PROGRESS_MARKER)
        if marker:
            self._on_progress(message.strip())
        return bool(marker)
