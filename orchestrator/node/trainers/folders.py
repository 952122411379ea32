"""Reads the hosts' listings of a checkpoint folder as one."""

from __future__ import annotations

import re
from typing import Iterable, Mapping, Sequence

from ..host.checkpoint_files import Listing

Files = Mapping[str, bool]
# Training state, which an exported model or a user's own folder does not have.
STATE_FILE = re.compile(
    r"(_rank_[0-9]+\.pt|\.distcp|(^|/)(\.metadata|data\.pt|optimizer\.pt|rng_state[_0-9]*\.pth))$"
)


def merged_folders(listings: Sequence[Listing]) -> dict[str, Files]:
    """A file counts as whole if it is so on any host."""
    folders: dict[str, dict[str, bool]] = {}
    for listing in listings:
        for name, files in listing.folders.items():
            merged = folders.setdefault(name, {})
            merged.update({file: whole or merged.get(file, False) for file, whole in files.items()})
    return dict(folders)


def numbered_folders(listings: Sequence[Listing], prefix: str) -> list[tuple[int, str, Files]]:
    """Each folder of training state whose name is the prefix and a number, in that order."""
    pattern = re.compile(re.escape(prefix) + "([0-9]{1,12})")
    found = [
        (int(match[1]), name, files)
        for name, files in merged_folders(listings).items()
        if (match := pattern.fullmatch(name)) and any(map(STATE_FILE.search, files))
    ]
    return sorted(found, key=lambda each: each[0])


def missing_files(files: Files, needed: Iterable[str]) -> str | None:
    missing = [file for file in needed if not files.get(file)]
    more = f", and {len(missing) - 1} more" if missing[1:] else ""
    return f"it lacks a whole {missing[0]}{more}" if missing else None
