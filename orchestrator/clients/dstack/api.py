"""The dstack server's API, in clusterctl's own terms. Importing this takes over a second."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import requests
import yaml
from dstack.api import Client, Task
from dstack.plugins import FleetSpec

from orchestrator.clients.dstack import internal
from orchestrator.clients.dstack.internal import DstackError, ResourceNotExistsError
from orchestrator.clients.dstack.servers import Credentials
from orchestrator.clients.processes import bypass_proxy_for_loopback
from orchestrator.errors import BadInput, Failed, Unreachable
from orchestrator.models.cluster import Login
from orchestrator.models.gpus import GpuUse
from orchestrator.node.spmd.main import SUPERVISED
from orchestrator.util.text import decode, strip_colours

_REQUEST_SECONDS, _PAGE = 120, 100
# Keeps the user's name for the image, where dstack is given the hosts' own.
_IMAGE_VARIABLE = "CLUSTERCTL_IMAGE"


@dataclass(frozen=True)
class Instance:
    hostname: str | None
    status: str
    unreachable: bool
    gpu_name: str | None
    gpu_count: int
    problem: str | None


@dataclass(frozen=True)
class NodeState:
    # Also a label of its container.
    id: str
    rank: int
    hostname: str | None
    status: str
    problem: str | None
    failed_by_itself: bool = False
    found_no_host: bool = False
    ssh_port: int | None = None

    def is_on(self, login: Login | None) -> bool:
        return login is not None and login.ssh_address == (self.hostname, self.ssh_port)


@dataclass(frozen=True)
class TaskState:
    name: str
    id: str
    status: str
    is_over: bool
    fleet_name: str | None
    image: str | None
    tags: Mapping[str, str]
    variables: Sequence[str]
    jobs: Sequence[NodeState]
    # The hosts' own name for the image, where clusterctl pulled it.
    local_image: str | None = None

    @property
    def is_up(self) -> bool:
        """The run counts as running as soon as one job is."""
        return self.status == "running" and all(job.status == "running" for job in self.jobs)


class Dstack:
    def __init__(self, credentials: Credentials) -> None:
        bypass_proxy_for_loopback()
        self.credentials = credentials
        self._project = credentials.project
        self._client = Client.from_config(credentials.project, credentials.url, credentials.token)
        self._api = self._client.client
        internal.limit_requests(self._api, _REQUEST_SECONDS)

    @contextlib.contextmanager
    def _asking(self, purpose: str) -> Iterator[None]:
        try:
            yield
        except (DstackError, requests.RequestException) as error:
            url = self.credentials.url
            if isinstance(error, requests.RequestException) or "Failed to connect" in str(error):
                raise Unreachable(
                    f"cannot reach the dstack server at {url}",
                    "start it, or correct its address in ~/.dstack/config.yml",
                ) from error
            raise Failed(
                f"dstack refused to {purpose}: {error}", f"see the log of {url}"
            ) from error

    def _get(self, resources: Any, name: str, purpose: str) -> Any:
        """None when the project has no such fleet, run or secret."""
        with self._asking(purpose), contextlib.suppress(ResourceNotExistsError):
            return resources.get(self._project, name)
        return None

    def instances(self, fleet_name: str) -> list[Instance] | None:
        """In the order of their numbers. None when the server has no such fleet."""
        fleet = self._get(self._api.fleets, fleet_name, "show the fleet")
        if fleet is None:
            return None
        found = []
        for each in sorted(fleet.instances, key=lambda each: each.instance_num):
            gpus = each.instance_type.resources.gpus if each.instance_type else []
            found.append(
                Instance(
                    hostname=each.hostname,
                    status=each.status.value,
                    unreachable=each.unreachable,
                    gpu_name=gpus[0].name if gpus else None,
                    gpu_count=len(gpus),
                    problem=each.termination_reason_message or each.termination_reason,
                )
            )
        return found

    def ssh_hosts(self, fleet_name: str) -> list[dict[str, Any]]:
        """The hosts in the file that was last applied, without their keys."""
        fleet = self._get(self._api.fleets, fleet_name, "show the fleet")
        ssh = fleet and fleet.spec.configuration.ssh_config
        keys = {"ssh_key": True, "proxy_jump": {"ssh_key"}}
        return [
            {"hostname": host}
            if isinstance(host, str)
            else host.model_dump(exclude=keys, exclude_none=True)
            for host in (ssh.hosts if ssh else [])
        ]

    def is_deleting(self, fleet_name: str) -> bool:
        fleet = self._get(self._api.fleets, fleet_name, "show the fleet")
        return fleet is not None and fleet.status.value in ("terminating", "terminated")

    def apply_fleet(self, text: str) -> None:
        config = yaml.safe_load(text)
        for host in config["ssh_config"]["hosts"]:
            for entry in filter(None, (host, host.get("proxy_jump"))):
                entry["ssh_key"] = internal.key_pair(entry["identity_file"])
        if isinstance(config.get("env"), list):
            # As in dstack's CLI, a bare name takes its value from this shell.
            config["env"] = [
                item if "=" in item else f"{item}={os.environ.get(item, '')}"
                for item in config["env"]
            ]
        spec = FleetSpec.model_validate({"configuration": config, "profile": {}})
        with self._asking("apply the fleet"):
            plan = self._api.fleets.get_plan(self._project, spec)
            if plan.current_resource is not None and plan.action != "update":
                raise BadInput(
                    f"dstack has a fleet named {config['name']}, and can only add hosts to it or "
                    "remove them, not change its other settings",
                    f"remove it first (clusterctl fleet down, or dstack fleet delete "
                    f"{config['name']}), or choose another --name",
                )
            self._api.fleets.apply_plan(self._project, plan)

    def delete_fleet(self, name: str) -> None:
        with self._asking("delete the fleet"):
            self._api.fleets.delete(self._project, [name])

    def start_task(self, path: Path, local_image: str | None) -> TaskState | None:
        """None when too few of the fleet's hosts are free."""
        config = yaml.safe_load(path.read_text())
        config["env"][SUPERVISED] = "1"
        if local_image:
            config["env"][_IMAGE_VARIABLE], config["image"] = config["image"], local_image
        task = Task.model_validate(config)
        with self._asking(f"start {task.name}"):
            plan = self._client.runs.get_run_plan(task, configuration_path=str(path))
            if plan.job_plans[0].total_offers < len(plan.job_plans):
                return None
            return self.task(self._client.runs.apply_plan(plan, reserve_ports=False).name)

    def task(self, name: str) -> TaskState | None:
        run = self._get(self._api.runs, name, f"show {name}")
        return _task_state(run) if run else None

    def active_tasks(self, fleet_name: str) -> list[TaskState]:
        runs: list[Any] = []
        after: dict[str, Any] = {}
        with self._asking("list the runs"):
            while True:
                page = self._api.runs.list(
                    self._project, repo_id=None, only_active=True, limit=_PAGE, **after
                )
                runs += page
                if len(page) < _PAGE:
                    break
                after = {"prev_submitted_at": page[-1].submitted_at, "prev_run_id": page[-1].id}
        return [task for task in map(_task_state, runs) if task.fleet_name == fleet_name]

    def stop_task(self, name: str, abort: bool) -> None:
        with self._asking(f"stop {name}"):
            self._api.runs.stop(self._project, [name], abort=abort)

    def log(self, name: str, rank: int = 0) -> str:
        with self._asking(f"show the log of {name}"):
            run = self._client.runs.get(name)
            return strip_colours(decode(b"".join(run.logs(job_num=rank)))) if run else ""

    def secret(self, name: str) -> str | None:
        secret = self._get(self._api.secrets, name, f"show the secret {name}")
        return secret.value if secret else None

    def set_secret(self, name: str, value: str) -> None:
        with self._asking(f"store the secret {name}"):
            self._api.secrets.create_or_update(self._project, name, value)

    def delete_secrets(self, is_unneeded: Callable[[str], bool]) -> None:
        with self._asking("delete secrets"):
            listed = self._api.secrets.list(self._project)
            names = [secret.name for secret in listed if is_unneeded(secret.name)]
            if names:
                self._api.secrets.delete(self._project, names)

    @cached_property
    def user_key(self) -> str:
        """The private SSH key that this user's containers accept."""
        with self._asking("give out the user's SSH key"):
            return str(self._api.users.get_my_user().ssh_private_key or "")

    def gpu_use(self, name: str, rank: int) -> list[GpuUse]:
        """The newest sample. dstack takes one every ten seconds."""
        with self._asking(f"show the metrics of {name}"):
            found = self._api.metrics.get_job_metrics(self._project, name, job_num=rank).metrics
        newest = {metric.name: metric.values[0] for metric in found if metric.values}
        count = sum(key.startswith("gpu_util_percent_gpu") for key in newest)
        return [
            GpuUse(newest[f"gpu_util_percent_gpu{n}"], newest.get(f"gpu_memory_usage_bytes_gpu{n}"))
            for n in range(count)
        ]

    def metrics_url(self, task: TaskState) -> str:
        return f"{self.credentials.url.rstrip('/')}/projects/{self._project}/runs/{task.id}/metrics"


def _problem(submission: Any) -> str | None:
    if submission.exit_status == -1:  # Go's status for it
        return "ended by a signal"
    if submission.exit_status:
        return f"exit status {submission.exit_status}"
    reason: str | None = submission.termination_reason_message or submission.termination_reason
    return reason


def _task_state(run: Any) -> TaskState:
    jobs = []
    for job in run.jobs:
        last = job.job_submissions[-1]
        jobs.append(
            NodeState(
                id=str(last.id),
                rank=job.job_spec.job_num,
                hostname=last.job_provisioning_data and last.job_provisioning_data.hostname,
                ssh_port=last.job_provisioning_data and last.job_provisioning_data.ssh_port,
                status=last.status.value,
                problem=_problem(last),
                failed_by_itself=bool(last.exit_status),
                found_no_host=last.termination_reason == "failed_to_start_due_to_no_capacity",
            )
        )
    config = run.run_spec.configuration
    named = dict(config.env.items()).get(_IMAGE_VARIABLE)
    return TaskState(
        name=run.run_spec.run_name,
        id=str(run.id),
        status=run.status.value,
        is_over=run.status.is_finished(),
        fleet_name=run.fleet.name if run.fleet else None,
        image=named or config.image,
        local_image=config.image if named else None,
        tags=config.tags or {},
        variables=list(config.env),
        jobs=sorted(jobs, key=lambda job: job.rank),
    )
