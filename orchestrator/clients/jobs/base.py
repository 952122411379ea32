"""What the supervisor needs of a cluster, whether Ray runs its jobs or each node runs a command."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from orchestrator.models.framework import Launch

LOG_PIECE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class JobState:
    status: str
    message: str

    @property
    def is_over(self) -> bool:
        return self.status in ("succeeded", "failed", "stopped")


@dataclass(frozen=True)
class JoinedNode:
    address: str
    gpus: int


class Jobs(Protocol):
    def nodes(self) -> list[JoinedNode]: ...

    def submit(self, job_id: str, command: Sequence[str], launch: Launch | None = None) -> None:
        """`launch` gives the trainer its folder and variables. An id can be used only once."""

    def job(self, job_id: str) -> JobState | None:
        """None when the cluster does not know the job."""

    def active_jobs(self) -> list[str]: ...

    def stop(self, job_id: str) -> None: ...

    def log_file(self, job_id: str) -> str:
        """Its path on the first node."""

    def log(self, job_id: str, offset: int = 0) -> bytes:
        """The next piece, of at most LOG_PIECE_BYTES."""


class HeadFiles(Protocol):
    """The files of the node that holds the jobs' logs."""

    def ray_log_folder(self) -> str: ...

    def read(self, path: str, offset: int) -> bytes:
        """At most LOG_PIECE_BYTES, and none of a file that is not there yet."""
