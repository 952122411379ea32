"""The keeper's requests to the run's containers, and their answers to them."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import shlex
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

from ..host import checkpoint_files
from ..peers import SSH
from ..remote_call import ANSWER_MARKER
from . import transfer
from .copies import Copy
from .keeper import KeeperError

_SCRIPT = str(Path(__file__).with_name("keeper.sh"))
# A server's CPU does AES-GCM faster than OpenSSH's first choice.
_CIPHERS = "-oCiphers=aes128-gcm@openssh.com,aes128-ctr,chacha20-poly1305@openssh.com"
# Removing hundreds of gigabytes takes a while, and a copy may be as slow as 5 MB/s.
_CALL_SECONDS, _SLOWEST_BYTES_PER_SECOND = 900, 5e6


def _command(address: str, action: str, *arguments: str) -> list[str]:
    return [*SSH, _CIPHERS, address, shlex.join(["/bin/sh", _SCRIPT, action, *arguments])]


class Peers:
    def __init__(self, folder: str, addresses: Mapping[str, str]) -> None:
        self._folder, self._addresses = folder, addresses
        self.hosts = list(addresses)

    def call(
        self, function: Callable[..., Any], arguments: Mapping[str, Sequence[object]]
    ) -> dict[str, Any]:
        def call(host: str) -> Any:
            if len(self.hosts) == 1:  # dstack sets up no SSH for a task of one node
                try:
                    return function(self._folder, *arguments[host])
                except OSError as error:
                    raise KeeperError(f"{host}: {error}") from error
            request = [function.__name__, self._folder, *arguments[host]]
            answer = self._ask(host, "call", request, _CALL_SECONDS)
            is_listing = function is checkpoint_files.list_checkpoints
            return checkpoint_files.Listing(**answer) if is_listing else answer

        with ThreadPoolExecutor(max_workers=64) as pool:
            return dict(zip(arguments, pool.map(call, arguments)))

    def copy(self, copies: Sequence[Copy]) -> None:
        def copy(each: Copy) -> None:
            request = [self._addresses[each.target], self._folder, each.folder, each.files]
            seconds = _CALL_SECONDS + each.size / _SLOWEST_BYTES_PER_SECOND
            self._ask(each.source, "send", request, seconds)

        with ThreadPoolExecutor(max_workers=len(self.hosts)) as pool:
            list(pool.map(copy, copies))

    def _ask(self, host: str, action: str, request: object, seconds: float) -> Any:
        """The input stays open, and its end tells the other side that this keeper is gone."""
        with subprocess.Popen(
            _command(self._addresses[host], action),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
        ) as process:
            assert process.stdin and process.stdout
            timer = threading.Timer(seconds, process.kill)
            timer.start()
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(json.dumps(request).encode() + b"\n")
            output = process.stdout.read().decode(errors="replace")
            timer.cancel()
        before, marker, answer = output.partition(ANSWER_MARKER)
        if not marker or process.returncode:
            raise KeeperError(f"{host}: {(before.strip() or 'no answer').splitlines()[-1]}")
        return json.loads(answer.partition("\n")[0])


def answer(action: str, *arguments: str) -> None:
    os.nice(10)  # the trainer comes first
    try:
        if action == "receive":
            transfer.receive(arguments[0], arguments[1], sys.stdin.buffer)
            return
        request = json.loads(sys.stdin.buffer.readline())
        threading.Thread(target=_exit_with_caller, daemon=True).start()
        result = _send(*request) if action == "send" else _call(*request)
    except OSError as error:
        raise SystemExit(str(error)) from error
    print(ANSWER_MARKER + json.dumps(result, default=dataclasses.asdict))


def _exit_with_caller() -> None:
    os.read(0, 1)
    os._exit(1)


def _call(name: str, *arguments: object) -> object:
    return getattr(checkpoint_files, name)(*arguments)


def _send(target: str, run_folder: str, checkpoint: str, files: list[str]) -> object:
    command = _command(target, "receive", run_folder, checkpoint)
    receiver = subprocess.Popen(command, stdin=subprocess.PIPE)
    assert receiver.stdin
    # A receiver that has given up says why itself.
    with contextlib.suppress(BrokenPipeError), receiver.stdin:
        transfer.send(run_folder, files, receiver.stdin)
    if receiver.wait():
        raise SystemExit(receiver.returncode)
    return None
