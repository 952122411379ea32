"""Ray's REST API at the end of a tunnel, in the place of a `requests.Session`."""

import contextlib
import json as jsonlib
from urllib.parse import urlsplit

import requests


class Session(contextlib.AbstractContextManager):
    def __init__(self, world):
        self._world = world

    def __exit__(self, *_):
        pass

    def request(self, method, url, headers, json, timeout):
        address = urlsplit(url)
        if address.port not in self._world.tunnels:
            raise requests.ConnectionError("Connection refused")
        host, port = self._world.tunnels[address.port]
        if not self._world.clock.wait(lambda: host.answers, timeout):
            raise requests.ReadTimeout("Read timed out")
        if not host.containers:
            raise requests.ConnectionError("Connection aborted.")
        container = host.containers[-1]
        ray = container.run.program
        if container is not container.run.containers[0] or port != ray.port or not ray.is_listening:
            raise requests.ConnectionError("Connection aborted.")
        reply = requests.Response()
        reply.status_code, content = _answer(ray, method, address.path, headers, json)
        reply._content = jsonlib.dumps(content).encode()
        return reply


def _answer(ray, method, path, headers, body):
    if "Authorization" not in headers:
        return 401, "Unauthorized: Missing authentication token"
    if headers["Authorization"] != f"Bearer {ray.env['RAY_AUTH_TOKEN']}":
        return 403, "Forbidden: Invalid authentication token"
    match method, path.strip("/").split("/")[1:]:
        case "GET", ["v0", "nodes"]:
            nodes = [
                {"node_ip": address, "state": "ALIVE", "resources_total": {"GPU": ray.world.gpus}}
                for address in ray.joined()
            ]
            return 200, {"data": {"result": {"result": nodes}}}
        case "GET", ["jobs"]:
            return 200, [_details(name, job) for name, job in ray.jobs.items()]
        case "POST", ["jobs"]:
            try:
                return 200, ray.submit(body["submission_id"], body["entrypoint"])
            except ValueError as error:
                return 500, str(error)
        case _, ["jobs", name, *action] if name in ray.jobs:
            return _about_job(name, ray.jobs[name], method, action)
    return 404, "Not Found"


def _about_job(name, job, method, action):
    match method, action:
        case "GET", []:
            return 200, _details(name, job)
        case "POST", ["stop"]:
            return 200, job.stop()
    return 404, "Not Found"


def _details(name, job):
    return {"submission_id": name, "status": job.status.upper(), "message": job.message}
