"""Which files go from which host to which: for a mirror, and before a resume."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterable

from ..trainers.records import Checkpoint
from .holdings import Holdings


@dataclass(frozen=True)
class Copy:
    source: str
    target: str
    # The checkpoint's folder. The files are named from the run's.
    folder: str
    files: list[str]
    size: int


def for_mirror(held: Holdings, checkpoint: Checkpoint) -> list[Copy]:
    """A file that one host has goes to the next, so every host sends and receives as much."""
    hosts = list(held.listings)
    following = dict(zip(hosts, hosts[1:] + hosts[:1]))
    moves = [
        (holders[0], following[holders[0]], path)
        for path, holders in held.holders(checkpoint).items()
        if len(holders) == 1
    ]
    return _grouped(held, checkpoint, moves)


def for_restore(held: Holdings, checkpoint: Checkpoint, whole: bool) -> list[Copy]:
    """Every host gets all the files, or else those that it wrote."""
    manifest = held.manifest(checkpoint.folder)
    writers = manifest.writers if manifest else {}
    moves = []
    for path, holders in held.holders(checkpoint).items():
        for number, host in enumerate(held.listings):
            if host not in holders and (whole or host in writers.get(path.partition("/")[2], ())):
                moves.append((holders[number % len(holders)], host, path))
    return _grouped(held, checkpoint, moves)


def _grouped(
    held: Holdings, checkpoint: Checkpoint, moves: Iterable[tuple[str, str, str]]
) -> list[Copy]:
    sizes: dict[tuple[str, str], dict[str, int]] = {}
    for source, target, path in moves:
        sizes.setdefault((source, target), {})[path] = held.size(source, path)
    # Small files first, so that a copy with all its shards has its settings too.
    copies = [
        Copy(*pair, checkpoint.folder, sorted(files, key=files.__getitem__), sum(files.values()))
        for pair, files in sizes.items()
    ]
    # In this order, copies that run at the same time have different sources and targets.
    hosts = list(held.listings)
    return sorted(
        copies, key=lambda c: (hosts.index(c.target) - hosts.index(c.source)) % len(hosts)
    )


def lack_of_room(held: Holdings, checkpoint: Checkpoint) -> str | None:
    """A mirror must leave the trainer room for its next save."""
    manifest = held.manifest(checkpoint.folder)
    writers = manifest.writers if manifest else {}
    for copy in for_mirror(held, checkpoint):
        own = (file for file, hosts in writers.items() if copy.target in hosts)
        save = sum(held.size(copy.target, f"{checkpoint.folder}/{file}") for file in own)
        free = held.listings[copy.target].free_bytes
        if free < copy.size + save:
            needed = f"a copy and the next save need {(copy.size + save) / 1e9:.1f} GB"
            return f"{copy.target} has {free / 1e9:.1f} GB free, and {needed}"
    return None
