"""A port on this machine's loopback that leads to one on a host's, over a checked connection."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator

import paramiko

from orchestrator.clients.ssh.connection import Connection
from orchestrator.errors import Unreachable
from orchestrator.util.parallel import within

_KEEPALIVE_SECONDS, _SILENT_SECONDS = 5, 20
_BLOCK_BYTES = 2**16
_BROKEN = (OSError, EOFError, paramiko.SSHException)


@contextlib.contextmanager
def forward_port(connection: Connection, remote_port: int, local_port: int) -> Iterator[None]:
    """As with `ssh -L`, a closed far port drops the client, and a dead link refuses it."""
    try:
        listener = socket.create_server(("127.0.0.1", local_port))
    except OSError as error:
        raise Unreachable(
            f"cannot open port {local_port}: {error.strerror}", "try again"
        ) from error
    closed = threading.Event()

    def close() -> None:
        closed.set()
        with contextlib.suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)  # wakes the thread that waits for a client
        listener.close()

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                _in_background(_serve, connection, listener.accept()[0], remote_port)

    def keep_alive() -> None:
        """A log's stream has no time limit, so a dead link has to end it to be noticed."""
        try:
            while not closed.wait(_KEEPALIVE_SECONDS):
                within(_SILENT_SECONDS, connection.require_answer)
        except Unreachable:
            close()
            connection.close()

    _in_background(accept)
    _in_background(keep_alive)
    try:
        yield
    finally:
        close()


def _in_background(function: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _serve(connection: Connection, client: socket.socket, remote_port: int) -> None:
    with client, contextlib.suppress(*_BROKEN):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection.forward("127.0.0.1", remote_port) as channel:
            _in_background(_copy, client, channel)
            _copy(channel, client)


def _copy(
    source: socket.socket | paramiko.Channel, target: socket.socket | paramiko.Channel
) -> None:
    with contextlib.suppress(*_BROKEN):
        while data := source.recv(_BLOCK_BYTES):
            target.sendall(data)
    with contextlib.suppress(*_BROKEN):
        target.shutdown(socket.SHUT_WR)
