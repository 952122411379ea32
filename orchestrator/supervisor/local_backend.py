"""A local run's backend: one Ray node, which a daemon owns."""

from orchestrator.clients.jobs.base import Jobs
from orchestrator.clients.processes import end_tree, is_alive
from orchestrator.models.framework import Checkpoint
from orchestrator.provision import branch, own_code
from orchestrator.provision.endpoints import local_jobs
from orchestrator.provision.image_check import ImageCheck
from orchestrator.runs import checkpoints, resume_point
from orchestrator.runs.machines import HERE
from orchestrator.store.runs import RunStore
from orchestrator.supervisor import local_ray
from orchestrator.supervisor.backend import ready_checkpoint
from orchestrator.supervisor.errors import AttemptFailed

_SILENT_SECONDS = 180


class LocalBackend:
    def __init__(self, run: RunStore) -> None:
        self._run = run

    def jobs(self) -> Jobs:
        return local_jobs(self._run.read())

    def disconnect(self) -> None:
        """There is no connection to drop."""

    close = disconnect

    def raise_if_broken(self, silent_seconds: float, refusing_seconds: float) -> None:
        if not is_alive(self._run.read().cluster.ray_daemon):
            raise AttemptFailed("cluster", "the local Ray node has ended")
        if silent_seconds > _SILENT_SECONDS:
            raise AttemptFailed("cluster", "the local Ray node does not answer")

    def disks(self) -> checkpoints.Disks:
        return checkpoints.THIS_MACHINE

    def keeper(self) -> None:
        """The supervisor is beside the job here, and prunes by itself."""

    def addresses(self) -> dict[str, str]:
        return {}

    def image_check(self) -> ImageCheck | None:
        return None

    def provision(self, *, restart: bool, doubt_fabric: bool) -> Checkpoint | None:
        record, here = self._run.read(), {HERE.name: HERE}
        own_code.provide_packages(self._run, here, "", {})
        chosen = (
            branch.seed(record, here) if record.spec.origin and not record.has_started else None
        )
        if chosen:
            branch.let_go(record)
        if restart or record.cluster.id is None or not is_alive(record.cluster.ray_daemon):
            self.release()
            local_ray.start(self._run)
        if record.has_started:
            chosen = resume_point.choose(self.disks(), record)
        if record.has_started or chosen:
            ready_checkpoint(self._run, self.disks(), chosen)
        return chosen

    def release(self) -> bool:
        daemon = self._run.read().cluster.ray_daemon
        if daemon and is_alive(daemon):
            end_tree(daemon.pid, grace=30)
        return True
