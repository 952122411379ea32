"""Watches one task and its hosts from threads, so that no slow answer delays another."""

import threading
import time

from orchestrator.errors import ClusterctlError
from orchestrator.models.cluster import Fleet
from orchestrator.models.run import RunRecord
from orchestrator.provision import dstack_runs, dstack_server
from orchestrator.supervisor.heartbeat import Heartbeat
from orchestrator.util import parallel

_POLL_SECONDS, DSTACK_SECONDS = 3, 60
# Spares that can confirm the loss of all the run's hosts. Some may be down themselves.
_OBSERVERS = 3


class ClusterMonitor:
    def __init__(self, fleet: Fleet, record: RunRecord) -> None:
        own = [host for host in fleet.hosts if host.name in record.cluster.hosts]
        others = [host for host in fleet.hosts if host.name not in record.cluster.hosts]
        self.heartbeat = Heartbeat(own, others[:_OBSERVERS])
        self.task_fault: str | None = None
        # Since when every host and dstack have answered without a break.
        self.all_well_since: float | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._poll, args=(fleet, record), daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self.heartbeat.close()

    def _poll(self, fleet: Fleet, record: RunRecord) -> None:
        def look() -> str | None:
            dstack = dstack_server.connect(fleet.server)
            slot, on_each_node = record.slot, record.spec.launch.on_each_node
            state = dstack.task(slot.nodes_task if on_each_node else slot.ray_task)
            if state is None or state.id != record.cluster.id:
                return "its cluster was replaced"
            return None if state.is_up else dstack_runs.explain_end(dstack, state, fleet.hosts)

        while not self.task_fault and not self._closed.is_set():
            try:
                self.task_fault = parallel.within(DSTACK_SECONDS, look)
                well = len(self.heartbeat.connections) == len(record.cluster.hosts)
            except ClusterctlError:
                well = False
            self.all_well_since = (self.all_well_since or time.monotonic()) if well else None
            self._closed.wait(_POLL_SECONDS)
