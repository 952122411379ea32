"""A run's checkpoint folder across its hosts: reading it, and readying it for an attempt."""

import base64
import math
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from orchestrator.clients.ssh.connection import Connections
from orchestrator.clients.ssh.remote_call import Caller, Here, Remote
from orchestrator.errors import BadInput
from orchestrator.frameworks import framework
from orchestrator.models.cluster import digest
from orchestrator.models.framework import Checkpoint
from orchestrator.models.run import RunRecord
from orchestrator.node.checkpoints.holdings import Holdings, step_of
from orchestrator.node.checkpoints.keeper import Keeper
from orchestrator.node.checkpoints.step_health import StepHealth
from orchestrator.node.host import checkpoint_files
from orchestrator.node.host.checkpoint_files import Listing
from orchestrator.node.host.checkpoint_manifest import Manifest
from orchestrator.store.home import home
from orchestrator.util import parallel

Disks = Mapping[str, Caller]
THIS_MACHINE: Disks = {"this machine": Here()}
_LISTING_SECONDS = 60


def disks_of(connections: Connections) -> Disks:
    # The containers write as root, and removing hundreds of gigabytes takes a while.
    return {name: Remote(each, as_root=True, seconds=900) for name, each in connections.items()}


def folder_of(record: RunRecord) -> str:
    subfolder = framework(record.spec.framework).checkpoint_subfolder
    return str(PurePosixPath(record.spec.checkpoint_dir, subfolder))


@dataclass(frozen=True)
class _Folders:
    """One folder on several hosts."""

    disks: Disks
    folder: str

    @property
    def hosts(self) -> list[str]:
        return list(self.disks)

    def call(
        self, function: Callable[..., Any], arguments: Mapping[str, Sequence[object]]
    ) -> dict[str, Any]:
        return parallel.on_each(
            {host: host for host in arguments},
            lambda host: self.disks[host].call(function, self.folder, *arguments[host]),
        )

    def listings(self) -> dict[str, Listing]:
        return self.call(checkpoint_files.list_checkpoints, dict.fromkeys(self.disks, ()))

    def write(self, hosts: Sequence[str], path: str, content: str) -> None:
        self.call(checkpoint_files.write_file, dict.fromkeys(hosts, (path, content)))


def _machine() -> str:
    """Runs of one name from this machine are told apart by their records."""
    return digest([socket.gethostname(), str(home())])


def is_own_mark(owner: str | None, record: RunRecord) -> bool:
    return owner is not None and owner.endswith(record.created.isoformat())


def require_unused(disks: Disks, folder: str, record: RunRecord | None = None) -> None:
    for name, listing in _Folders(disks, folder).listings().items():
        if record and is_own_mark(listing.owner, record):
            continue  # an earlier supervisor of this run got further
        # A launch that failed may have left its claim, with an empty folder in it.
        has_folders = any(listing.folders.values()) if listing.owner else bool(listing.folders)
        if (
            has_folders
            or listing.trackers
            or listing.has_other_files
            or not (listing.owner or _machine()).startswith(_machine())
        ):
            raise BadInput(f"{folder} on {name} holds another run's files", "choose another --name")


def claim(disks: Disks, record: RunRecord) -> dict[str, str]:
    """Makes the run's folder on each host. Returns the mount points of their disks."""
    if not record.spec.launch.reports_steps:
        return {}  # a command may take a folder that exists for a checkpoint
    owner = f"{_machine()} {record.created.isoformat()}"
    arguments = (framework(record.spec.framework).checkpoint_subfolder, owner)
    folders = _Folders(disks, record.spec.checkpoint_dir)
    return folders.call(checkpoint_files.claim, dict.fromkeys(disks, arguments))


def reserve(disks: Disks, record: RunRecord, folder: str | None, runs: list[str]) -> None:
    """Keeps a checkpoint for runs that will branch from it. With no folder, lets it go."""
    hosts = _distinct(disks, record)
    arguments = dict.fromkeys(hosts, (folder, runs))
    _Folders(hosts, folder_of(record)).call(checkpoint_files.reserve, arguments)


def note_origin(disks: Disks, record: RunRecord, step: int) -> None:
    """Gives a checkpoint that came whole from another run a manifest, which vouches for it."""
    held = holdings(disks, record)
    for each in (each for each in held.checkpoints if each.step == step):
        found = held.holders(replace(each, files_outside=()), listed_only=False)
        manifest = Manifest({path.partition("/")[2]: hosts for path, hosts in found.items()})
        _Folders(_distinct(disks, record), folder_of(record)).write(
            list(_distinct(disks, record)),
            f"{each.folder}/{checkpoint_files.MANIFEST}",
            base64.b64encode(str(manifest).encode()).decode(),
        )


def is_foreign(host: str, listing: Listing, record: RunRecord) -> bool:
    """Whether a host that is new to the run has the files of another run of the same name."""
    if record.spec.is_local or record.cluster.checkpoints_shared or host in record.hosts_used:
        return False
    if listing.owner is not None:
        is_left_over = listing.owner.startswith(_machine()) and not any(listing.folders.values())
        return not (is_own_mark(listing.owner, record) or is_left_over)
    # A user who resumes may have copied the checkpoint there.
    return any(listing.folders.values()) and not record.is_in_users_hands


def listings_of(disks: Disks, record: RunRecord) -> dict[str, Listing]:
    return _Folders(disks, folder_of(record)).listings()


def listings_where_possible(disks: Disks, record: RunRecord) -> dict[str, Listing]:
    folder = folder_of(record)
    return parallel.try_each(
        disks, lambda disk: disk.call(checkpoint_files.list_checkpoints, folder), _LISTING_SECONDS
    )[0]


def _later_folders(listing: Listing, step: float, record: RunRecord) -> list[str]:
    find = framework(record.spec.framework).find_checkpoints
    steps = {name: step_of(name, find) for name in listing.manifests}
    steps |= {each.folder: each.step for each in find([listing])}
    return [name for name, own in steps.items() if own is not None and own > step]


def _abandoned(host: str, listing: Listing, record: RunRecord) -> list[str]:
    """What a host has of steps that the run has gone back over while it was away."""
    if record.cluster.checkpoints_shared:
        return []
    since: list[int] = []
    for attempt in reversed(record.status.history):
        if host in attempt.hosts:
            return _later_folders(listing, min(since, default=math.inf), record)
        since.append(attempt.resumed_from or 0)
    return []


def holdings_in(listings: Mapping[str, Listing], record: RunRecord) -> Holdings:
    """Without abandoned shards, which could mix with new ones into one that looks complete."""
    current = {}
    for host, listing in listings.items():
        old = _abandoned(host, listing, record)
        parts: dict[str, Any] = {
            part: {name: each for name, each in getattr(listing, part).items() if name not in old}
            for part in ("folders", "sizes", "times", "needed_sizes", "manifests", "read_errors")
        }
        current[host] = replace(listing, **parts)
    return Holdings(current, framework(record.spec.framework).find_checkpoints)


def holdings(disks: Disks, record: RunRecord) -> Holdings:
    return holdings_in(listings_of(disks, record), record)


def newest_step(disks: Disks, record: RunRecord) -> int | None:
    return max(
        (each.step for each in holdings(_distinct(disks, record), record).complete), default=None
    )


def _distinct(disks: Disks, record: RunRecord) -> Disks:
    return dict(list(disks.items())[:1]) if record.cluster.checkpoints_shared else disks


def prune(disks: Disks, record: RunRecord, health: StepHealth, unfinished: set[str]) -> int | None:
    """Needs all of the run's hosts. Returns the step of the newest complete checkpoint."""
    keeper = Keeper(
        _Folders(_distinct(disks, record), folder_of(record)),
        framework(record.spec.framework).find_checkpoints,
        record.policy.keep_checkpoints,
        health,
        unfinished,
    )
    return max((each.step for each in keeper.prune(keeper.note(), mirrors=False)), default=None)


def make_ready(disks: Disks, record: RunRecord, chosen: Checkpoint | None) -> list[Checkpoint]:
    """Clears away the checkpoints after the chosen one, which it returns, and points at that.

    Only those that were surely never finished are removed. The rest are set aside.
    """
    folders = _Folders(_distinct(disks, record), folder_of(record))
    listings = folders.listings()
    held, step = holdings_in(listings, record), chosen.step if chosen else -1
    later = [each for each in held.checkpoints if each.step > step]
    partial = [each.folder for each in later if _is_partial(each, held, disks, record)]
    if partial:
        folders.call(checkpoint_files.remove, dict.fromkeys(listings, (partial,)))
    aside = {
        host: sorted({*_later_folders(own, step, record), *_abandoned(host, own, record)})
        for host, own in listings.items()
    }
    folders.call(checkpoint_files.set_aside, {h: [names] for h, names in aside.items() if names})
    if chosen:
        _point_at(chosen, held, folders)
    elif trackers := sorted({name for each in later for name in each.trackers}):
        folders.call(checkpoint_files.remove_files, dict.fromkeys(listings, (trackers,)))
    return later


def _is_partial(checkpoint: Checkpoint, held: Holdings, disks: Disks, record: RunRecord) -> bool:
    """Every host that could have a part of it has been read, and none has its end."""
    writers = record.status.history[-1].hosts
    has_all = record.cluster.checkpoints_shared or all(
        host in disks and held.listings[host].exists for host in writers
    )
    folder = checkpoint.folder
    may_be_finished = checkpoint.was_finished or held.manifest(folder) or held.read_error(folder)
    return bool(has_all and checkpoint.flaw and not may_be_finished)


def _point_at(chosen: Checkpoint, held: Holdings, folders: _Folders) -> None:
    """The driver may land on any host, so each gets its files."""
    holders = held.holders(chosen, listed_only=False)
    for path in (f"{chosen.folder}/{file}" for file in chosen.driver_files):
        have = holders.get(path, [])
        if have and (lacking := [host for host in folders.hosts if host not in have]):
            content = folders.call(checkpoint_files.read_file, {have[0]: [path]})[have[0]]
            folders.write(lacking, path, content)
    for name, text in chosen.trackers.items():
        folders.write(folders.hosts, name, base64.b64encode(text.encode()).decode())
