"""Gives a new run the checkpoint that it branches from, as one of its own.

Most of its files become further names of the parent's. So it is recovered, mirrored and pruned like
any other, whatever becomes of the parent.
"""

from orchestrator.clients.ssh.remote_call import Caller
from orchestrator.errors import Failed
from orchestrator.models.framework import Checkpoint
from orchestrator.models.run import Origin, RunRecord
from orchestrator.node.host import run_folder
from orchestrator.provision import uploads
from orchestrator.runs import checkpoints, machines, resume_point, stored_checkpoints
from orchestrator.runs.machines import Machines
from orchestrator.runs.stored_checkpoints import StoredFile
from orchestrator.store.runs import RunStore
from orchestrator.util import parallel


def seed(record: RunRecord, hosts: Machines) -> Checkpoint:
    origin, disks = record.spec.origin, machines.disks_of(hosts)
    assert origin
    if record.cluster.checkpoints_shared:
        hosts = dict(list(hosts.items())[:1])
    if source := origin.source:
        uploads.upload({n: each.connection for n, each in hosts.items() if each.connection}, source)
        checkpoints.claim(disks, record)
        arguments = source.location, list(source.members), record.spec.checkpoint_dir
        parallel.on_each(hosts, lambda each: each.disk().call(run_folder.link, *arguments))
    else:
        _take_from_parent(origin, record, hosts, disks)
    checkpoints.note_origin(disks, record, origin.step)
    chosen = resume_point.choose(disks, record)
    if chosen is None or chosen.step != origin.step:
        raise Failed(f"the checkpoint of {origin} is not complete", "take another with --from")
    return chosen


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
