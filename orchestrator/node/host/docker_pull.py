"""Runs `docker pull` on a host, and reports how far it has got."""

from __future__ import annotations

import os
import pty
import pwd
import re
import select
import subprocess
import time
from pathlib import Path

from ..remote_call import report_progress
from .limited import run

# A pull may take any time, as long as it moves.
STALL_SECONDS = 600
_REPORT_SECONDS = 2
_SOCKET = Path("/var/run/docker.sock")
# Docker's containerd store shows a clock while it unpacks a layer, whether or not that moves.
_UNPACKING, _UNPACK_SECONDS = re.compile(r"Extracting +(\d+) ?s"), 3600
_CURSOR_MOVES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LAYER = re.compile(r"([0-9a-f]{12}): (.*)")
_DOWNLOADED = re.compile(r"Downloading .*?([\d.]+) ?([kMGT]?)B/ *([\d.]+) ?([kMGT]?)B")
_UNITS = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_PRESENT = ("Pull complete", "Already exists")
_ARRIVED = ("Verifying Checksum", "Download complete", "Extracting", *_PRESENT)


class PullProgress:
    """Reads what `docker pull` draws on a terminal, in pieces of any size."""

    def __init__(self) -> None:
        self._unfinished = ""
        self._states: dict[str, str] = {}
        self._received: dict[str, float] = {}
        self._sizes: dict[str, float] = {}
        self._seen: set[str] = set()
        self.last_message = ""

    @property
    def moves(self) -> int:
        """The containerd store draws a download that stands still again, ten times a second."""
        return len(self._seen)

    def feed(self, text: str) -> None:
        *lines, self._unfinished = re.split(r"[\r\n]", self._unfinished + text)
        for line in filter(None, (_CURSOR_MOVES.sub("", each).strip() for each in lines)):
            clock = _UNPACKING.search(line)
            if not clock or int(clock[1]) <= _UNPACK_SECONDS:
                self._seen.add(line)
            layer = _LAYER.fullmatch(line)
            if layer is None:
                self.last_message = line
                continue
            name, state = layer.groups()
            self._states[name] = state
            if amounts := _DOWNLOADED.match(state):
                self._received[name] = float(amounts[1]) * _UNITS[amounts[2]]
                self._sizes[name] = float(amounts[3]) * _UNITS[amounts[4]]
            elif state.startswith(_ARRIVED):
                self._received[name] = self._sizes.get(name, 0)

    def __str__(self) -> str:
        if not self._states:
            return "asking the registry"
        unpacked = sum(state.startswith(_PRESENT) for state in self._states.values())
        gigabytes = sum(self._received.values()) / 1e9
        return f"{gigabytes:.1f} GB received, {unpacked} of {len(self._states)} layers unpacked"


class _Stalled(Exception):
    pass


def pull(reference: str) -> str:
    """What went wrong, or nothing."""
    problems = []
    try:
        for docker in _logins():
            problems.append(_pull_once([*docker, "pull", reference]))
            if not problems[-1]:
                return ""
    except _Stalled as error:
        return str(error)
    # Root's "unauthorized" alone would hide why the pull with a good login failed.
    return "; as root: ".join(dict.fromkeys(problems))


def _logins() -> list[list[str]]:
    """`docker login` stores under the user's home, and `sudo docker login` under root's.

    The user's is tried as that user, because a credential helper reads that user's own files, and
    root may not read a home on NFS. The socket's group lets the user reach root's Docker.
    """
    name = os.environ.get("SUDO_USER", "root")
    if name == "root" or not _SOCKET.exists():
        return [["docker"]]
    user = pwd.getpwnam(name)
    groups = sorted({*os.getgrouplist(name, user.pw_gid), _SOCKET.stat().st_gid})
    as_user = [
        *("setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}"),
        f"--groups={','.join(map(str, groups))}",
        *("env", f"HOME={user.pw_dir}", f"USER={name}", f"LOGNAME={name}"),
    ]
    if run(*as_user, "test", "-e", f"{user.pw_dir}/.docker/config.json").returncode:
        return [["docker"]]
    # The user's own context may name a rootless Docker, which dstack does not use.
    return [[*as_user, "docker", "--context=default"], ["docker"]]


def _pull_once(command: list[str]) -> str:
    # Docker shows byte counts only on a terminal.
    terminal, docker_side = pty.openpty()
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=docker_side, stderr=docker_side
    )
    os.close(docker_side)
    try:
        progress = _follow(terminal)
        status = process.wait(STALL_SECONDS)
    finally:
        process.kill()
        os.close(terminal)
    if status:
        return progress.last_message or f"docker pull ended with status {status}"
    return ""


def _follow(terminal: int) -> PullProgress:
    progress = PullProgress()
    moved = reported = time.monotonic()
    while time.monotonic() - moved < STALL_SECONDS:
        if select.select([terminal], [], [], min(_REPORT_SECONDS, STALL_SECONDS))[0]:
            moves = progress.moves
            try:
                progress.feed(os.read(terminal, 65536).decode(errors="replace"))
            except OSError:  # how a terminal says that its other side is closed
                progress.feed("\n")
                return progress
            if progress.moves > moves:
                moved = time.monotonic()
        if time.monotonic() - reported >= _REPORT_SECONDS:
            report_progress(str(progress))
            reported = time.monotonic()
    raise _Stalled(f"the pull stood still for {STALL_SECONDS} s: {progress}")
