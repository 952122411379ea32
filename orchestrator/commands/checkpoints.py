"""`checkpoints`: what the hosts hold of a run now."""

import logging
from dataclasses import dataclass

from orchestrator.models.framework import Checkpoint
from orchestrator.models.run import RunRecord
from orchestrator.node.checkpoints.holdings import Holdings
from orchestrator.runs import checkpoints, machines, stored_checkpoints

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
    with machines.of_run(record) as hosts:
        held = stored_checkpoints.holdings_on(hosts, record)
    unread = [host for host in record.cluster.hosts if host not in held.listings]
    if failed := [host for host in unread if host in hosts]:
        log.warning("%s cannot be read, so what it holds is left out", ", ".join(failed))
    is_all_read = not unread or record.cluster.checkpoints_shared
    return [_info(each, held, record, is_all_read) for each in held.checkpoints]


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
