"""What a supervisor needs of the place where its run trains."""

from typing import Protocol

from orchestrator.clients.jobs.base import Jobs
from orchestrator.models.framework import Checkpoint
from orchestrator.provision.image_check import Proof
from orchestrator.runs import checkpoints
from orchestrator.store.runs import Run
from orchestrator.supervisor.events import note


class Ground(Protocol):
    def jobs(self) -> Jobs:
        """Raises Unreachable while there is no way to the cluster."""

    def disconnect(self) -> None:
        """The next call of `jobs` connects anew."""

    def close(self) -> None:
        """Also ends all watching, until something is asked again."""

    def raise_if_broken(self, silent_seconds: float, refusing_seconds: float) -> None:
        """Raises a Fault on proof that the cluster is lost, given how long it has not answered."""

    def disks(self) -> checkpoints.Disks | None:
        """None unless every host of the run answers."""

    def proof(self) -> Proof | None:
        """What a new cluster has to pass."""

    def recover(self, restart: bool, doubt_fabric: bool) -> Checkpoint | None:
        """Provides a whole cluster, ready to continue from the checkpoint that it returns."""

    def release(self) -> bool:
        """Frees the GPUs of a run that has ended. False to be asked again later."""


def ready_checkpoint(run: Run, disks: checkpoints.Disks, chosen: Checkpoint | None) -> None:
    for each in checkpoints.make_ready(disks, run.read(), chosen):
        note(run, "recovery", f"passing over the checkpoint of step {each.step}: {each.flaw}")
