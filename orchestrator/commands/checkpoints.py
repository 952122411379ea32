"""`checkpoints`: what the hosts hold of a run now."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.errors import Unreachable
from orchestrator.models.framework import Checkpoint
from orchestrator.models.run import RunRecord
from orchestrator.node.checkpoints.holdings import Holdings
from orchestrator.provision import inspection
from orchestrator.runs import checkpoints
from orchestrator.store.fleets import require_fleet
from orchestrator.util import parallel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CheckpointInfo:
    step: int
    # None where a host that may have the rest cannot be read.
    complete: bool | None
    # Whether its step's loss, reward and gradient norm were finite. None where no log has said.
    healthy: bool | None
    # Of one copy.
    bytes: int
    # Those that have a part of it.
    hosts: list[str]
    # Whether it outlives the loss of any one host.
    mirrored: bool
    validation: float | None
    path: str
    problem: str | None


def list_checkpoints(record: RunRecord) -> list[CheckpointInfo]:
    """Oldest first."""
    with _disks(record) as disks:
        listings = checkpoints.listings_where_possible(disks, record)
    unread = [host for host in record.cluster.hosts if host not in listings]
    if disks and not listings:
        raise Unreachable(f"cannot read {record.spec.checkpoint_dir}", "check that disk")
    if unread:
        log.warning("%s cannot be read, so what it holds is not shown", ", ".join(unread))
    held = checkpoints.holdings_in(listings, record)
    is_all_read = not unread or record.cluster.checkpoints_shared
    return [_info(each, held, record, is_all_read) for each in held.checkpoints]


@contextlib.contextmanager
def _disks(record: RunRecord) -> Iterator[checkpoints.Disks]:
    if record.spec.is_local:
        yield checkpoints.THIS_MACHINE
        return
    used = {host for attempt in record.status.history for host in attempt.hosts}
    hosts = [host for host in require_fleet(record.spec.fleet).hosts if host.name in used]
    with inspection.connected_where_possible(inspection.logins_of(hosts)) as (found, failures):
        if not found:
            parallel.raise_together(failures)
        yield checkpoints.disks_of(found)


def _info(
    checkpoint: Checkpoint, held: Holdings, record: RunRecord, is_all_read: bool
) -> CheckpointInfo:
    holders, manifest = held.holders(checkpoint), held.manifest(checkpoint.folder)
    error = held.read_error(checkpoint.folder)
    is_known = not checkpoint.flaw or (is_all_read and not error)
    return CheckpointInfo(
        step=checkpoint.step,
        complete=not checkpoint.flaw if is_known else None,
        healthy=held.is_healthy(checkpoint),
        bytes=sum(held.size(hosts[0], path) for path, hosts in holders.items()),
        hosts=[host for host in held.listings if any(host in own for own in holders.values())],
        mirrored=held.is_mirrored(checkpoint) and not record.cluster.checkpoints_shared,
        validation=manifest.validation if manifest else None,
        path=f"{checkpoints.folder_of(record)}/{checkpoint.folder}",
        problem=checkpoint.flaw and (error or checkpoint.flaw),
    )
