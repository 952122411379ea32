"""Tells a lost host from a lost connection of this machine's, by asking another host."""

import contextlib
import threading
import time
from collections.abc import Sequence

from orchestrator.clients.ssh.connection import Connection
from orchestrator.clients.ssh.remote_call import Remote
from orchestrator.errors import ClusterctlError
from orchestrator.models.cluster import Host
from orchestrator.node.host import runtime
from orchestrator.node.peers import JOB_SSH_PORT
from orchestrator.provision import inspection
from orchestrator.util import parallel

_BEAT_SECONDS, _ANSWER_SECONDS = 2, 6
_SILENT_SECONDS = 12
_CONFIRMATION_TRIES = 2


class Heartbeat:
    def __init__(self, hosts: Sequence[Host], observers: Sequence[Host] = ()) -> None:
        """`observers` are not the run's, and only confirm a loss."""
        self._hosts = {host.name: host for host in hosts}
        self._connections: dict[str, Connection] = {}
        self._heard = dict.fromkeys(self._hosts, time.monotonic())
        self._closed = threading.Event()
        # The host, and what shows its loss.
        self.lost: tuple[str, str] | None = None
        for host in (*hosts, *observers):
            threading.Thread(target=self._listen, args=(host,), daemon=True).start()
        threading.Thread(target=self._judge, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    @property
    def connections(self) -> dict[str, Connection]:
        """To those of the run's hosts that answer."""
        answering = dict(self._connections)
        return {name: answering[name] for name in self._hosts if name in answering}

    def _listen(self, host: Host) -> None:
        while not self._closed.is_set():
            with (
                contextlib.suppress(ClusterctlError),
                inspection.connected(inspection.logins_of([host])) as opened,
            ):
                self._connections[host.name] = opened[host.name]
                while not self._closed.wait(_BEAT_SECONDS):
                    parallel.within(_ANSWER_SECONDS, opened[host.name].require_answer)
                    self._heard[host.name] = time.monotonic()
            self._connections.pop(host.name, None)
            self._closed.wait(_BEAT_SECONDS)

    def _judge(self) -> None:
        while not self.lost and not self._closed.wait(1):
            for name, host in self._hosts.items():
                silent = time.monotonic() - self._heard[name] > _SILENT_SECONDS
                if silent and name not in self._connections and (peer := self._confirms_loss(host)):
                    message = f"{name} is lost: it answers neither this machine nor {peer}"
                    self.lost = name, message
                    break

    def _confirms_loss(self, host: Host) -> str | None:
        # The run's own hosts first: if they reach it, the job may well be healthy.
        witnesses = {**self.connections, **self._connections}
        name, connection = next(iter(witnesses.items()), (None, None))
        if connection is None:
            return None
        remote, address = Remote(connection, seconds=10), str(host.address)
        try:
            for _ in range(_CONFIRMATION_TRIES):
                if not remote.call(runtime.problem_reaching, address, JOB_SSH_PORT):
                    self._heard[host.name] = time.monotonic()
                    return None
                self._closed.wait(1)
        except ClusterctlError:
            return None
        return name
