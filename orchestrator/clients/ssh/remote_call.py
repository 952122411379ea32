"""Calls a function from `node/` on a host, over an SSH connection that is open."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, ParamSpec, Protocol, TypeVar, get_type_hints

import pydantic

from orchestrator import node
from orchestrator.clients.ssh.connection import Connection, Output
from orchestrator.errors import Failed
from orchestrator.node import remote_call
from orchestrator.render.node_bundle import bundle

_Arguments = ParamSpec("_Arguments")
_Answer = TypeVar("_Answer")


@functools.cache
def _answer_type(function: Callable[..., object]) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(get_type_hints(function)["return"])


def script_for(function: Callable[..., object], arguments: Sequence[object]) -> bytes:
    module = function.__module__.removeprefix(f"{node.__name__}.")
    return bundle("run", module, function.__name__, list(arguments)).encode()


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


class LocalShell:
    """Runs a command on this machine as a connection does on a host."""

    def run(
        self,
        *argv: str,
        feed: Callable[[IO[bytes]], object],
        timeout: float,
        take_line: Callable[[bytes], bool],
    ) -> Output:
        search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        with tempfile.TemporaryFile() as script, tempfile.TemporaryFile() as errors:
            feed(script)
            script.seek(0)
            with subprocess.Popen(
                argv,
                stdin=script,
                stdout=subprocess.PIPE,
                stderr=errors,
                # `python -` imports from its working folder first.
                cwd="/",
                env={**os.environ, "PATH": search},
            ) as process:
                output = b"".join(line for line in process.stdout or () if not take_line(line))
            errors.seek(0)
            return Output(process.returncode, output, errors.read().decode(errors="replace"))


class Remote:
    def __init__(
        self,
        connection: Connection | LocalShell,
        as_root: bool = False,
        seconds: float = 60,
        on_progress: Callable[[str], None] = lambda _: None,
        python: Sequence[str] = ("python3",),
    ) -> None:
        self._connection, self._seconds, self._on_progress = connection, seconds, on_progress
        self._python = ("sudo", "-n", *python, "-") if as_root else (*python, "-")
        # Whatever else the login printed during the last call.
        self.noise = ""

    def call(
        self,
        function: Callable[_Arguments, _Answer],
        *arguments: _Arguments.args,
        **_: _Arguments.kwargs,
    ) -> _Answer:
        """The arguments are positional, and plain data."""
        script = script_for(function, arguments)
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
