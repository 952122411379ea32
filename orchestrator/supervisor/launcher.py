"""From a fleet's hosts to a run's cluster: the same steps for its first attempt and every other."""

import logging
from typing import TYPE_CHECKING

from orchestrator.errors import Failed
from orchestrator.models.cluster import ClusterSpec, Fleet
from orchestrator.models.framework import Checkpoint
from orchestrator.planning import training_task
from orchestrator.planning.placement import Placement
from orchestrator.provision import clusters, images, inspection, preflight, uploads
from orchestrator.provision.allocations import Allocation
from orchestrator.runs import checkpoints
from orchestrator.store.runs import RunStore
from orchestrator.supervisor.backend import ready_checkpoint
from orchestrator.supervisor.events import record_event

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack

log = logging.getLogger(__name__)


class Launcher:
    """For one use, under the fleet's lock."""

    def __init__(self, run: RunStore, dstack: "Dstack", fleet: Fleet) -> None:
        self._run, self._dstack, self._fleet = run, dstack, fleet
        self._record = run.read()
        self._checkpoint: Checkpoint | None = None

    def launch(
        self, cluster: ClusterSpec, where: Placement, secrets: dict[str, str], doubt_fabric: bool
    ) -> Checkpoint | None:
        record = self._record
        with preflight.checked_hosts(
            self._dstack,
            self._fleet,
            cluster,
            where,
            record.spec.gate,
            require=self._require_usable,
            measure_anew=doubt_fabric,
        ) as allocation:
            for source in record.spec.sources.values():
                uploads.upload(allocation.connections, source)
            if record.has_started:
                disks = checkpoints.disks_of(allocation.connections)
                ready_checkpoint(self._run, disks, self._checkpoint)
                self._report_restart(allocation.cluster)
        self._start_cluster(allocation.cluster, secrets)
        return self._checkpoint

    def _require_usable(self, allocation: Allocation) -> None:
        """Comes before the fabric check, which takes minutes."""
        uploads.require_on_hosts(allocation.connections, list(self._record.spec.sources.values()))
        if self._record.has_started:
            self._checkpoint = self._choose_checkpoint(allocation)
        else:
            self._check_checkpoint_folder(allocation)

    def _choose_checkpoint(self, allocation: Allocation) -> Checkpoint | None:
        try:
            return checkpoints.choose(checkpoints.disks_of(allocation.connections), self._record)
        except checkpoints.NoCheckpoint as error:
            absent = [n for n in self._record.cluster.hosts if n not in allocation.connections]
            if absent:
                raise Failed(f"{', '.join(absent)} is needed, because {error}") from error
            raise

    def _check_checkpoint_folder(self, allocation: Allocation) -> None:
        record, fleet, cluster = self._record, self._fleet, allocation.cluster
        folder = record.spec.checkpoint_dir
        checkpoints.require_unused(checkpoints.disks_of(allocation.connections), folder)
        if cluster.nodes > 1:
            shared = inspection.is_shared(allocation.connections, cluster.checkpoint_dir)
        else:  # one host shows nothing, so what `fleet up` found has to do
            shared = fleet.checkpoints_shared and cluster.checkpoint_dir == fleet.checkpoint_dir
        with self._run.editing() as stored:
            stored.cluster.checkpoints_shared = shared
        log.info("%s", inspection.describe_checkpoints(folder, shared, len(fleet.hosts)))
        checkpoints.warn_of_risks(
            record.spec.launch,
            record.policy.keep_checkpoints,
            checkpoints.free_space(cluster.hosts),
            disks_sharing=1 if shared else cluster.nodes,
        )

    def _report_restart(self, cluster: ClusterSpec) -> None:
        before, hosts = self._record.cluster.hosts, [host.name for host in cluster.hosts]
        message = "starting the cluster again"
        if spares := ", ".join(name for name in hosts if name not in before):
            gone = ", ".join(name for name in before if name not in hosts)
            message += f", with {spares} in place of {gone}"
        record_event(self._run, "recovery", message)

    def _start_cluster(self, cluster: ClusterSpec, secrets: dict[str, str]) -> None:
        dstack, pinned = self._dstack, self._record.cluster.image_digests
        task = training_task.task_for(cluster, self._record.spec)
        image = images.provide(dstack, cluster.hosts, task, pinned)
        with self._run.editing() as record:
            record.cluster.image_digests = pinned or list(image.digests)
        ready = clusters.ready(
            dstack, self._fleet, cluster, task, image, secrets, force=True, owner=self._run
        )
        with ready as (state, _), self._run.editing() as record:
            record.claim_cluster(state.id)
            record.cluster.hosts = [host.name for host in cluster.hosts]
            record.cluster.metrics_url = dstack.metrics_url(state)
        clusters.cancel_releases(self._fleet, but=self._run.name)
