"""A run's backend on a fleet: its hosts, and the task that dstack runs on them."""

import contextlib
import logging
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from orchestrator.clients.jobs.base import Jobs
from orchestrator.clients.keeper import KeeperClient
from orchestrator.clients.ssh.container import HeadContainer
from orchestrator.errors import ClusterctlError, Unreachable
from orchestrator.frameworks import framework
from orchestrator.models.cluster import ClusterSpec, Fleet
from orchestrator.models.framework import Checkpoint
from orchestrator.models.run import RunRecord
from orchestrator.planning import placement
from orchestrator.provision import (
    allocations,
    clusters,
    containers,
    dstack_runs,
    dstack_server,
    endpoints,
    inspection,
    preflight,
    reservation,
    run_secrets,
    service,
    takeover,
)
from orchestrator.provision.image_check import ImageCheck, cached_image_check, image_check_for
from orchestrator.render.tasks import KEEPER_SCRIPT
from orchestrator.runs import checkpoints, resume_point
from orchestrator.store import fleets
from orchestrator.store.runs import RunStore
from orchestrator.supervisor import waiting
from orchestrator.supervisor.backend import ready_checkpoint
from orchestrator.supervisor.cluster_monitor import DSTACK_SECONDS, ClusterMonitor
from orchestrator.supervisor.errors import AttemptFailed, FatalError
from orchestrator.supervisor.events import record_event
from orchestrator.supervisor.launcher import Launcher
from orchestrator.supervisor.release import Releaser
from orchestrator.util import parallel

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack

log = logging.getLogger(__name__)
_SILENT_SECONDS, _REFUSING_SECONDS = 180, 15


class FleetBackend:
    def __init__(self, run: RunStore) -> None:
        self._run = run
        self._tunnel = contextlib.ExitStack()
        self._endpoint: endpoints.JobEndpoint | None = None
        self._jobs: Jobs | None = None
        self._container: HeadContainer | None = None
        # By the cluster's id. Containers of an earlier release have none.
        self._has_keeper: dict[str | None, bool] = {}
        self._monitor: ClusterMonitor | None = None
        self._releaser = Releaser(run)

    def _fleet(self) -> Fleet:
        name = str(self._run.read().spec.fleet)
        fleet = fleets.load_fleet(name)
        if fleet is None:
            raise FatalError(f"its fleet, {name}, was taken down")
        return fleet

    def _monitoring(self) -> ClusterMonitor:
        self._monitor = self._monitor or ClusterMonitor(self._fleet(), self._run.read())
        return self._monitor

    def _stop_monitoring(self) -> None:
        if self._monitor:
            self._monitor.close()
        self._monitor = None

    def jobs(self) -> Jobs:
        if self._jobs is None:
            # Once the way in is known, the job can be watched while dstack's server is down.
            self._endpoint = self._endpoint or parallel.within(DSTACK_SECONDS, self._find_endpoint)
            # A tunnel to a dead host is slow to fail, and would delay the news of its loss.
            answering = self._monitor.heartbeat.connections.values() if self._monitor else None
            if answering is not None and self._endpoint.head.ssh_address not in [
                each.login.ssh_address for each in answering
            ]:
                raise Unreachable(f"{self._endpoint.head} does not answer")
            self._jobs, self._container = self._tunnel.enter_context(self._endpoint.entered())
        return self._jobs

    def keeper(self) -> KeeperClient | None:
        record = self._run.read()
        if not framework(record.spec.framework).node_module:
            return None
        self.jobs()
        assert self._container
        if record.cluster.id not in self._has_keeper:
            self._has_keeper[record.cluster.id] = self._container.has(KEEPER_SCRIPT)
        client = KeeperClient(self._container, checkpoints.folder_of(record))
        return client if self._has_keeper[record.cluster.id] else None

    def addresses(self) -> dict[str, str]:
        names = self._run.read().cluster.hosts
        return {host.name: str(host.address) for host in self._fleet().hosts if host.name in names}

    def _find_endpoint(self) -> endpoints.JobEndpoint:
        try:
            return endpoints.endpoint_for_run(self._run.read())
        except ClusterctlError as error:  # the monitor says whether the cluster is gone
            raise Unreachable(str(error), error.hint) from error

    def disconnect(self) -> None:
        self._jobs = None
        self._tunnel.close()

    def close(self) -> None:
        self.disconnect()
        self._stop_monitoring()

    def raise_if_broken(self, silent_seconds: float, refusing_seconds: float) -> None:
        monitor = self._monitoring()
        if monitor.heartbeat.lost:
            host, message = monitor.heartbeat.lost
            raise AttemptFailed("host", message, lost_hosts=[host])
        if monitor.task_fault:
            raise AttemptFailed("cluster", monitor.task_fault)
        well_for = time.monotonic() - (monitor.all_well_since or time.monotonic())
        if min(refusing_seconds, well_for) > _REFUSING_SECONDS:
            raise AttemptFailed("cluster", "the Ray head is gone")
        if min(silent_seconds, well_for) > _SILENT_SECONDS:
            raise AttemptFailed("cluster", "the cluster does not answer, though its hosts do")

    def disks(self) -> checkpoints.Disks | None:
        connections = self._monitoring().heartbeat.connections
        whole = len(connections) == len(self._run.read().cluster.hosts)
        return checkpoints.disks_of(connections) if whole else None

    def _place(self, record: RunRecord) -> tuple[Fleet, ClusterSpec]:
        self._fleet()
        return placement.place(placement.of_run(record))

    def image_check(self) -> ImageCheck | None:
        record = self._run.read()
        if not record.spec.check_image:
            return None
        if earlier := cached_image_check(record):
            log.info("these containers passed the image check, and served %s", earlier)
            return None
        fleet, cluster = self._place(record)
        hosts = [host for host in fleet.hosts if host.name in record.cluster.hosts]
        return image_check_for(
            replace(cluster, hosts=hosts),
            record.spec.launch,
            record.spec.gate,
            is_gate=record.cluster.is_fabric_unmeasured,
        )

    def provision(self, *, restart: bool, doubt_fabric: bool) -> Checkpoint | None:
        self._stop_monitoring()
        self._fleet()
        with fleets.slot_lock(self._run.read().slot):
            try:
                return self._provision(restart, doubt_fabric)
            except ClusterctlError as error:
                waiting.note_refusal(self._run, error)
                raise

    def _provision(self, restart: bool, doubt_fabric: bool) -> Checkpoint | None:
        # Read under the lock, since `fleet up` or `fleet down` may have held it.
        record = self._run.read()
        fleet, cluster = self._place(record)
        dstack = dstack_server.connect(fleet.server)
        state = dstack_runs.active_training(dstack, record.slot)
        is_own = state is not None and state.id == record.cluster.id
        secrets = run_secrets.values(dstack, record)
        if (
            state
            and is_own
            and not restart
            and state.is_up
            and clusters.has_secrets(dstack, record.slot, state, secrets)
        ):
            where, checks = reservation.open_to(record), record.spec.gate is not None
            with allocations.allocate(fleet, cluster, where, with_fabric=checks) as allocation:
                if self._is_whole(allocation, record):
                    return self._continue_on(fleet, allocation, record)
        self.disconnect()
        self._endpoint = None
        is_left_over = state and not is_own and not record.is_starting_cluster
        if state and is_left_over and not takeover.require_no_job(dstack, fleet, state):
            dstack_runs.stop(dstack, [state.name], abort=True)
        if record.has_started:
            self._stop_own_cluster(dstack, record)
        where = reservation.open_to(self._run.read())
        if record.has_started:
            where = self._place_again(dstack, fleet, record, where)
        return Launcher(self._run, dstack, fleet).launch(cluster, where, secrets, doubt_fabric)

    def _stop_own_cluster(self, dstack: "Dstack", record: RunRecord) -> None:
        """The trainer must be gone before its checkpoints are read."""
        # A resumed run may have another slot than its last containers.
        if record.cluster.id and not record.status.released and record.status.is_reopened:
            takeover.stop_if_idle(dstack, self._fleet(), record.cluster.id, but=record.slot)
        with self._run.editing() as stored:
            stored.claim_cluster()
        dstack_runs.stop(dstack, record.slot.training_tasks, abort=True)

    def _continue_on(
        self, fleet: Fleet, allocation: allocations.Allocation, record: RunRecord
    ) -> Checkpoint | None:
        reservation.take(self._run, allocation.cluster)
        if record.status.is_reopened:
            with self._run.editing() as stored:
                stored.claim_cluster(record.cluster.id)
            takeover.relieve(fleet, slot=record.slot)
        # Its copies would bring back what is about to be set aside.
        if keeper := self.keeper():
            keeper.stop()
        disks = checkpoints.disks_of(allocation.connections)
        chosen = resume_point.choose(disks, record)
        ready_checkpoint(self._run, disks, chosen)
        record_event(self._run, "recovery", "the hosts are healthy, and the cluster is still up")
        return chosen

    def _place_again(
        self, dstack: "Dstack", fleet: Fleet, record: RunRecord, where: placement.Placement
    ) -> placement.Placement:
        usable = placement.candidates(fleet, where)
        with inspection.connected_where_possible(inspection.logins_of(usable)) as (found, silent):
            service.note_silent(fleet, silent, has_answer=bool(found))
            if len(found) < record.spec.nodes:
                parallel.raise_together(silent)
            # Each later step would wait for these again.
            left_out = list(silent)
            try:
                containers.wait_for_exit(dstack, fleet.name, [h for h in usable if h.name in found])
            except containers.StuckContainers as stuck:
                if len(found) - len(stuck.hosts) < record.spec.nodes:
                    raise
                record_event(self._run, "recovery", str(stuck))
                left_out += stuck.hosts
            free = {name: each for name, each in found.items() if name not in left_out}
            ranked = resume_point.rank_hosts(checkpoints.disks_of(free), record)
        return replace(where, prefer=ranked, exclude=[*where.exclude, *left_out])

    def _is_whole(self, allocation: allocations.Allocation, record: RunRecord) -> bool:
        if [
            host.name for host in allocation.cluster.hosts
        ] != record.cluster.hosts or preflight.errors_at(allocation, record.spec.gate):
            return False
        jobs = self.jobs()
        nodes, busy = parallel.within(30, lambda: (jobs.nodes(), jobs.active_jobs()))
        own = {attempt.job_id for attempt in record.status.history}
        return sum(node.gpus for node in nodes) >= allocation.cluster.total_gpus and own.isdisjoint(
            busy
        )

    def release(self) -> bool:
        return self._releaser.release()
