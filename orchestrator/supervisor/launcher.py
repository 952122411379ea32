"""From a fleet's hosts to a run's cluster: the same steps for its first attempt and every other."""

import contextlib
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

from orchestrator.frameworks import framework
from orchestrator.models.cluster import ClusterSpec, Fleet
from orchestrator.models.framework import Checkpoint
from orchestrator.planning import training_task
from orchestrator.planning.placement import Placement
from orchestrator.provision import (
    branch,
    clusters,
    images,
    inspection,
    own_code,
    preflight,
    reservation,
    service,
    takeover,
    uploads,
)
from orchestrator.provision.allocations import Allocation
from orchestrator.runs import checkpoints, disk_space, machines, resume_point
from orchestrator.store.runs import RunStore
from orchestrator.supervisor.backend import ready_checkpoint
from orchestrator.supervisor.events import record_event

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack

log = logging.getLogger(__name__)


class Launcher:
    """For one use, under the lock of the run's slot."""

    def __init__(self, run: RunStore, dstack: "Dstack", fleet: Fleet) -> None:
        self._run, self._dstack, self._fleet = run, dstack, fleet
        self._record = run.read()
        self._checkpoint: Checkpoint | None = None

    def launch(
        self, cluster: ClusterSpec, where: Placement, secrets: dict[str, str], doubt_fabric: bool
    ) -> Checkpoint | None:
        record, gate = self._record, self._record.spec.gate
        # After a lost host the image check measures the fabric, which spares dstack a whole task.
        measures = not (record.has_started and record.spec.check_image) or doubt_fabric
        with preflight.checked_hosts(
            self._dstack,
            self._fleet,
            cluster,
            where,
            gate,
            require=self._require_usable,
            measure="anew" if doubt_fabric else "if needed" if measures else "never",
        ) as allocation:
            for source in record.spec.sources.values():
                uploads.upload(_machines(allocation), source)
            if record.has_started:
                self._report_restart(allocation.cluster)
            with self._origin(allocation):
                self._start_cluster(allocation, secrets, is_fabric_unmeasured=not measures)
        return self._checkpoint

    @contextlib.contextmanager
    def _origin(self, allocation: Allocation) -> Iterator[None]:
        """A branch that never starts leaves its name free, and so must leave no checkpoint."""
        if self._record.has_started or not self._record.spec.origin:
            yield
            return
        record, hosts = self._run.read(), _machines(allocation)
        try:
            self._checkpoint = branch.seed(record, hosts)
            yield
        except BaseException:
            branch.discard(record, hosts)
            raise
        branch.let_go(record)

    def _require_usable(self, allocation: Allocation) -> None:
        """Comes before the fabric check, which takes minutes. The hosts are then the run's."""
        uploads.require_on_hosts(
            allocation.connections, training_task.mounted_folders(self._record.spec)
        )
        if self._record.has_started:
            disks = checkpoints.disks_of(allocation.connections)
            self._checkpoint = resume_point.choose(disks, self._record)
        else:
            self._check_checkpoint_folder(allocation)
        reservation.take(self._run, allocation.cluster)
        takeover.clear_way(self._dstack, self._fleet, allocation, self._record.spec.owner)
        if not self._record.has_started:
            service.require_agents(self._dstack, self._fleet, allocation.cluster.hosts)

    def _check_checkpoint_folder(self, allocation: Allocation) -> None:
        record, fleet, cluster = self._record, self._fleet, allocation.cluster
        folder = record.spec.checkpoint_dir
        checkpoints.require_unused(checkpoints.disks_of(allocation.connections), folder, record)
        if cluster.nodes > 1:
            shared = inspection.is_shared(allocation.connections, cluster.checkpoint_dir)
        else:  # one host shows nothing, so what `fleet up` found has to do
            shared = fleet.checkpoints_shared and cluster.checkpoint_dir == fleet.checkpoint_dir
        with self._run.editing() as stored:
            stored.cluster.checkpoints_shared = shared
        can_copy = framework(record.spec.framework).node_module is not None
        mirrors = stored.mirrors and can_copy
        log.info("%s", inspection.describe_checkpoints(folder, shared, len(fleet.hosts), mirrors))
        disks = 1 if shared else cluster.nodes
        if record.spec.launch.needs_shared_disk and disks > 1 and not can_copy:
            log.warning(
                "this trainer can resume on several hosts only from a folder that they share, so a "
                "fault will end this run; name one with --checkpoint-dir"
            )
        keep, free = record.policy.keep_checkpoints, disk_space.free_space(cluster.hosts)
        disk_space.warn_of_risks(record.spec.launch, keep, free, disks, mirrors)

    def _report_restart(self, cluster: ClusterSpec) -> None:
        before, hosts = self._record.cluster.hosts, [host.name for host in cluster.hosts]
        message = "starting the cluster again"
        if spares := ", ".join(name for name in hosts if name not in before):
            gone = ", ".join(name for name in before if name not in hosts)
            message += f", with {spares} in place of {gone}"
        record_event(self._run, "recovery", message)

    def _start_cluster(
        self, allocation: Allocation, secrets: dict[str, str], is_fabric_unmeasured: bool
    ) -> None:
        dstack, pinned = self._dstack, self._record.cluster.image_digests
        cluster = allocation.cluster
        task = training_task.task_for(cluster, self._record.spec)
        image = images.provide(dstack, cluster.hosts, task, pinned)
        with self._run.editing() as record:
            record.cluster.image_digests = pinned or list(image.digests)
        hosts, name = _machines(allocation), image.name or task.image
        own_code.provide_packages(self._run, hosts, name, secrets)
        if in_image := own_code.paths_in_image(record, hosts, name):
            task = training_task.task_for(cluster, record.spec, in_image)
        ready = clusters.ready(
            dstack, self._fleet, cluster, task, image, secrets, force=True, owner=self._run
        )
        with ready as (state, _):
            # Only now, since until here the next try may get hosts that have a newer checkpoint.
            disks = checkpoints.disks_of(allocation.connections)
            mount_points = checkpoints.claim(disks, self._record)
            # A host may have come back without its disk since the checkpoint was chosen.
            resume_point.require_mounted(self._record, mount_points)
            if self._record.has_started or self._checkpoint:
                ready_checkpoint(self._run, disks, self._checkpoint)
            with self._run.editing() as record:
                record.claim_cluster(state.id)
                record.cluster.hosts = [host.name for host in cluster.hosts]
                record.cluster.mount_points |= mount_points
                record.cluster.is_fabric_unmeasured = is_fabric_unmeasured
                record.cluster.metrics_url = dstack.metrics_url(state)
        takeover.relieve(self._fleet, slot=cluster.slot)


def _machines(allocation: Allocation) -> machines.Machines:
    return machines.of_hosts(allocation.cluster.hosts, allocation.connections)
