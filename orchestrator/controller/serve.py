"""The controller's end of one SSH session: it calls what a command asks for, and answers."""

import contextlib
import importlib
import logging
import os
import queue
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from typing import IO, Any

from orchestrator.controller import release, wire
from orchestrator.errors import BadInput, ClusterctlError, Failed

_SILENT_SECONDS = 6 * wire.PING_SECONDS
_answers: list[IO[bytes]] = []
_writing = threading.Lock()


def _send(kind: str, value: object) -> None:
    data = wire.pack((kind, value))
    # If the caller has gone, the end of its requests interrupts the work.
    with _writing, contextlib.suppress(BrokenPipeError):
        _answers[0].write(data)
        _answers[0].flush()


def emit(item: object) -> None:
    """Hands the caller something before the result."""
    _send("item", item)


def emit_all(function: Callable[..., Iterable[object]], *arguments: object) -> None:
    for item in function(*arguments):
        emit(item)


def hold(
    function: Callable[..., contextlib.AbstractContextManager[object]], *arguments: object
) -> None:
    """Stays inside the context until the session ends."""
    with function(*arguments) as value:
        emit(value)
        while True:
            time.sleep(60)


class _ToCaller(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _send("log", (record.levelno, record.getMessage()))


def _answer(function: Callable[..., object], arguments: Any) -> None:
    try:
        _send("result", function(*arguments))
    except (ClusterctlError, TimeoutError) as error:
        _send("error", error)
    except Exception as error:
        if isinstance(error, OSError) and error.filename is not None:
            _send("error", BadInput.from_os_error(error))
        else:
            message = f"clusterctl crashed on the controller:\n{traceback.format_exc()}"
            _send("error", Failed(message.rstrip(), "run the command again"))


def _listen(stream: IO[bytes], requests: "queue.Queue[Any]") -> None:
    """A caller that has gone, or fallen silent, is taken to have pressed Ctrl-C."""
    try:
        while True:
            signal.alarm(_SILENT_SECONDS)
            if request := wire.read_request(stream):
                requests.put(request)
    finally:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def serve(user: str) -> None:
    os.environ["LOGNAME"] = user
    # The programs that are started here must not read or write the session.
    incoming = os.fdopen(os.dup(0), "rb")
    _answers.append(os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    os.chdir("/")
    _answers[0].write(b"\n" + wire.GREETING + release.version().encode() + b"\n")
    _answers[0].flush()
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, signal.default_int_handler)
    log = logging.getLogger("orchestrator")
    log.handlers, log.propagate = [_ToCaller()], False
    log.setLevel(logging.INFO)
    with contextlib.suppress(KeyboardInterrupt):
        # While the caller is still busy with its own imports.
        importlib.import_module("orchestrator.api.runs")
        requests: queue.Queue[Any] = queue.Queue()
        threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()
        while True:
            _answer(*requests.get())
