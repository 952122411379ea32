"""Reads files under /sys and /proc, or under a copy of them. What cannot be read is empty."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Callable, List

ReadFiles = Callable[[List[Path]], List[bytes]]


def read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:  # sysfs answers EINVAL for an empty GID slot or the speed of a dead link
        return ""


def read_bytes(paths: list[Path]) -> list[bytes]:
    def content(path: Path) -> bytes:
        try:
            return path.read_bytes()
        except OSError:
            return b""

    return [content(path) for path in paths]


def is_file(path: Path | str) -> bool:
    return os.path.isfile(path)  # noqa: PTH113  (Path.is_file raises on EACCES)


def read_properties(path: Path) -> dict[str, int]:
    """A file with a name and a number on each line."""
    pairs = re.findall(r"^(\w+):? ([0-9]{1,20})\s*$", read(path), re.MULTILINE)
    return {name: int(number) for name, number in pairs}


def read_hex(path: Path) -> str:
    return read(path).lower().replace("0x", "")


def leading_number(text: str) -> float | None:
    match = re.match(r"[0-9]{1,20}(\.[0-9]+)?", text)
    return float(match[0]) if match else None


def whole_number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,20}", text) else None


def children(folder: Path) -> list[Path]:
    def natural(path: Path) -> list[str]:
        return [part.zfill(8) for part in re.split(r"(\d+)", path.name)]

    try:
        return sorted(folder.iterdir(), key=natural)
    except OSError:
        return []


def resolve(root: Path, path: Path) -> Path:
    """Follows symbolic links as if `root` were `/`, so an absolute link stays inside it."""
    pending, current = list(path.relative_to(root).parts), root
    for _ in range(256):  # bounds a loop of links
        if not pending:
            break
        part = pending.pop(0)
        if part == "/":
            current = root
        elif part == "..":
            current = root if current == root else current.parent
        elif os.path.islink(current / part):  # noqa: PTH114  (Path.is_symlink raises on EACCES)
            pending[:0] = Path(os.readlink(current / part)).parts
        else:
            current /= part
    return current
