"""What taking results home needs of a disk: sizes, links, drafts, and removing a run."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from .checkpoint_files import OWN_PREFIX, OWNER, inside


@dataclass(frozen=True)
class File:
    size: int
    time: float


@dataclass(frozen=True)
class Room:
    free_bytes: int
    total_bytes: int
    # None where the system does not say.
    memory_bytes: int | None


@dataclass(frozen=True)
class Contents:
    exists: bool
    owner: str | None
    size: int


def list_files(folder: str) -> dict[str, File]:
    """By path within it. Root reads them, so links are left out."""
    found = {}
    for inner, _, names in os.walk(folder):
        for path in (Path(inner, name) for name in names if not name.startswith(OWN_PREFIX)):
            with contextlib.suppress(FileNotFoundError):
                if path.is_file() and not path.is_symlink():
                    stat = path.stat()
                    found[str(path.relative_to(folder))] = File(stat.st_size, stat.st_mtime)
    return found


def room(folder: str) -> Room:
    path = Path(folder)
    disk = shutil.disk_usage(next(each for each in (path, *path.parents) if each.exists()))
    facts = Path("/proc/meminfo")
    available = re.search(r"MemAvailable:\s*(\d+)", facts.read_text()) if facts.exists() else None
    return Room(disk.free, disk.total, int(available[1]) * 1024 if available else None)


def contents(folder: str) -> Contents:
    mark = Path(folder, OWNER)
    owner = mark.read_text(errors="replace")[:200] if mark.is_file() else None
    return Contents(Path(folder).exists(), owner, *sizes([folder]))


def sizes(folders: list[str]) -> list[int]:
    return [sum(file.size for file in list_files(folder).values()) for folder in folders]


def link(source: str, names: list[str], target: str) -> None:
    """A second name takes no room, and keeps a file whatever becomes of the first."""
    for name in names:
        old, new = inside(source, name), inside(target, name)
        new.parent.mkdir(parents=True, exist_ok=True)
        if new.exists() and new.samefile(old):
            continue
        new.unlink(missing_ok=True)
        try:
            os.link(old, new)
        except OSError:  # another disk, or one without links
            shutil.copyfile(old, new)


def remove(folder: str) -> None:
    # On a shared disk, another host may be removing it too.
    shutil.rmtree(folder, ignore_errors=True)
    if Path(folder).exists():
        shutil.rmtree(folder)


def keep_only(folder: str, name: str) -> None:
    for each in Path(folder).glob("*"):
        if each.name != name:
            remove(str(each))


def draft_of(folder: str) -> str:
    return str(Path(folder).with_name(f".{Path(folder).name}.part"))


def is_taken(folder: str) -> bool:
    path = Path(folder)
    return path.exists() and not (path.is_dir() and not any(path.iterdir()))


def publish(folder: str, names: list[str], texts: dict[str, str]) -> None:
    """Gives the draft its name, with just these files and texts in it."""
    draft = Path(draft_of(folder))
    for name in set(list_files(str(draft))) - set(names):
        (draft / name).unlink()
    for name, text in texts.items():
        (draft / name).write_text(text, encoding="utf-8")
    for path in (draft, *draft.rglob("*")):
        if os.geteuid() == 0 and "SUDO_UID" in os.environ:
            os.chown(path, int(os.environ["SUDO_UID"]), int(os.environ["SUDO_GID"]))
    draft.rename(folder)
