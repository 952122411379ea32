"""Copies files out of a host, and continues where an earlier copy of them broke off."""

from __future__ import annotations

import hmac
import json
import os
import socket
import sys
import time
from pathlib import Path
from typing import IO, Callable, Sequence, Tuple

from ..checkpoints.transfer import pump
from ..remote_call import report_progress
from .checkpoint_files import inside

START_MARKER = b"clusterctl-files\n"
_CALLER_SECONDS, _SILENCE_SECONDS, _PROGRESS_SECONDS = 60, 900, 5
# A file's name, and the size and checksum of what the receiver has of it.
Part = Tuple[str, int, str]


def _checksum(file: IO[bytes], size: int) -> str:
    return pump(b"", file, len, size).decode()


def held_parts(folder: str, names: Sequence[str]) -> list[Part]:
    parts = []
    for name in names:
        path = inside(folder, name)
        if path.exists():
            with path.open("rb") as file:
                size = path.stat().st_size
                parts.append((name, size, _checksum(file, size)))
        else:
            parts.append((name, 0, ""))
    return parts


def send(folder: str, parts: Sequence[Part], stream: IO[bytes], *, sums: bool = True) -> None:
    """A file starts again from its beginning unless the receiver has exactly that."""
    for name, held, checksum in parts:
        try:
            file = inside(folder, name).open("rb")
        except OSError as error:
            stream.write(json.dumps(f"{name}: {error.strerror}").encode() + b"\n")
            break
        with file:
            size = os.fstat(file.fileno()).st_size
            start = held if held <= size and _checksum(file, held) == checksum else 0
            file.seek(start)
            header = json.dumps([start, size, sums]).encode() + b"\n"
            stream.write(header)
            stream.write(pump(header, file, stream.write, size - start, sums=sums))
    stream.flush()


def receive(
    folder: str, names: Sequence[str], stream: IO[bytes], report: Callable[[int], None]
) -> None:
    """`report` gets the number of bytes that are there, every few seconds."""
    done, reported = 0, time.monotonic()

    def write(block: bytes) -> None:
        nonlocal done, reported
        done += file.write(block)
        if time.monotonic() - reported > _PROGRESS_SECONDS:
            reported = time.monotonic()
            report(done)

    for name in names:
        header = stream.readline()
        start, size, sums = _parse(header)
        path = inside(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.truncate(start)
            done += start
            if pump(header, stream, write, size - start, sums=sums) != stream.readline():
                raise OSError(f"the copy of {name} differs from the original")


def _parse(header: bytes) -> tuple[int, int, bool]:
    try:
        found = json.loads(header)
    except ValueError as error:
        raise OSError("the data ended early") from error
    if isinstance(found, str):
        raise OSError(found)
    return found[0], found[1], found[2]


def send_over_ssh(folder: str, parts: list[Part]) -> None:
    """SSH checks every byte itself."""
    sys.stdout.buffer.write(START_MARKER)
    send(folder, parts, sys.stdout.buffer, sums=False)


def offer(folder: str, names: list[str], address: str, token: str) -> int:
    """Leaves a process that sends these files once, to whoever has the token. Returns its port.

    The hosts have no SSH to each other, and by way of the user's machine this could take hours.
    """
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.create_server((address, 0), family=family) as listener:
        if os.fork():
            return int(listener.getsockname()[1])
        try:
            os.setsid()
            for stream in range(3):
                os.dup2(os.open(os.devnull, os.O_RDWR), stream)
            with _caller(listener, token) as link, link.makefile("rwb") as both_ways:
                listener.close()
                link.settimeout(_SILENCE_SECONDS)
                held = json.loads(both_ways.readline())
                send(folder, [each for each in held if each[0] in names], both_ways)  # type: ignore[arg-type]
        finally:
            os._exit(0)


def _caller(listener: socket.socket, token: str) -> socket.socket:
    deadline = time.monotonic() + _CALLER_SECONDS
    while True:
        listener.settimeout(max(deadline - time.monotonic(), 0))
        link, _ = listener.accept()
        link.settimeout(5)
        try:
            if hmac.compare_digest(link.recv(len(token), socket.MSG_WAITALL), token.encode()):
                return link
        except OSError:
            pass
        link.close()


def fetch(folder: str, names: list[str], address: str, port: int, token: str) -> None:
    """Takes what `offer` holds out on another host."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    link = socket.create_connection((address, port), timeout=_SILENCE_SECONDS)
    with link, link.makefile("rb") as stream:
        link.sendall(token.encode())
        link.sendall(json.dumps(held_parts(folder, names)).encode() + b"\n")
        receive(folder, names, stream, lambda done: report_progress(str(done)))
