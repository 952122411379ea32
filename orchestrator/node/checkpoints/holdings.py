"""A run's checkpoints over all of its hosts, and which host holds which file."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Callable, List, Mapping, Sequence

from ..host.checkpoint_files import Listing
from ..host.checkpoint_manifest import Manifest
from ..trainers.folders import STATE_FILE, merged_folders, missing_files
from ..trainers.records import Checkpoint

Finder = Callable[[Sequence[Listing]], List[Checkpoint]]
_SAME_SAVE_SECONDS = 600


class Holdings:
    def __init__(self, listings: Mapping[str, Listing], find: Finder) -> None:
        self._needed: dict[str, dict[str, int]] = {}
        self._manifests: dict[str, Manifest] = {}
        for listing in listings.values():
            for folder, sizes in listing.needed_sizes.items():
                self._needed.setdefault(folder, {}).update(sizes)
            for folder, text in listing.manifests.items():
                manifest, other = Manifest.parse(text), self._manifests.get(folder)
                if manifest and (other is None or other.healthy is None):
                    self._manifests[folder] = manifest
        self.listings = {host: self._with_short_files(each) for host, each in listings.items()}
        self._find = find
        merged = merged_folders(list(self.listings.values()))
        # Oldest first.
        self.checkpoints = [
            replace(each, flaw=each.flaw or self._lack(each.folder, merged.get(each.folder, {})))
            for each in find(list(self.listings.values()))
        ]
        self.complete = [each for each in self.checkpoints if not each.flaw]

    def _with_short_files(self, listing: Listing) -> Listing:
        folders = {name: dict(files) for name, files in listing.folders.items()}
        for name, sizes in listing.sizes.items():
            for file, least in self._needed.get(name, {}).items():
                if sizes.get(file, least) < least:
                    folders[name][file] = False
        return replace(listing, folders=folders)

    def _lack(self, folder: str, files: Mapping[str, bool]) -> str | None:
        manifest = self.manifest(folder)
        written = filter(STATE_FILE.search, manifest.writers if manifest else [])
        return missing_files(files, sorted({*self._needed.get(folder, {}), *written}))

    def on(self, hosts: Sequence[str]) -> Holdings:
        return Holdings({host: self.listings[host] for host in hosts}, self._find)

    def manifest(self, folder: str) -> Manifest | None:
        return self._manifests.get(folder)

    def is_healthy(self, checkpoint: Checkpoint) -> bool | None:
        manifest = self.manifest(checkpoint.folder)
        return manifest.healthy if manifest else None

    def holders(self, checkpoint: Checkpoint, listed_only: bool = True) -> dict[str, list[str]]:
        """The trainer's files, by path from the run's folder, and the hosts that have each."""
        manifest = self.manifest(checkpoint.folder) if listed_only else None
        found: dict[str, list[str]] = {}
        for host, listing in self.listings.items():
            for file, whole in listing.folders.get(checkpoint.folder, {}).items():
                if whole and (manifest is None or file in manifest.writers):
                    found.setdefault(f"{checkpoint.folder}/{file}", []).append(host)
            for path in checkpoint.files_outside:
                folder, _, file = path.partition("/")
                if listing.folders.get(folder, {}).get(file):
                    found.setdefault(path, []).append(host)
        return found

    def added_later(self, folder: str) -> set[str]:
        """The files that are much newer than the checkpoint's training state, and so a user's."""
        times = [
            pair for own in self.listings.values() for pair in own.times.get(folder, {}).items()
        ]
        saved = max((time for file, time in times if STATE_FILE.search(file)), default=math.inf)
        return {file for file, time in times if time > saved + _SAME_SAVE_SECONDS}

    def size(self, host: str, path: str) -> int:
        folder, _, file = path.partition("/")
        return self.listings[host].sizes.get(folder, {}).get(file, 0)

    def is_mirrored(self, checkpoint: Checkpoint) -> bool:
        """Whether it outlives the loss of any one host."""
        copies = [len(hosts) for hosts in self.holders(checkpoint).values()]
        return not checkpoint.flaw and min(copies, default=0) > 1

    def read_error(self, folder: str) -> str | None:
        for host, listing in self.listings.items():
            if error := listing.read_errors.get(folder):
                return f"{host}: {error}"
        return None

    def set_aside_up_to(self, step: int, host: str) -> list[str]:
        """The hidden folders there that hold no later step than this."""
        steps = {
            hidden: step_of(name, self._find)
            for hidden, name in self.listings[host].set_aside.items()
        }
        return [hidden for hidden, own in steps.items() if own is not None and own <= step]


def step_of(folder: str, find: Finder) -> int | None:
    """What a checkpoint in a folder of this name would be."""
    named = find([Listing({folder: {"data.pt": False}})])
    return named[0].step if named else None
