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
        PurePosixPath(record.checkpoint_dir, framework(record.framework).checkpoint_subfolder)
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
    if record.job.launch.resumes_itself:
        return None
    if not record.job.launch.reports_steps:
        raise NoCheckpoint("a command is run again only if its recipe has `resumes_itself: true`")
    listings = _listings(disks, folder_of(record))
    find = framework(record.framework).find_checkpoints
    found = find(list(listings.values()))
    complete = [each for each in found if not each.flaw]
    newcomers = [name for name in disks if record.fleet and name not in record.hosts]
    # With a new host every rank may move, so each host must see all of the checkpoint.
    needs_whole = newcomers or framework(record.framework).loads_whole_checkpoint
    for listing in listings.values() if needs_whole else ():
        own = {each.step for each in find([listing]) if not each.flaw}
        complete = [each for each in complete if each.step in own]
    if complete:
        ranks, saved = record.job.nodes * record.job.gpus_per_node, complete[-1].world_size
        if saved not in (None, ranks):
            raise NoCheckpoint(changed_world_size(saved or 0, ranks))
        return complete[-1]
    finished = [each for each in found if each.was_finished]
    step, save_every = record.step or 0, record.job.launch.save_every
    if not finished and record.checkpoint_step is None and step < (save_every or 1):
        return None
    if newcomers:
        raise NoCheckpoint(
            f"{', '.join(newcomers)} cannot see the checkpoints on the hosts' own disks"
        )
    if not finished and record.checkpoint_step is None:
        raise NoCheckpoint(f"it reached step {step}, and no checkpoint was saved to continue from")
    if record.job.launch.needs_shared_disk and len(disks) > 1 and not record.checkpoints_shared:
        raise NoCheckpoint("each host has only its own shards, and this trainer loads all of them")
    last = finished[-1].step if finished else record.checkpoint_step
    empty = [name for name, own in listings.items() if last not in {c.step for c in find([own])}]
    where = f" on {', '.join(empty)}" if empty else ""
    flaw = f" ({finished[-1].flaw})" if finished else ""
    raise NoCheckpoint(
        f"the shards of step {last} are gone from {record.checkpoint_dir}{where}{flaw}, and no "
        "other checkpoint is complete"
    )


def changed_world_size(saved: int, wanted: int) -> str:
    return f"the checkpoint is sharded for {saved} GPUs, and the trainer cannot load it on {wanted}"


def make_ready(disks: Disks, record: RunRecord, chosen: Checkpoint | None) -> list[Checkpoint]:
    """Gives every host the driver's files, and sets aside the later checkpoints, which it returns.

    Left in place, their old shards could mix with new ones into something that looks complete.
    """
    folder = folder_of(record)
    listings = _listings(disks, folder)
    found = framework(record.framework).find_checkpoints(list(listings.values()))
    later = [each for each in found if chosen is None or each.step > chosen.step]
    for disk in disks.values() if later else ():
        disk.call(checkpoint_files.set_aside, folder, [each.folder for each in later])
    for file in chosen.driver_files if chosen else ():
        assert chosen is not None
        have = [
            name for name, own in listings.items() if own.folders.get(chosen.folder, {}).get(file)
        ]
        if lacking := {name: disk for name, disk in disks.items() if name not in have}:
            path = f"{chosen.folder}/{file}"
            content = disks[have[0]].call(checkpoint_files.read_file, folder, path)
            parallel.on_each(lacking, partial(_write, folder, path, content))
    for name, text in chosen.trackers.items() if chosen else ():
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
    if record.checkpoints_shared:
        disks = dict(list(disks.items())[:1])
    found = framework(record.framework).find_checkpoints(list(_listings(disks, folder).values()))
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
