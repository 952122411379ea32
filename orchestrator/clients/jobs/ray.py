"""A Ray cluster's dashboard: the Jobs REST API, and the list of nodes.

Ray's SDK is not used. It takes its address, its token and whether to send one from the environment
and the home folder, once for the whole process, and these differ from cluster to cluster.
"""

import contextlib
import shlex
from collections.abc import Mapping, Sequence
from functools import cached_property
from http import HTTPStatus
from typing import Any

import requests

from orchestrator.clients.jobs.base import HeadFiles, JobState, JoinedNode
from orchestrator.clients.processes import bypass_proxy_for_loopback
from orchestrator.errors import NotListening, Unreachable
from orchestrator.models.framework import Launch
from orchestrator.node.prepare.worker_setup import OUTPUTS_VARIABLE
from orchestrator.render.node_bundle import NODE_PACKAGE

_ADDRESS_VARIABLES = ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS")
_TOKEN_REFUSED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_HINT = "clusterctl ray status"
_HOOK = "worker_process_setup_hook"


class RayJobs:
    def __init__(self, port: int, token: str, files: HeadFiles | None = None) -> None:
        # For the `ray` command, which `ray shell` starts with this process's environment.
        bypass_proxy_for_loopback()
        self.url = f"http://127.0.0.1:{port}"
        self.token, self._files = token, files

    def _send(
        self, method: str, path: str, headers: Mapping[str, str], seconds: int, body: object = None
    ) -> requests.Response:
        try:
            with requests.Session() as session:
                session.trust_env = False  # a login in ~/.netrc would take the token's place
                return session.request(
                    method, self.url + path, headers=headers, json=body, timeout=seconds
                )
        except OSError as error:
            # At the end of a tunnel, a refusal arrives as a connection that is closed at once.
            is_refused = "Connection aborted" in str(error)
            raise (NotListening if is_refused else Unreachable)(
                f"the Ray dashboard did not answer: {str(error).strip()[-300:]}", _HINT
            ) from error

    @cached_property
    def wants_token(self) -> bool:
        reply = self._send("GET", "/api/version", {}, seconds=10)
        if reply.status_code in _TOKEN_REFUSED:
            return True
        _content_of(reply)  # an error says nothing about tokens, so it must not be remembered
        return False

    @property
    def _headers(self) -> dict[str, str]:
        # With authentication off, newer releases refuse a request that carries a token.
        return {"Authorization": f"Bearer {self.token}"} if self.wants_token else {}

    @property
    def env(self) -> dict[str, str]:
        """What makes the `ray` command and the SDK use this cluster."""
        auth = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": self.token}
        return dict.fromkeys(_ADDRESS_VARIABLES, self.url) | (
            auth if self.wants_token else {"RAY_AUTH_MODE": "disabled"}
        )

    def _get(self, path: str) -> Any:
        return _content_of(self._send("GET", path, self._headers, seconds=30))

    def _post(self, path: str, body: object = None) -> None:
        _content_of(self._send("POST", path, self._headers, seconds=60, body=body))

    def nodes(self) -> list[JoinedNode]:
        return [
            JoinedNode(node["node_ip"], int(node["resources_total"].get("GPU", 0)))
            for node in self._get("/api/v0/nodes?limit=10000")["data"]["result"]["result"]
            if node["state"] == "ALIVE"
        ]

    def submit(self, job_id: str, command: Sequence[str], launch: Launch | None = None) -> None:
        # The job's workers need the variables too, and they are not the entry point's children.
        env = dict(launch.job_env) if launch else {}
        if launch and launch.python_path:
            env["PYTHONPATH"] = ":".join([*launch.python_path, "${PYTHONPATH}"])
        runtime: dict[str, object] = {}
        # Ray refuses a job that has two hooks.
        if launch and launch.outputs_dir and not any(_HOOK in word for word in command):
            env[OUTPUTS_VARIABLE] = launch.outputs_dir
            runtime[_HOOK] = f"{NODE_PACKAGE}.prepare.worker_setup.enter"
        job = {
            "entrypoint": (launch.enter if launch else "") + shlex.join(command),
            "submission_id": job_id,
            "runtime_env": {**runtime, "env_vars": env} if env else {},
        }
        self._post("/api/jobs/", job)

    def job(self, job_id: str) -> JobState | None:
        reply = self._send("GET", f"/api/jobs/{job_id}", self._headers, seconds=30)
        if reply.status_code == HTTPStatus.NOT_FOUND:
            return None
        return _state_of(_content_of(reply))

    def active_jobs(self) -> list[str]:
        return [
            job.get("submission_id") or job["job_id"]
            for job in self._get("/api/jobs/")
            if not _state_of(job).is_over
        ]

    def stop(self, job_id: str) -> None:
        self._post(f"/api/jobs/{job_id}/stop")

    def log_file(self, job_id: str) -> str:
        return f"{self._head().ray_log_folder()}/job-driver-{job_id}.log"

    def log(self, job_id: str, offset: int = 0) -> bytes:
        """From the file, since Ray's API sends a log whole, and fails on one invalid byte."""
        return self._head().read(self.log_file(job_id), offset)

    def _head(self) -> HeadFiles:
        assert self._files, "this client was made without the head's files"
        return self._files


def _content_of(reply: requests.Response) -> Any:
    if reply.status_code in _TOKEN_REFUSED:
        raise Unreachable("the Ray dashboard refuses the token of this cluster", _HINT)
    if reply.ok:
        with contextlib.suppress(ValueError):
            return reply.json()
    raise Unreachable(
        f"the Ray dashboard answered with status {reply.status_code}: {reply.text.strip()[-300:]}",
        _HINT,
    )


def _state_of(job: Mapping[str, Any]) -> JobState:
    return JobState(job["status"].lower(), job.get("message") or "")
