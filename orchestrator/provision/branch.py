"""Gives a new run the checkpoint that it branches from, as one of its own.

Most of its files become further names of the parent's. So it is recovered, mirrored and pruned like
any other, whatever becomes of the parent.
"""

import contextlib
import logging
from collections.abc import Sequence

from orchestrator.clients.ssh.remote_call import Caller
from orchestrator.errors import ClusterctlError, Failed, Unreachable
from orchestrator.models.framework import Checkpoint
from orchestrator.models.run import Origin, RunRecord
from orchestrator.node.host import run_folder
from orchestrator.provision import uploads
from orchestrator.runs import checkpoints, machines, resume_point, stored_checkpoints
from orchestrator.runs.machines import Machines
from orchestrator.runs.stored_checkpoints import StoredFile
from orchestrator.store.runs import RunStore
from orchestrator.util import parallel

log = logging.getLogger(__name__)


class ParentUnreachable(Unreachable):
    """No fault of the hosts that the new run has."""


def reserve(records: Sequence[RunRecord]) -> None:
    """Keeps the parent from pruning the checkpoint that these runs wait to start from."""
    origin = records[0].spec.origin
    if origin is None or origin.source:
        return
    parent = RunStore(origin.run).read()
    try:
        with machines.of_run(parent) as hosts:
            held = stored_checkpoints.holdings_on(hosts, parent)
            folder = stored_checkpoints.choose(held, parent, origin.step).folder
            checkpoints.reserve(machines.disks_of(hosts), parent, folder, [r.name for r in records])
    except ClusterctlError as error:
        log.warning("the checkpoint of %s may be gone when the run starts: %s", origin, error)


def seed(record: RunRecord, hosts: Machines) -> Checkpoint:
    origin, disks = record.spec.origin, machines.disks_of(hosts)
    assert origin
    if record.cluster.checkpoints_shared:
        hosts = dict(list(hosts.items())[:1])
    if source := origin.source:
        uploads.upload(hosts, source)
        checkpoints.claim(disks, record)
        arguments = source.location, list(source.members), record.spec.checkpoint_dir
        parallel.on_each(hosts, lambda each: each.disk().call(run_folder.link, *arguments))
    else:
        try:
            _take_from_parent(origin, record, hosts, disks)
        except Unreachable as error:
            raise ParentUnreachable.from_problems(error.problems) from error
    checkpoints.note_origin(disks, record, origin.step)
    chosen = resume_point.choose(disks, record)
    if chosen is None or chosen.step != origin.step:
        raise Failed(f"the checkpoint of {origin} is not complete", "take another with --from")
    return chosen


def let_go(record: RunRecord) -> None:
    """Undoes `reserve`, once the run has its own copy. A link that stays costs only disk space."""
    origin = record.spec.origin
    if origin and origin.source is None and record.status.waits:
        with contextlib.suppress(ClusterctlError):
            parent = RunStore(origin.run).read()
            with machines.of_run(parent) as hosts:
                checkpoints.reserve(machines.disks_of(hosts), parent, None, [record.name])


def discard(record: RunRecord, hosts: Machines) -> None:
    """For a run with no attempt, whose folder was found unused."""
    folder = record.spec.checkpoint_dir

    def remove(disk: Caller) -> None:
        if checkpoints.is_own_mark(disk.call(run_folder.contents, folder).owner, record):
            disk.call(run_folder.remove, folder)

    parallel.try_each(machines.disks_of(hosts), remove, 60)


def _take_from_parent(
    origin: Origin, record: RunRecord, own: Machines, disks: checkpoints.Disks
) -> None:
    parent, targets = RunStore(origin.run).read(), list(own)
    with machines.of_run(parent) as hosts:
        held = stored_checkpoints.holdings_on(hosts, parent)
        chosen = stored_checkpoints.choose(held, parent, origin.step)
        checkpoints.claim(disks, record)
        shares: dict[str, dict[str, StoredFile]] = {name: {} for name in targets}
        for place, (path, file) in enumerate(
            stored_checkpoints.files_of(held, chosen, parent).items()
        ):
            if parent.cluster.checkpoints_shared:
                file = StoredFile(file.size, targets)
            holders = [name for name in targets if name in file.hosts]
            for name in holders or [targets[place % len(targets)]]:
                shares[name][path] = file
        old, new = parent.spec.checkpoint_dir, record.spec.checkpoint_dir
        parallel.on_each(
            own, lambda each: stored_checkpoints.gather(hosts, old, shares[each.name], each, new)
        )
