"""Whether the disks can hold a run's checkpoints."""

import logging
from collections.abc import Mapping, Sequence

from orchestrator.models.cluster import Host
from orchestrator.models.framework import Launch
from orchestrator.util.text import few

log = logging.getLogger(__name__)


def free_space(hosts: Sequence[Host]) -> dict[str, int]:
    disks = {host.name: host.live and host.live.disks.get("checkpoints") for host in hosts}
    return {name: disk.free_bytes for name, disk in disks.items() if disk}


def warn_of_risks(
    launch: Launch, keep: int, free: Mapping[str, int], disks: int = 1, mirrors: bool = False
) -> None:
    """`disks` is the number that each checkpoint is spread over."""
    if not launch.reports_steps:
        return  # a command's checkpoints are its own affair
    if launch.save_every is None:
        log.warning("this job saves no checkpoints, so it cannot be resumed after a fault")
        return
    if not launch.checkpoint_bytes:
        return
    # An old one goes only when a new one is complete, and the best by validation stays.
    count = max(keep, 1) + 1 + bool(launch.validate_every)
    needed = count * launch.checkpoint_bytes * (2 if mirrors else 1) / disks
    if short := [f"{name} has {size / 1e9:.0f}" for name, size in free.items() if size < needed]:
        log.warning(
            "%d checkpoints at a time%s need about %.0f GB of each disk, and %s; free some, or "
            "change --checkpoint-dir or --keep-checkpoints%s",
            *(count, " and their mirrors" if mirrors else "", needed / 1e9, few(short)),
            ", or give --no-mirror" if mirrors else "",
        )
    elif not keep:
        log.warning(
            "no checkpoint is removed, and each takes about %.0f GB", launch.checkpoint_bytes / 1e9
        )
