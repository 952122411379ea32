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
from orchestrator.models.run import RunRecord, now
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
    run_secrets,
)
from orchestrator.provision.image_check import ImageCheck, cached_image_check, image_check_for
from orchestrator.render.tasks import KEEPER_SCRIPT, training_task_names
from orchestrator.runs import checkpoints, resume_point
from orchestrator.store import fleets
from orchestrator.store.runs import RunStore, all_runs
from orchestrator.supervisor.backend import ready_checkpoint
from orchestrator.supervisor.cluster_monitor import DSTACK_SECONDS, ClusterMonitor
from orchestrator.supervisor.errors import AttemptFailed, FatalError
from orchestrator.supervisor.events import record_event
from orchestrator.supervisor.launcher import Launcher
from orchestrator.util import parallel

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack

log = logging.getLogger(__name__)
_MAX_UNANSWERED = 6
_REQUEST_SECONDS = 20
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
        self._unanswered = 0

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
            if answering is not None and self._endpoint.head.hostname not in [
                each.login.hostname for each in answering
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
        with fleets.fleet_lock(self._fleet().name):
            # Read under the lock, since `fleet up` or `fleet down` may have held it.
            record = self._run.read()
            fleet, cluster = self._place(record)
            dstack, where = dstack_server.connect(fleet.server), placement.of_run(record)
            state = dstack_runs.active_training(dstack, fleet.name)
            is_own = state is not None and state.id == record.cluster.id
            secrets = run_secrets.values(dstack, record)
            may_reuse = is_own and not restart
            if (
                state
                and may_reuse
                and state.is_up
                and clusters.has_secrets(dstack, fleet, state, secrets)
            ):
                with allocations.allocate(fleet, cluster, where) as allocation:
                    if self._is_whole(allocation, record):
                        return self._continue_on(allocation, record)
            self.disconnect()
            self._endpoint = None
            if not is_own and not _is_starting_cluster(record):
                clusters.require_idle(dstack, fleet, but=record.name)
            if record.has_started:
                with self._run.editing() as stored:
                    stored.claim_cluster()
                # The trainer must be gone before its checkpoints are read.
                dstack_runs.stop(dstack, training_task_names(fleet.name), abort=True)
                where = self._place_again(dstack, fleet, record)
            return Launcher(self._run, dstack, fleet).launch(cluster, where, secrets, doubt_fabric)

    def _continue_on(
        self, allocation: allocations.Allocation, record: RunRecord
    ) -> Checkpoint | None:
        # Its copies would bring back what is about to be set aside.
        if keeper := self.keeper():
            keeper.stop()
        disks = checkpoints.disks_of(allocation.connections)
        chosen = resume_point.choose(disks, record)
        ready_checkpoint(self._run, disks, chosen)
        record_event(self._run, "recovery", "the hosts are healthy, and the cluster is still up")
        return chosen

    def _place_again(
        self, dstack: "Dstack", fleet: Fleet, record: RunRecord
    ) -> placement.Placement:
        where = placement.of_run(record)
        usable = placement.candidates(fleet, where)
        with inspection.connected_where_possible(inspection.logins_of(usable)) as (found, silent):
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
        record = self._run.read()
        with fleets.fleet_lock(str(record.spec.fleet)):
            # `fleet down` may have come first, and then the embedded server must stay down.
            fleet = fleets.load_fleet(str(record.spec.fleet))
            if fleet is None or self._run.read().status.released or _has_successor(record):
                return True
            dstack = dstack_server.connect(fleet.server)
            state = dstack_runs.active_training(dstack, fleet.name)
            if state is None:
                return not _may_still_appear(record)
            if record.cluster.id not in (None, state.id):
                return True
            if self._has_other_jobs(dstack, fleet, record):
                return False
            dstack_runs.stop(
                dstack, [state.name], abort=self._unanswered > 0 or not record.has_started
            )
        record_event(self._run, "released", "the GPUs are released")
        return True

    def _has_other_jobs(self, dstack: "Dstack", fleet: Fleet, record: RunRecord) -> bool:
        try:
            running = clusters.running_jobs(dstack, fleet)
        except Unreachable:
            # A cluster that never answers again must not keep the GPUs for good.
            self._unanswered += 1
            if record.has_started and self._unanswered < _MAX_UNANSWERED:
                raise
            return False
        self._unanswered = 0
        return bool(set(running) - {attempt.job_id for attempt in record.status.history})


def _may_still_appear(record: RunRecord) -> bool:
    """A stop breaks into the request that starts a task, and dstack carries it out all the same."""
    since_end = (now() - (record.status.ended or now())).total_seconds()
    was_cut_short = record.status.stop_requested and _is_starting_cluster(record)
    return was_cut_short and since_end < _REQUEST_SECONDS


def _is_starting_cluster(record: RunRecord) -> bool:
    return record.cluster.id is None and not record.status.released


def _has_successor(record: RunRecord) -> bool:
    """A later run on the same cluster releases it in its turn."""
    return any(
        other.spec.fleet == record.spec.fleet
        and other.name != record.name
        and other.cluster.id in (None, record.cluster.id)
        and not other.status.released
        and (
            other.status.ended is None
            or (record.status.ended is not None and other.status.ended > record.status.ended)
        )
        for other in all_runs()
    )
