"""A run's hosts as this machine reaches them through the controller, whose key stays there."""

import contextlib
import io
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, TypeVar

from orchestrator.clients.ssh.connection import Connection, Output
from orchestrator.clients.ssh.openssh import ssh_command
from orchestrator.commands.run_access import RunAccess
from orchestrator.controller import logins, session
from orchestrator.errors import Unreachable
from orchestrator.models.cluster import Login
from orchestrator.models.framework import Step
from orchestrator.models.run import RunRecord
from orchestrator.runs import machines
from orchestrator.runs.machines import Machine, Machines
from orchestrator.store import controller
from orchestrator.store.controller import Link
from orchestrator.store.fleets import KNOWN_HOSTS, load_fleet
from orchestrator.store.run_hosts import HostAccess, known_hosts_of
from orchestrator.store.runs import RunStore

_Result = TypeVar("_Result")


class Relay(Connection):
    """Each command is a login of its own. Bytes pass through, and take no room there."""

    def __init__(self, link: Link, login: Login) -> None:
        self._link, self.login = link, login

    def openssh(self, argv: Sequence[str], known_hosts: object) -> list[str]:
        inner = ssh_command(self.login, Path(controller.HOME, KNOWN_HOSTS), argv)
        return session.command_on(self._link, inner)

    def run(
        self,
        *argv: str,
        feed: Callable[[IO[bytes]], object] | None = None,
        timeout: float = 40,
        take_line: Callable[[bytes], bool] | None = None,
    ) -> Output:
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as errors:
            if feed:
                feed(given)
            given.seek(0)
            command = self.openssh(argv, None)
            with subprocess.Popen(
                command, stdin=given, stdout=subprocess.PIPE, stderr=errors
            ) as ssh:
                kept = _read(ssh, timeout, take_line)
            errors.seek(0)
            said = errors.read().decode(errors="replace")
        if ssh.returncode == session.SSH_FAILED or ssh.returncode < 0:
            cause = said.strip() or f"no answer within {timeout:g} s"
            raise Unreachable(f"`{argv[0]}` broke off: {cause}", "check the host")
        return Output(ssh.returncode, kept, said)

    def close(self) -> None:
        """Nothing stays open."""


def _read(
    ssh: "subprocess.Popen[bytes]", timeout: float, take_line: Callable[[bytes], bool] | None
) -> bytes:
    assert ssh.stdout
    kept = io.BytesIO()
    while True:
        silence = threading.Timer(timeout, ssh.kill)
        silence.start()
        try:
            line = ssh.stdout.readline()
        except BaseException:
            ssh.kill()
            raise
        finally:
            silence.cancel()
        if not line:
            return kept.getvalue()
        if not (take_line and take_line(line)):
            kept.write(line)


def _answering(name: str, also: Sequence[str]) -> dict[str, tuple[Login, str | None]]:
    with RunAccess(RunStore(name)).machines(also) as found:
        return {n: (m.connection.login, m.address) for n, m in found.items() if m.connection}


def _hosts_if_down(name: str) -> dict[str, HostAccess]:
    record = RunStore(name).read()
    return {} if load_fleet(str(record.spec.fleet)) else known_hosts_of(record)


class RelayedAccess(RunAccess):
    def __init__(self, link: Link, name: str) -> None:
        super().__init__(RunStore(name))
        self._link = link

    def _ask(self, method: Callable[..., _Result], *arguments: object) -> _Result:
        return session.call(self._link, method, RunAccess(RunStore(self.name)), *arguments)

    def record(self) -> RunRecord:
        return self._ask(RunAccess.record)

    def steps(self) -> list[Step]:
        return self._ask(RunAccess.steps)

    def host_names(self) -> list[str]:
        return self._ask(RunAccess.host_names)

    def cache_dir(self) -> str | None:
        return self._ask(RunAccess.cache_dir)

    def note_saved(self, step: int) -> None:
        self._ask(RunAccess.note_saved, step)

    def exporting(self) -> contextlib.AbstractContextManager[None]:
        return session.entered(self._link, RunAccess.exporting, RunAccess(RunStore(self.name)))

    @contextlib.contextmanager
    def machines(self, also: Sequence[str] = ()) -> Iterator[Machines]:
        # `fleet down` has revoked the controller's key, so then the user's own has to do.
        if known := session.call(self._link, _hosts_if_down, self.name):
            for name, each in known.items():
                each.login = logins.own(self._link, name, each.login)
            with machines.of_run(self.record(), also, known) as own:
                yield own
            return
        found = session.call(self._link, _answering, self.name, also)
        yield {n: Machine(n, Relay(self._link, login), at) for n, (login, at) in found.items()}
