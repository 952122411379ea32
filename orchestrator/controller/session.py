"""A command's end of the way to the controller. It loads no SSH library, so it can start early."""

import atexit
import contextlib
import functools
import logging
import subprocess
import tempfile
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

from orchestrator.clients.ssh.openssh import ssh_command
from orchestrator.controller import release, serve, wire
from orchestrator.errors import BadInput, ClusterctlError, Unreachable
from orchestrator.models.run import user_name
from orchestrator.store import controller
from orchestrator.store.controller import Link
from orchestrator.store.fleets import known_hosts_file, require_fleet
from orchestrator.store.runs import RunStore

log = logging.getLogger(__name__)
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
SSH_FAILED, _LEAVING_SECONDS = 255, 20


class ControllerAway(Unreachable):
    pass


def command_on(link: Link, argv: Sequence[str], *, terminal: bool = False) -> list[str]:
    """What runs `argv` there as root."""
    return ssh_command(link.login, known_hosts_file(), ["sudo", "-n", *argv], terminal=terminal)


def _command(link: Link) -> list[str]:
    argv = [str(controller.PYTHON), "-m", "orchestrator.controller", "serve", user_name()]
    return command_on(link, argv)


class Session:
    def __init__(self, link: Link) -> None:
        self.link, self._is_greeted = link, False
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115
        # Away from the terminal's Ctrl-C, so that the other end is told and can clear up.
        self._ssh = subprocess.Popen(
            _command(link),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._complaints,
            start_new_session=True,
        )
        assert self._ssh.stdin and self._ssh.stdout
        self._requests, self._answers = self._ssh.stdin, self._ssh.stdout
        self._closed, self._writing = threading.Event(), threading.Lock()

    @property
    def is_open(self) -> bool:
        return not self._closed.is_set() and self._ssh.poll() is None

    def close(self, *, wait: bool = True) -> None:
        if self._closed.is_set():
            return
        self._closed.set()
        for stream in (self._requests, self._answers):
            with contextlib.suppress(OSError):
                stream.close()
        if wait:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._ssh.wait(_LEAVING_SECONDS)
            self._ssh.kill()
        self._complaints.close()

    def _write(self, data: bytes) -> None:
        with self._writing:
            self._requests.write(data)
            self._requests.flush()

    def _ping(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            while not self._closed.wait(wire.PING_SECONDS):
                self._write(wire.pack(None))

    def _greet(self) -> None:
        # A login may print something of its own first.
        line = next((each for each in self._answers if each.startswith(wire.GREETING)), None)
        if line is None:
            raise self._failure()
        theirs, name = line.removeprefix(wire.GREETING).decode().strip(), self.link.name
        if theirs != release.version():
            wheels = controller.ROOT / "releases" / theirs
            raise BadInput(
                f"the controller {name} has clusterctl {theirs}, and this is {release.version()}",
                f"give it this one, which disturbs no run: clusterctl fleet up --controller {name}"
                f"; or take its own: scp '{name}:{wheels}/*.whl' . && pip install "
                "--force-reinstall clusterctl-*.whl",
            )
        self._is_greeted = True
        threading.Thread(target=self._ping, daemon=True).start()

    def _failure(self) -> ClusterctlError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._ssh.wait(5)
        self._complaints.seek(0)
        said = self._complaints.read().decode(errors="replace").strip().splitlines()[-1:]
        cause, name = "".join(said) or "the connection closed", self.link.name
        if self._is_greeted or self._ssh.returncode == SSH_FAILED:
            return ControllerAway(
                f"cannot reach the controller {name}: {cause}",
                "training goes on; if it is lost for good: "
                "clusterctl fleet up --controller OTHER --force",
            )
        if str(controller.PYTHON) in cause:
            return BadInput(
                f"{name} is not a controller",
                "name the host that was given to `fleet up --controller`, once that has finished",
            )
        return BadInput(
            f"clusterctl does not start on the controller {name}: {cause}",
            "your login there needs sudo with no password",
        )

    def exchange(
        self, function: Callable[..., Any], arguments: Sequence[object]
    ) -> Generator[Any, None, Any]:
        """Yields what the function emits, and returns its result."""
        request = wire.pack((function, arguments))
        try:
            if not self._is_greeted:
                self._greet()
            self._write(request)
            while (answer := wire.read_answer(self._answers))[0] in ("log", "item"):
                if answer[0] == "log":
                    log.log(answer[1][0], "%s", answer[1][1])
                else:
                    yield answer[1]
        except (EOFError, BrokenPipeError) as error:
            failure = self._failure()
            self.close()
            raise failure from error
        except BaseException:
            # The work is still under way there, and ends with the session.
            self.close()
            raise
        if answer[0] == "error":
            raise answer[1]
        return answer[1]


# One that is not in use. Each thread of a script that is in a call has its own.
_spare: list[Session] = []


@atexit.register
def close_all() -> None:
    while _spare:
        _spare.pop().close(wait=False)


def open_early() -> None:
    """Both ends then import at the same time."""
    if not _spare and (link := controller.load_link()):
        _spare.append(Session(link))


@contextlib.contextmanager
def _session(link: Link) -> Iterator[Session]:
    found = None
    with contextlib.suppress(IndexError):
        found = _spare.pop()
    if found and not (found.is_open and found.link.login == link.login):
        found.close(wait=False)
        found = None
    found = found or Session(link)
    try:
        yield found
    finally:
        _spare.append(found)


def call_with_items(
    link: Link, take: Callable[[Any], object], function: Callable[..., _Result], *arguments: object
) -> _Result:
    with _session(link) as session, contextlib.closing(session.exchange(function, arguments)) as it:
        while True:
            try:
                item = next(it)
            except StopIteration as end:
                result: _Result = end.value
                return result
            take(item)


def link_for(run_name: str) -> Link | None:
    """None for a run that this machine keeps."""
    return None if RunStore(run_name).exists() else controller.load_link()


def call(
    link: Link | None,
    function: Callable[_Parameters, _Result],
    *arguments: _Parameters.args,
    **keywords: _Parameters.kwargs,
) -> _Result:
    """On the controller; with no link, here."""
    if link is None:
        return function(*arguments, **keywords)
    return call_with_items(link, print, functools.partial(function, *arguments, **keywords))


def _with_fleet(name: str | None, function: Callable[..., _Result], *more: object) -> _Result:
    return function(require_fleet(name), *more)


def on_fleet(name: str | None, function: Callable[..., _Result], *more: object) -> _Result:
    """Calls `function` with that fleet, on the machine that keeps it."""
    return call(controller.load_link(), _with_fleet, name, function, *more)


def items(
    link: Link, function: Callable[..., Iterable[_Result]], *arguments: object
) -> Iterator[_Result]:
    with _session(link) as session:
        yield from session.exchange(serve.emit_all, (function, *arguments))


@contextlib.contextmanager
def entered(
    link: Link,
    function: Callable[..., contextlib.AbstractContextManager[_Result]],
    *arguments: object,
) -> Iterator[_Result]:
    """Enters a context there, for as long as this one lasts."""
    with (
        _session(link) as session,
        contextlib.closing(session.exchange(serve.hold, (function, *arguments))) as values,
    ):
        yield next(values)
