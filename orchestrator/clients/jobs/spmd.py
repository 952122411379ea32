"""Jobs that run a command on each node, by way of `node/spmd/jobs.py` in one node's container."""

import contextlib
import json
import shlex
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from orchestrator.clients.jobs.base import JobState, JoinedNode
from orchestrator.clients.ssh.connection import Connection
from orchestrator.errors import Unreachable
from orchestrator.models.framework import Launch
from orchestrator.node.remote_call import ANSWER_MARKER
from orchestrator.render.tasks import JOBS_SCRIPT


class NodeJobs:
    def __init__(self, container: Connection) -> None:
        self._container = container

    def _run(self, *arguments: str, text: str = "") -> bytes:
        done = self._container.run(
            "/bin/sh", JOBS_SCRIPT, *arguments, feed=lambda stdin: stdin.write(text.encode())
        )
        if done.status:
            raise Unreachable(
                f"the container did not answer: {done.stderr.strip()[-300:]}", "clusterctl doctor"
            )
        # A login may print something of its own first.
        return done.raw.partition(ANSWER_MARKER.encode())[2]

    def _ask(self, *arguments: str, text: str = "") -> Any:
        return json.loads(self._run(*arguments, text=text))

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

    def log(self, job_id: str) -> bytes:
        return self._run("log", job_id)

    @contextlib.contextmanager
    def streaming_log(self, job_id: str, receive: Callable[[int, bytes], None]) -> Iterator[None]:
        done = threading.Event()

        def stream() -> None:
            offset = 0
            while not done.wait(1):
                with contextlib.suppress(Unreachable):
                    data = self._run("log", job_id, str(offset))
                    if not done.is_set():
                        receive(offset, data)
                    offset += len(data)

        threading.Thread(target=stream, daemon=True).start()
        try:
            yield
        finally:
            done.set()
