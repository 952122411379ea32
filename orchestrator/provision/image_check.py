"""The all-reduce in the training containers, which rccl-tests in its own image cannot vouch for."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.errors import Failed
from orchestrator.models.cluster import ClusterSpec, names_in_logs
from orchestrator.models.framework import Launch
from orchestrator.models.run import FabricCheckOptions, RunRecord
from orchestrator.planning.check_task import options_of
from orchestrator.rccl.image import judge_image
from orchestrator.render.node_bundle import NODE_PACKAGE
from orchestrator.store.runs import all_runs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImageCheck:
    """A job, and what raises unless its output is good."""

    command: list[str]
    require: Callable[[str], None]


def image_check_for(
    cluster: ClusterSpec, launch: Launch, gate: FabricCheckOptions | None, is_gate: bool = False
) -> ImageCheck:
    """With `is_gate` it stands for the fabric check, and so a slow all-reduce fails it."""
    names = names_in_logs(cluster.hosts)
    # With --skip-check the user has accepted the fabric as it is.
    threshold = options_of(gate).threshold(cluster) if gate else None

    def require(text: str) -> None:
        verdict = judge_image(
            text, cluster.nodes, cluster.uses_rdma, launch.on_gpus, names, threshold
        )
        if is_gate and verdict.too_slow:
            raise Failed(verdict.too_slow, "clusterctl rccl-check", log=text)
        if not verdict.passed:
            raise Failed(
                f"{verdict.message}, so the job was not submitted",
                f"{verdict.fix}; --skip-image-check trains regardless",
                log=text,
            )
        log.info("%s", verdict.message)
        for warning in verdict.warnings:
            log.warning("%s", warning)

    backend = "nccl" if launch.on_gpus else "gloo"
    share_a_name = len({host.facts.hostname for host in cluster.hosts}) < len(cluster.hosts)
    module = f"{NODE_PACKAGE}.image_check"
    return ImageCheck(
        [
            "python3",
            "-m",
            module,
            f"--backend={backend}",
            f"--gpus={cluster.gpus_per_node}",
            *(["--this-node"] if launch.on_each_node else []),
            *(["--by-address"] if share_a_name else []),
        ],
        require,
    )


def cached_image_check(record: RunRecord) -> str | None:
    """The run just before this one, if it shows that these same containers work.

    Containers are replaced when the image, a setting or a host changes. A fault calls for a new
    check too.
    """
    others = [r for r in all_runs() if r.cluster.id == record.cluster.id and r.name != record.name]
    last = max(others, key=lambda other: other.status.ended or other.created, default=None)
    if (
        last is None
        or record.status.history[1:]
        or last.status.history[1:]
        or last.status.state == "failed"
    ):
        return None
    is_alike = last.spec.check_image and last.spec.launch.on_gpus == record.spec.launch.on_gpus
    return last.name if is_alike and last.cluster.prepared_id == record.cluster.id else None
