"""What a supervisor needs of the place where its run trains."""

from typing import Protocol

from orchestrator.clients.jobs.base import Jobs
from orchestrator.clients.keeper import KeeperClient
from orchestrator.models.framework import Checkpoint
from orchestrator.provision.image_check import ImageCheck
from orchestrator.runs import checkpoints
from orchestrator.store.runs import RunStore
from orchestrator.supervisor.events import record_event


class Backend(Protocol):
    def jobs(self) -> Jobs:
        """Raises Unreachable while there is no way to the cluster."""

    def disconnect(self) -> None:
        """The next call of `jobs` connects anew."""

    def close(self) -> None:
        """Also ends all watching, until something is asked again."""

    def raise_if_broken(self, silent_seconds: float, refusing_seconds: float) -> None:
        """Raises AttemptFailed once the cluster is surely lost, given how long it is silent."""

    def disks(self) -> checkpoints.Disks | None:
        """None unless every host of the run answers."""

    def keeper(self) -> KeeperClient | None:
        """None where no keeper can run. Raises Unreachable as `jobs` does."""

    def addresses(self) -> dict[str, str]:
        """By which the run's hosts reach each other."""

    def image_check(self) -> ImageCheck | None:
        """What a new cluster has to pass."""

    def provision(self, *, restart: bool, doubt_fabric: bool) -> Checkpoint | None:
        """A whole cluster for any attempt, ready to continue from the checkpoint it returns."""

    def release(self) -> bool:
        """Frees the GPUs of a run that has ended. False to be asked again later."""


def ready_checkpoint(run: RunStore, disks: checkpoints.Disks, chosen: Checkpoint | None) -> None:
    record = run.read()
    if not record.spec.launch.reports_steps:
        return
    rollback = record.status.rollback
    for each in checkpoints.make_ready(disks, record, chosen):
        why = each.flaw or (rollback.reason if rollback else "these hosts cannot load it")
        record_event(run, "recovery", f"skipping the checkpoint of step {each.step}: {why}")
