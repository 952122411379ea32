"""The keeper's process in the first node's container. The supervisor calls this over SSH."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import hashlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Iterator, Sequence

from ..colours import strip_colours
from ..container import STATE
from ..remote_call import ANSWER_MARKER
from . import peers
from .copies import Copy
from .service import Report, Service, Settings

_MAX_LINE = 2**20


class ThisContainer:
    def __init__(self, settings: Settings, state: Path) -> None:
        self._settings, self._state, self._offset = settings, state, 0
        self.disks = peers.Peers(settings.folder, settings.hosts)

    def copy(self, copies: Sequence[Copy]) -> None:
        self.disks.copy(copies)

    def new_lines(self) -> Iterator[str]:
        with contextlib.suppress(OSError), Path(self._settings.log_file).open("rb") as log:
            log.seek(self._offset)
            while (line := log.readline(_MAX_LINE)).endswith(b"\n") or len(line) == _MAX_LINE:
                self._offset += len(line)
                yield from strip_colours(line.decode(errors="replace")).splitlines()

    def changes(self) -> object:
        with contextlib.suppress(OSError):
            return {
                each.name: each.stat().st_mtime_ns for each in os.scandir(self._settings.folder)
            }
        return None

    def is_finishing(self) -> bool:
        return (self._state / "finish").exists()

    def report(self, report: Report) -> None:
        draft = self._state / "report.draft"
        draft.write_text(json.dumps(dataclasses.asdict(report)))
        draft.replace(self._state / "report")

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


def _is_running(state: Path) -> bool:
    with (state / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _stored_settings(state: Path) -> Settings:
    return Settings(**json.loads((state / "settings").read_text()))


def _stop(state: Path) -> None:
    while _is_running(state):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(int((state / "pid").read_text()), signal.SIGKILL)
        time.sleep(0.1)


def _start(state: Path, text: str) -> None:
    """Leaves the keeper of this same job alone, and replaces that of another."""
    if _is_running(state) and _stored_settings(state).job_id == json.loads(text)["job_id"]:
        return
    _stop(state)
    for name in ("report", "finish"):
        (state / name).unlink(missing_ok=True)
    (state / "settings").write_text(text)
    # The keeper inherits this lock, so it counts as running for exactly as long as it lives.
    with (state / "lock").open("a") as lock, (state / "log").open("w") as log:
        fcntl.flock(lock, fcntl.LOCK_EX)
        keeper = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.main", "keep", json.loads(text)["folder"]],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
        (state / "pid").write_text(str(keeper.pid))


def _status(state: Path) -> dict[str, object]:
    is_running, report = _is_running(state), Report()
    with contextlib.suppress(FileNotFoundError):
        report = Report(**json.loads((state / "report").read_text()))
    with contextlib.suppress(FileNotFoundError):
        if not is_running and (said := (state / "log").read_text(errors="replace").strip()):
            report.problem = f"the keeper crashed: {said.splitlines()[-1]}"
    return {"is_running": is_running, "report": dataclasses.asdict(report)}


def main(action: str, *arguments: str) -> None:
    if action in ("call", "send", "receive"):
        peers.answer(action, *arguments)
        return
    # One keeper a run, since the next run may get these containers while this one's finishes.
    state = STATE / "keepers" / hashlib.sha256(arguments[0].encode()).hexdigest()
    state.mkdir(parents=True, exist_ok=True)
    if action == "keep":
        os.nice(10)  # reading a noisy log takes a whole core, and the trainer comes first
        settings = _stored_settings(state)
        Service(settings, ThisContainer(settings, state)).run()
        return
    if action == "start":
        _start(state, sys.stdin.read())
    elif action == "stop":
        _stop(state)
    elif action == "finish":
        (state / "finish").touch()
    print(ANSWER_MARKER + json.dumps(_status(state)))


if __name__ == "__main__":
    main(*sys.argv[1:])
