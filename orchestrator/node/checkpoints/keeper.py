"""The keeper's steps. A supervisor takes the same ones where no keeper runs, without the copies."""

from __future__ import annotations

import base64
from dataclasses import dataclass, field, replace
from typing import Any, Callable, Mapping, Protocol, Sequence

from ..host import checkpoint_files
from ..host.checkpoint_manifest import Manifest
from ..trainers.records import Checkpoint
from . import copies, retention
from .copies import Copy
from .holdings import Finder, Holdings
from .step_health import StepHealth


class KeeperError(Exception):
    """A host or a disk has failed a request. Nothing is concluded from that."""


class Disks(Protocol):
    """The run's folder on each of its hosts."""

    @property
    def hosts(self) -> Sequence[str]: ...

    def call(
        self, function: Callable[..., Any], arguments: Mapping[str, Sequence[object]]
    ) -> dict[str, Any]:
        """Calls a function of `checkpoint_files` on these hosts, with the run's folder first."""


@dataclass
class Keeper:
    disks: Disks
    find: Finder
    keep: int
    health: StepHealth
    # The folders to which the trainer may still add files, as verl and VeOmni do after the shards.
    unfinished: set[str] = field(default_factory=set)

    def look(self) -> Holdings:
        listings = self.disks.call(
            checkpoint_files.list_checkpoints, dict.fromkeys(self.disks.hosts, ())
        )
        return Holdings(listings, self.find)

    def note(self) -> Holdings:
        """Gives each complete checkpoint a current manifest on every host."""
        held = self.look()
        seen_complete = {each.folder for each in held.complete}
        if not all(map(held.manifest, seen_complete)):
            held = self.look()  # the first may have come to one host before its last file did
        has_written = False
        for each in held.complete:
            if each.folder in seen_complete and not held.read_error(each.folder):
                has_written |= self._write_manifest(held, each)
        return self.look() if has_written else held

    def _write_manifest(self, held: Holdings, checkpoint: Checkpoint) -> bool:
        folder = checkpoint.folder
        manifest = held.manifest(folder)
        if manifest is None or folder in self.unfinished:
            found = held.holders(replace(checkpoint, files_outside=()), listed_only=False)
            theirs = held.added_later(folder) if manifest is None else set()
            files = ((path.partition("/")[2], hosts) for path, hosts in found.items())
            writers = {file: hosts for file, hosts in files if file not in theirs}
            manifest = manifest or Manifest({})
            manifest = replace(manifest, writers={**writers, **manifest.writers})
            self.unfinished.add(folder)
            if theirs or self.health.has_finished_saving(checkpoint.step):
                self.unfinished.remove(folder)
        text = str(self.health.completing(manifest, checkpoint.step))
        stale = [host for host, own in held.listings.items() if own.manifests.get(folder) != text]
        file = (f"{folder}/{checkpoint_files.MANIFEST}", base64.b64encode(text.encode()).decode())
        self.disks.call(checkpoint_files.write_file, dict.fromkeys(stale, file))
        return bool(stale)

    def prune(self, held: Holdings, mirrors: bool) -> list[Checkpoint]:
        """Returns the complete ones that are left."""
        outdated = retention.outdated(held, self.keep, mirrors)
        # With --keep-checkpoints 0 nothing goes, though training has passed it.
        passed = retention.safe_step(held, mirrors) if self.keep else -1
        names = {
            host: [each.folder for each in outdated if each.folder in listing.folders]
            + held.set_aside_up_to(passed, host)
            for host, listing in held.listings.items()
        }
        self.disks.call(checkpoint_files.remove, {h: [own] for h, own in names.items() if own})
        with_rollouts = [host for host, listing in held.listings.items() if listing.has_rollouts]
        self.disks.call(checkpoint_files.trim_samples, dict.fromkeys(with_rollouts, ()))
        return [each for each in held.complete if each not in outdated]

    def prune_and_mirror(self, copy: Callable[[Sequence[Copy]], None]) -> tuple[Holdings, bool]:
        """Mirrors one checkpoint, the newest that needs it. Also returns whether there was one."""
        held = self.note()
        # Without room, holding on to the last mirrored one would only fill the disk.
        has_room = not (held.complete and copies.lack_of_room(held, held.complete[-1]))
        waiting = [each for each in self.prune(held, has_room) if not held.is_mirrored(each)]
        if not waiting:
            return held, False
        if problem := held.read_error(waiting[-1].folder) or copies.lack_of_room(held, waiting[-1]):
            raise KeeperError(f"step {waiting[-1].step} is not mirrored: {problem}")
        copy(copies.for_mirror(held, waiting[-1]))
        return held, True

    def restore(self, folder: str, whole: bool, copy: Callable[[Sequence[Copy]], None]) -> None:
        """Returns once a fresh look shows that every host has what it will load."""
        if missing := self._missing(folder, whole):
            copy(missing)
            if missing := self._missing(folder, whole):
                raise KeeperError(f"{missing[0].target} still lacks {missing[0].files[0]}")

    def _missing(self, folder: str, whole: bool) -> list[Copy]:
        held = self.note()
        checkpoint = next((each for each in held.complete if each.folder == folder), None)
        if checkpoint is None:
            raise KeeperError(held.read_error(folder) or f"{folder} is not complete any more")
        return copies.for_restore(held, checkpoint, whole)
