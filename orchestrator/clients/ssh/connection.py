"""One SSH connection to each host, all opened at once."""

import contextlib
import logging
import shlex
import socket
import tarfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

import paramiko
from paramiko.common import OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED

from orchestrator.clients.ssh.keys import load_key, parse_key
from orchestrator.clients.ssh.known_hosts import HostKeys
from orchestrator.clients.ssh.openssh import ssh_command
from orchestrator.errors import BadInput, ClusterctlError, Unreachable
from orchestrator.models.cluster import Login
from orchestrator.util.parallel import Failures, try_each

_STEP_SECONDS = 8
LOGIN_SECONDS = 11
_BLOCK_BYTES = 2**22

# paramiko logs a traceback for failures that are also raised.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Output:
    status: int
    raw: bytes
    stderr: str

    @property
    def stdout(self) -> str:
        return self.raw.decode(errors="replace")


@contextlib.contextmanager
def _closing_after(seconds: float, channel: paramiko.Channel) -> Iterator[None]:
    """paramiko waits for a command's start and for its status whatever the channel's timeout."""
    late = threading.Event()

    def close() -> None:
        late.set()
        # The waiter is woken before the host is told, so the connection may be gone by then.
        with contextlib.suppress(OSError, EOFError):
            channel.close()

    timer = threading.Timer(seconds, close)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if late.is_set():
            raise TimeoutError


def _read_output(channel: paramiko.Channel, take_line: Callable[[bytes], bool] | None) -> bytes:
    if take_line is None:
        # paramiko's file takes 8 KB at a time, and moves all the rest of its buffer each time.
        return b"".join(iter(lambda: channel.recv(_BLOCK_BYTES), b""))
    lines = cast(Iterable[bytes], channel.makefile("rb"))
    return b"".join(line for line in lines if not take_line(line))


@dataclass(frozen=True)
class _Input:
    """paramiko's own file prints a traceback if it is collected together with a tar archive."""

    channel: paramiko.Channel

    def write(self, data: bytes) -> int:
        self.channel.sendall(data)
        return len(data)


class Connection:
    def __init__(self, transport: paramiko.Transport, login: Login) -> None:
        self._transport = transport
        # Names the one key that worked.
        self.login = login

    def run(
        self,
        *argv: str,
        feed: Callable[[IO[bytes]], object] | None = None,
        timeout: float = 40,
        take_line: Callable[[bytes], bool] | None = None,
    ) -> Output:
        """`feed` writes the command's standard input, and `timeout` limits a silence.

        `take_line` sees each line of output as it comes, and those that it takes are not kept.
        """
        try:
            with self._transport.open_session(timeout=_STEP_SECONDS) as channel:
                channel.settimeout(timeout)
                with _closing_after(timeout, channel):
                    channel.exec_command(shlex.join(argv))
                # A command that is missing or gives up closes its input; its status says why.
                with contextlib.suppress(OSError):
                    if feed:
                        feed(cast(IO[bytes], _Input(channel)))
                with contextlib.suppress(OSError):
                    channel.shutdown_write()
                stdout = _read_output(channel, take_line)
                stderr = channel.makefile_stderr("rb").read()
                with _closing_after(timeout, channel):
                    status = channel.recv_exit_status()
        except (OSError, EOFError, paramiko.SSHException) as error:
            cause = str(error) or f"no answer within {timeout:g} s"
            raise Unreachable(f"`{argv[0]}` broke off: {cause}", "check the host") from error
        return Output(status, stdout, stderr.decode(errors="replace"))

    def openssh(self, argv: Sequence[str], known_hosts: Path) -> list[str]:
        """The command by which OpenSSH runs `argv` on the same host."""
        return ssh_command(self.login, known_hosts, argv)

    def unpack(self, files: Mapping[str, Path], folder: str) -> Output:
        """Copies files, keyed by their relative names, into a folder on the host, as root."""
        unreadable: list[OSError] = []

        def archive(stream: IO[bytes]) -> None:
            with tarfile.open(fileobj=stream, mode="w|", dereference=True, bufsize=1 << 20) as tar:
                for name, path in files.items():
                    try:
                        tar.add(path, name)
                    except OSError as error:
                        unreadable.append(error)
                        return

        done = self.run(
            *("sudo", "-n", "tar", "-xf", "-", "--no-same-owner", "-C", folder),
            feed=archive,
            timeout=300,
        )
        # tar can take a stream that ends between two files for a whole one.
        return Output(1, b"", done.stderr or str(unreadable[0])) if unreadable else done

    def forward(self, host: str, port: int) -> paramiko.Channel:
        return self._transport.open_channel(
            "direct-tcpip", (host, port), ("", 0), timeout=_STEP_SECONDS
        )

    @contextlib.contextmanager
    def into_container(self, port: int, key_text: str) -> Iterator["Connection"]:
        """Logs in to an sshd on the host's loopback. Every container makes a new host key."""
        key = parse_key(key_text, "the dstack user's key")
        if isinstance(key, str):
            raise Unreachable(key, "see the dstack server's log")
        with contextlib.ExitStack() as stack:
            try:
                transport = stack.enter_context(paramiko.Transport(self.forward("127.0.0.1", port)))
                transport.start_client(timeout=_STEP_SECONDS)
                transport.auth_publickey("root", key)
            except (OSError, EOFError, paramiko.SSHException) as error:
                raise Unreachable(
                    f"cannot enter its container: {error}", "check the host"
                ) from error
            yield Connection(transport, self.login)

    def allows_forwarding(self) -> bool:
        try:
            self.forward("127.0.0.1", self.login.port).close()
        except paramiko.ChannelException as error:
            return bool(error.code != OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED)
        except paramiko.SSHException:
            return True  # no answer is not a refusal
        return True

    def require_answer(self) -> None:
        """A round trip that starts no process. It waits for as long as the connection lasts."""
        with contextlib.suppress(OSError, EOFError, paramiko.SSHException):
            self._transport.global_request("keepalive@openssh.com", wait=True)
        if not self._transport.is_active():
            raise Unreachable("the connection closed", "check the host")

    def close(self) -> None:
        self._transport.close()


@contextlib.contextmanager
def connect_all(
    logins: Mapping[str, Login], known_hosts: Path
) -> Iterator[tuple[dict[str, Connection], Failures]]:
    jumps: dict[Login, Connection | ClusterctlError] = {}
    jump_locks = {login.jump: threading.Lock() for login in logins.values() if login.jump}
    opened: list[Connection] = []

    def through(jump: Login) -> Connection:
        """Hosts behind one jump host share the connection to it."""
        with jump_locks[jump]:
            if jump not in jumps:
                try:
                    jumps[jump] = connect(jump)
                except ClusterctlError as error:
                    jumps[jump] = type(error)(f"the jump host: {error}", error.hint)
        found = jumps[jump]
        if isinstance(found, ClusterctlError):
            raise found
        return found

    def connect(login: Login) -> Connection:
        connection = _log_in(login, through(login.jump) if login.jump else None, known_hosts)
        opened.append(connection)
        return connection

    try:
        yield try_each(logins, connect, LOGIN_SECONDS)
    finally:
        for connection in reversed(opened):
            connection.close()


def _log_in(login: Login, jump: Connection | None, known_hosts: Path) -> Connection:
    host_keys = HostKeys(known_hosts, login)
    loaded = {path: load_key(path) for path in login.identity_files}
    keys = {path: key for path, key in loaded.items() if isinstance(key, paramiko.PKey)}
    unusable = [reason for reason in loaded.values() if isinstance(reason, str)]
    key_hint = "name a key that the host accepts with --key FILE; ssh-copy-id installs one"
    if not keys:
        raise BadInput("; ".join(unusable), key_hint)
    with contextlib.ExitStack() as on_failure:
        try:
            address = (login.hostname, login.port)
            link = jump.forward(*address) if jump else _open_socket(address)
            transport = on_failure.enter_context(paramiko.Transport(link))
            transport.banner_timeout = transport.auth_timeout = _STEP_SECONDS
            _prefer_known_key_types(transport, host_keys.known_types())
            transport.start_client(timeout=_STEP_SECONDS)
            host_keys.verify(transport.get_remote_server_key())
            for path, key in keys.items():
                with contextlib.suppress(paramiko.AuthenticationException):
                    transport.auth_publickey(login.user, key)
                if transport.is_authenticated():
                    on_failure.pop_all()
                    transport.set_keepalive(20)  # a check can outlast a firewall's patience
                    used = {"identity_files": (path,), "jump": jump and jump.login}
                    return Connection(transport, login.model_copy(update=used))
        except (OSError, EOFError, paramiko.SSHException) as error:
            cause = getattr(error, "strerror", None) or str(error) or "the connection closed"
            raise Unreachable(
                f"cannot reach {login}: {cause}", "check the address and port, and that sshd runs"
            ) from error
    refused = f"{login} refused the key {', '.join(keys)}"
    raise Unreachable("; ".join([refused, *unusable]), f"check the user, or {key_hint}")


def _open_socket(address: tuple[str, int]) -> socket.socket:
    link = socket.create_connection(address, _STEP_SECONDS)
    # Each request is a few small packets, and Nagle's algorithm would hold back all but the first.
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def _prefer_known_key_types(transport: paramiko.Transport, known: set[str]) -> None:
    """A host has a key of each type, and one that is not on file would look like a change."""
    options = transport.get_security_options()
    offered: Sequence[str] = options.key_types
    options.key_types = sorted(
        offered, key=lambda kind: ("ssh-rsa" if kind.startswith("rsa-sha2") else kind) not in known
    )


Connections = Mapping[str, Connection]
