"""What the supervisor needs of a cluster, whether Ray runs its jobs or each node runs a command."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from orchestrator.models.framework import Launch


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

    def log(self, job_id: str) -> bytes: ...

    def streaming_log(
        self, job_id: str, receive: Callable[[int, bytes], None]
    ) -> contextlib.AbstractContextManager[None]:
        """Calls `receive(offset, data)` from a thread. Only the job's status says when it ended."""
