"""Jobs that run a command on each node, by way of `node/spmd/jobs.py` in one node's container."""

import json
import shlex
from collections.abc import Sequence
from typing import Any

from orchestrator.clients.jobs.base import JobState, JoinedNode
from orchestrator.clients.ssh.container import HeadContainer
from orchestrator.models.framework import Launch
from orchestrator.node.spmd.jobs import JOBS
from orchestrator.render.tasks import JOBS_SCRIPT


class NodeJobs:
    def __init__(self, container: HeadContainer) -> None:
        self._container = container

    def _ask(self, *arguments: str, text: str = "") -> Any:
        return json.loads(self._container.answer("/bin/sh", JOBS_SCRIPT, *arguments, text=text))

    def nodes(self) -> list[JoinedNode]:
        return [JoinedNode(*each) for each in self._ask("nodes").items()]

    def submit(self, job_id: str, command: Sequence[str], launch: Launch | None = None) -> None:
        self._ask("submit", job_id, text=launch.shell(command) if launch else shlex.join(command))

    def job(self, job_id: str) -> JobState | None:
        found = self._ask("status", job_id)
        return JobState(*found) if found else None

    def active_jobs(self) -> list[str]:
        return list(self._ask("active"))

    def stop(self, job_id: str) -> None:
        self._ask("stop", job_id)

    def log_file(self, job_id: str) -> str:
        return f"{JOBS}/{job_id}/log"

    def log(self, job_id: str, offset: int = 0) -> bytes:
        return self._container.read(self.log_file(job_id), offset)
