"""A process's descendants and their states. These reads return even if a process is stuck."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Entry:
    pid: int
    parent: int
    name: str
    # The letter that `ps` shows.
    state: str
    # In clock ticks since boot.
    started: int


def family_of(root: int) -> list[Entry]:
    """The root's descendants, oldest first, and a parent before its children."""
    children: dict[int, list[Entry]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            before, _, after = (folder / "stat").read_text(errors="replace").rpartition(")")
            fields = after.split()
            name = before.partition("(")[2]
            entry = Entry(int(folder.name), int(fields[1]), name, fields[0], int(fields[19]))
            children.setdefault(entry.parent, []).append(entry)
    family = children.pop(root, [])
    for entry in family:  # grows as it is read
        family.extend(children.pop(entry.pid, []))
    return sorted(family, key=lambda entry: entry.started)


def innermost_pid(pid: int) -> int:
    """The process's id inside its container."""
    status = Path(f"/proc/{pid}/status").read_text(errors="replace")
    return int(re.findall(r"^NSpid:.*?(\d+)$", status, re.MULTILINE)[0])


def held_threads(pid: int) -> set[tuple[str, ...]]:
    """Those in an uninterruptible wait or under a debugger: folder, state and context switches.

    So a thread that is in two such sets has not run in between.
    """
    held = set()
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                status = (thread / "status").read_text(errors="replace")
                for state in re.findall(r"^State:\s+([Dt])", status, re.MULTILINE):
                    held.add((str(thread), state, *re.findall(r"switches:\s+(\d+)", status)))
    return held


def kernel_function(thread_folder: str) -> str:
    """Where the thread waits. Empty if the kernel does not say."""
    with contextlib.suppress(OSError):
        name = Path(thread_folder, "wchan").read_text()
        if name != "0":
            return name
    return ""
