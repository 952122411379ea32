"""A run's checkpoints across its hosts: the one to continue from, and those to remove."""

import base64
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import PurePosixPath

from orchestrator.clients.ssh.connection import Connections
from orchestrator.clients.ssh.remote_call import Caller, Here, Remote
from orchestrator.errors import BadInput, Failed
from orchestrator.frameworks import framework
from orchestrator.models.cluster import Host
from orchestrator.models.framework import Checkpoint, Launch
from orchestrator.models.run import RunRecord
from orchestrator.node.host import checkpoint_files
from orchestrator.node.host.checkpoint_files import Listing
from orchestrator.util import parallel
from orchestrator.util.text import few

log = logging.getLogger(__name__)
Disks = Mapping[str, Caller]
THIS_MACHINE: Disks = {"this machine": Here()}


class NoCheckpoint(Failed):
    """Going on would mean starting again from step 0."""


def disks_of(connections: Connections) -> Disks:
    # The containers write as root, and removing hundreds of gigabytes takes a while.
    return {name: Remote(each, as_root=True, seconds=900) for name, each in connections.items()}


def folder_of(record: RunRecord) -> str:
    return str(
        PurePosixPath(
            record.spec.checkpoint_dir, framework(record.spec.framework).checkpoint_subfolder
        )
    )


def _listings(disks: Disks, folder: str) -> dict[str, Listing]:
    return parallel.on_each(
        disks, lambda disk: disk.call(checkpoint_files.list_checkpoints, folder)
    )


def require_unused(disks: Disks, folder: str) -> None:
    for name, listing in _listings(disks, folder).items():
        if listing != Listing():
            raise BadInput(f"{folder} on {name} holds another run's files", "choose another --name")


def choose(disks: Disks, record: RunRecord) -> Checkpoint | None:
    """The newest that these hosts can continue from. None if the first was not due yet."""
    spec = record.spec
    if spec.launch.resumes_itself:
        return None
    if not spec.launch.reports_steps:
        raise NoCheckpoint("a command is run again only if its recipe has `resumes_itself: true`")
    listings = _listings(disks, folder_of(record))
    if newest := _newest_usable(listings, record):
        ranks = spec.nodes * spec.gpus_per_node
        if newest.world_size is not None and newest.world_size != ranks:
            raise NoCheckpoint(changed_world_size(newest.world_size, ranks))
        return newest
    found = framework(spec.framework).find_checkpoints(list(listings.values()))
    last = next((each for each in reversed(found) if each.was_finished), None)
    was_due = (record.progress.step or 0) >= (spec.launch.save_every or 1)
    if last is None and record.status.checkpoint_step is None and not was_due:
        return None
    raise NoCheckpoint(_why_none_is_usable(listings, record, last))


def _new_hosts(listings: Mapping[str, Listing], record: RunRecord) -> list[str]:
    if record.spec.is_local:
        return []
    return [name for name in listings if name not in record.cluster.hosts]


def _newest_usable(listings: Mapping[str, Listing], record: RunRecord) -> Checkpoint | None:
    trainer = framework(record.spec.framework)
    complete = [each for each in trainer.find_checkpoints(list(listings.values())) if not each.flaw]
    # With a new host every rank may move, so each host must see all of the checkpoint.
    if trainer.loads_whole_checkpoint or _new_hosts(listings, record):
        for listing in listings.values():
            own = {each.step for each in trainer.find_checkpoints([listing]) if not each.flaw}
            complete = [each for each in complete if each.step in own]
    return complete[-1] if complete else None


def _why_none_is_usable(
    listings: Mapping[str, Listing], record: RunRecord, last: Checkpoint | None
) -> str:
    """`last` is the newest that the trainer finished saving."""
    spec = record.spec
    if new := _new_hosts(listings, record):
        return f"{', '.join(new)} cannot see the checkpoints on the hosts' own disks"
    step = last.step if last else record.status.checkpoint_step
    if step is None:
        reached = record.progress.step or 0
        return f"it reached step {reached}, and no checkpoint was saved to continue from"
    if (
        spec.launch.needs_shared_disk
        and len(listings) > 1
        and not record.cluster.checkpoints_shared
    ):
        return "each host has only its own shards, and this trainer loads all of them"
    find = framework(spec.framework).find_checkpoints
    empty = [name for name, own in listings.items() if step not in {c.step for c in find([own])}]
    where = spec.checkpoint_dir
    if empty:
        where += f" on {', '.join(empty)}"
    if last:
        where += f" ({last.flaw})"
    return f"the shards of step {step} are gone from {where}, and no other checkpoint is complete"


def changed_world_size(saved: int, wanted: int) -> str:
    return f"the checkpoint is sharded for {saved} GPUs, and the trainer cannot load it on {wanted}"


def make_ready(disks: Disks, record: RunRecord, chosen: Checkpoint | None) -> list[Checkpoint]:
    """Gives every host the driver's files, and sets aside the later checkpoints, which it returns.

    Left in place, their old shards could mix with new ones into something that looks complete.
    """
    folder = folder_of(record)
    listings = _listings(disks, folder)
    found = framework(record.spec.framework).find_checkpoints(list(listings.values()))
    later = [each for each in found if chosen is None or each.step > chosen.step]
    if later:
        for disk in disks.values():
            disk.call(checkpoint_files.set_aside, folder, [each.folder for each in later])
    if chosen is None:
        return later
    for file in chosen.driver_files:
        have = [
            name for name, own in listings.items() if own.folders.get(chosen.folder, {}).get(file)
        ]
        if lacking := {name: disk for name, disk in disks.items() if name not in have}:
            path = f"{chosen.folder}/{file}"
            content = disks[have[0]].call(checkpoint_files.read_file, folder, path)
            parallel.on_each(lacking, partial(_write, folder, path, content))
    for name, text in chosen.trackers.items():
        parallel.on_each(
            disks, partial(_write, folder, name, base64.b64encode(text.encode()).decode())
        )
    return later


def _write(folder: str, path: str, content: str, disk: Caller) -> None:
    disk.call(checkpoint_files.write_file, folder, path, content)


def outdated(found: Sequence[Checkpoint], keep: int) -> list[Checkpoint]:
    """Nothing from the newest complete one on, since the trainer may be writing there."""
    complete = [each for each in found if not each.flaw]
    if not keep or not complete:
        return []
    return [
        each for each in found if each.step < complete[-1].step and each not in complete[-keep:]
    ]


def prune(disks: Disks, record: RunRecord, keep: int) -> int | None:
    """Needs all of the run's hosts. Returns the step of the newest complete checkpoint."""
    folder = folder_of(record)
    if record.cluster.checkpoints_shared:
        disks = dict(list(disks.items())[:1])
    found = framework(record.spec.framework).find_checkpoints(
        list(_listings(disks, folder).values())
    )
    if names := [each.folder for each in outdated(found, keep)]:
        parallel.on_each(disks, lambda disk: disk.call(checkpoint_files.remove, folder, names))
    return max((each.step for each in found if not each.flaw), default=None)


def free_space(hosts: Sequence[Host]) -> dict[str, int]:
    disks = {host.name: host.live and host.live.disks.get("checkpoints") for host in hosts}
    return {name: disk.free_bytes for name, disk in disks.items() if disk}


def warn_of_risks(launch: Launch, keep: int, free: Mapping[str, int], disks_sharing: int) -> None:
    """`disks_sharing` is the number of disks that each checkpoint is spread over."""
    if not launch.reports_steps:
        return  # a command's checkpoints are its own affair
    if launch.needs_shared_disk and disks_sharing > 1:
        log.warning(
            "this trainer can resume on several hosts only from a folder that they share, so a "
            "fault will end this run; name one with --checkpoint-dir"
        )
    if launch.save_every is None:
        log.warning("this job saves no checkpoints, so it cannot be resumed after a fault")
        return
    if not launch.checkpoint_bytes:
        return
    # One more than is kept, since an old one goes only when a new one is complete.
    count = max(keep, 1) + 1
    needed = count * launch.checkpoint_bytes / disks_sharing
    if short := [f"{name} has {size / 1e9:.0f}" for name, size in free.items() if size < needed]:
        log.warning(
            "%d checkpoints at a time need about %.0f GB of each disk, and %s; free some, or "
            "change --checkpoint-dir or --keep-checkpoints",
            *(count, needed / 1e9, few(short)),
        )
    elif not keep:
        log.warning(
            "no checkpoint is removed, and each takes about %.0f GB", launch.checkpoint_bytes / 1e9
        )
