"""The fabric check's settings, and its task."""

import math
from dataclasses import dataclass, replace

from orchestrator.errors import BadInput
from orchestrator.models.cluster import ClusterSpec
from orchestrator.models.run import FabricCheckOptions
from orchestrator.node.variables import fabric_env
from orchestrator.rccl.threshold import Threshold, cluster_threshold, given_threshold
from orchestrator.render.tasks import Task, render_check


@dataclass(frozen=True)
class CheckOptions:
    min_busbw: float | None = None
    image: str | None = None
    binary: str | None = None
    time_limit: int | None = None
    deep: bool = False

    def __post_init__(self) -> None:
        if self.min_busbw is not None and not 0 < self.min_busbw < math.inf:
            raise BadInput("--min-busbw takes a number of GB/s above 0", "--min-busbw 304")

    def threshold(self, cluster: ClusterSpec) -> Threshold | None:
        return given_threshold(self.min_busbw) if self.min_busbw else cluster_threshold(cluster)


def render(cluster: ClusterSpec, options: CheckOptions) -> Task:
    """The check gets the user's settings that bear on the fabric, and not the trainer's."""
    cluster = replace(cluster, env=fabric_env(cluster.env))
    return render_check(cluster, options.image, options.binary, options.time_limit)


def options_of(gate: FabricCheckOptions) -> CheckOptions:
    return CheckOptions(gate.min_busbw, gate.image, gate.binary)
