"""The dstack server, behind the methods of the product's client. Its own parser reads the files."""

import itertools
import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import yaml
from dstack.api import Task
from dstack.plugins import FleetSpec

from orchestrator.clients.dstack.api import GpuUse, Instance, NodeState, TaskState
from orchestrator.errors import BadInput, Failed, Unreachable
from tests.fake.containers import Container, start_program
from tests.fake.hosts import USER_KEY

ADD_HOSTS_SECONDS, START_SECONDS, STOP_SECONDS = 7, 4, 3
SECRET = re.compile(r"\$\{\{ secrets\.(\w+) \}\}")


@dataclass
class Fleet:
    config: dict
    ready_at: float
    gone_at: float = float("inf")
    # By instance number, the host's entry as it was when the instance was made.
    instances: dict[int, dict] = field(default_factory=dict)


@dataclass
class Run:
    id: str
    config: dict
    image: str
    local_image: str | None
    # The names of the files that went to the containers with it.
    files: set[str]
    # Its instances' entries, by rank.
    entries: list[dict]
    containers: list[Container] = field(default_factory=list)
    status: str = "provisioning"
    stop_requested: bool = False
    program: object = None

    @property
    def is_over(self):
        return self.status in ("done", "failed", "terminated")


class Server:
    """What the server keeps. It outlives its clients, and a restart of its own."""

    def __init__(self, world):
        self.world, self.clock = world, world.clock
        self.fleets, self.secrets = {}, {}
        # Oldest first, with those whose name has been used again.
        self.runs = []
        self._ids = itertools.count(1)
        # How many of the next requests arrive while the real one is processing the run or fleet.
        self.racing_stops = self.racing_deletions = self.racing_updates = 0

    def fleet(self, name):
        fleet = self.fleets.get(name)
        return fleet if fleet and self.clock.now < fleet.gone_at else None

    def run(self, name):
        return next((each for each in reversed(self.runs) if each.config["name"] == name), None)

    def host_of(self, entry):
        return self.world.host_behind(entry["hostname"], entry["port"])

    def is_busy(self, entry):
        host, active = self.host_of(entry), [run for run in self.runs if not run.is_over]
        return any(each.host is host for run in active for each in run.containers)

    def add(self, fleet, entries):
        """No two fleets may have the same host name, whatever the ports."""
        others = (self.fleet(name) for name in self.fleets if name != fleet.config["name"])
        taken = {each["hostname"] for other in others if other for each in other.instances.values()}
        if taken & {each["hostname"] for each in entries}:
            raise Failed("dstack refused to apply the fleet: already assigned to a fleet")
        for entry in entries:
            self.host_of(entry).install_shim()
            fleet.instances[next(n for n in itertools.count() if n not in fleet.instances)] = entry

    def update(self, fleet, config):
        """It compares hosts by host name, and of several with one name it sees only the last."""
        old, new = ({h["hostname"]: h for h in _hosts(each)} for each in (fleet.config, config))
        changed = any(_settings(old[name]) != _settings(new[name]) for name in old.keys() & new)
        if changed or _without_hosts(fleet.config) != _without_hosts(config):
            raise BadInput(f"dstack has a fleet named {config['name']}, with other settings")
        self.add(fleet, [entry for name, entry in new.items() if name not in old])
        fleet.instances = {
            n: each for n, each in fleet.instances.items() if each["hostname"] in new
        }
        fleet.config = config

    def offers(self, config):
        fleet = self.fleet(config["fleets"][0])
        if fleet is None or self.clock.now < fleet.ready_at:
            return []
        if config["resources"]["gpu"] not in [f"{k}:{self.world.gpus}" for k in ("MI325X", "amd")]:
            return []
        named = {each["hostname"].lower() for each in config.get("instances", [])}
        # A task's list of hosts does not set their ranks, so nothing may count on that order.
        return [
            entry
            for entry in reversed(fleet.instances.values())
            if not named or named & {entry["hostname"].lower(), self.host_of(entry).address}
            if self.host_of(entry).serves_dstack and not self.is_busy(entry)
        ]

    def start(self, config, local_image, files, entries):
        run = Run(f"run-{next(self._ids)}", config, config["image"], local_image, files, entries)
        for rank, host in enumerate(map(self.host_of, entries)):
            name = f"{config['name']}-{rank}-0-{run.id[4:]}"
            run.containers.append(Container(run, host, f"{run.id}-job-{rank}", name))
        self.runs.append(run)
        self.world.in_background(lambda: self._process(run))
        return run

    def _process(self, run):
        if not self.clock.wait(lambda: run.stop_requested, START_SECONDS):
            self._start_containers(run)
            self.clock.wait(lambda: run.stop_requested or self._has_ended(run))
        failed = any(each.exit_status or each.problem for each in run.containers)
        outcome = "terminated" if run.stop_requested else "failed" if failed else "done"
        run.status = "terminating"
        self.clock.sleep(STOP_SECONDS)
        run.status = outcome
        for each in run.containers:
            self.world.in_background(each.remove)

    @staticmethod
    def _has_ended(run):
        return any(each.exit_status is not None or each.problem for each in run.containers)

    def _start_containers(self, run):
        image = run.local_image or run.image
        wanted = SECRET.findall(" ".join(map(str, run.config["env"].values())))
        for each in run.containers:
            if not set(wanted) <= self.secrets.keys():
                each.problem = "Secrets interpolation error"
            elif image not in each.host.images and not each.host.pull(image):
                each.problem = f"cannot pull {image}"
            else:
                each.host.containers.append(each)
        if not self._has_ended(run):
            run.status = "running"
            env = {
                name: SECRET.sub(lambda found: self.secrets[found[1]], str(value))
                for name, value in run.config["env"].items()
            }
            run.program = start_program(self.world, run, env)


def _state(run):
    jobs = []
    for rank, each in enumerate(run.containers):
        problem = f"exit status {each.exit_status}" if each.exit_status else each.problem
        status = "terminated" if run.status == "failed" else run.status
        status = "failed" if problem else status
        by_itself = bool(each.exit_status)
        hostname, port = run.entries[rank]["hostname"], run.entries[rank]["port"]
        jobs.append(
            NodeState(each.job_id, rank, hostname, status, problem, by_itself, ssh_port=port)
        )
    config = run.config
    return TaskState(
        name=config["name"],
        id=run.id,
        status=run.status,
        is_over=run.is_over,
        fleet_name=config["fleets"][0],
        image=run.image,
        local_image=run.local_image,
        tags=config.get("tags", {}),
        variables=list(config["env"]),
        jobs=jobs,
    )


def _uploaded(config, folder):
    """By path from the task's working folder."""
    files = set()
    for here, _, there in (each.partition(":") for each in config["files"]):
        target = PurePosixPath(there).relative_to(config["working_dir"])
        files |= {str(target / f.relative_to(folder / here)) for f in (folder / here).rglob("*")}
    return files


def _hosts(config):
    return config["ssh_config"]["hosts"]


def _settings(entry):
    """A key's file name does not count."""
    jump = entry.get("proxy_jump")
    return entry | {"identity_file": None, "proxy_jump": jump and _settings(jump)}


def _without_hosts(config):
    return config | {"ssh_config": config["ssh_config"] | {"hosts": None}}


class FakeDstack:
    def __init__(self, world, credentials):
        self._world, self.credentials = world, credentials

    @property
    def _server(self):
        if not self._world.control.embedded_server_answers():
            raise Unreachable(f"cannot reach the dstack server at {self.credentials.url}")
        return self._world.dstack

    def instances(self, fleet_name):
        server = self._server
        fleet = server.fleet(fleet_name)
        if fleet is None:
            return None
        entries = [fleet.instances[number] for number in sorted(fleet.instances)]
        if server.clock.now < fleet.ready_at:
            unknown = {"unreachable": False, "gpu_name": None, "gpu_count": 0, "problem": None}
            return [Instance(entry["hostname"], "pending", **unknown) for entry in entries]
        return [
            Instance(
                hostname=entry["hostname"],
                status="busy" if server.is_busy(entry) else "idle",
                unreachable=not server.host_of(entry).serves_dstack,
                gpu_name="MI325X",
                gpu_count=self._world.gpus,
                problem=None,
            )
            for entry in entries
        ]

    def ssh_hosts(self, fleet_name):
        fleet = self._server.fleet(fleet_name)
        return _hosts(fleet.config) if fleet else []

    def is_deleting(self, fleet_name):
        fleet = self._server.fleet(fleet_name)
        return fleet is not None and fleet.gone_at < float("inf")

    def apply_fleet(self, text):
        server, config = self._server, yaml.safe_load(text)
        FleetSpec.model_validate({"configuration": config, "profile": {}})
        if fleet := server.fleet(config["name"]):
            if server.racing_updates:
                server.racing_updates -= 1
                raise Failed(
                    "dstack refused to apply the fleet: Failed to update fleet: "
                    "fleet is being processed currently. Try again later."
                )
            server.update(fleet, config)
            return
        fleet = Fleet(config, server.clock.now + ADD_HOSTS_SECONDS)
        server.add(fleet, _hosts(config))
        server.fleets[config["name"]] = fleet

    def delete_fleet(self, name):
        server = self._server
        if fleet := server.fleet(name):
            if any(map(server.is_busy, fleet.instances.values())):
                raise Failed("dstack refused to delete the fleet: it has busy instances")
            if server.racing_deletions:
                server.racing_deletions -= 1
                raise Failed(
                    "dstack refused to delete the fleet: Failed to delete fleets: "
                    "fleets are being processed currently. Try again later."
                )
            fleet.gone_at = server.clock.now + STOP_SECONDS

    def start_task(self, path, local_image):
        server, config = self._server, yaml.safe_load(path.read_text())
        config["env"]["CLUSTERCTL_SUPERVISED"] = "1"
        Task.model_validate(config)
        files = _uploaded(config, path.parent)
        hosts = server.offers(config)[: config["nodes"]]
        if len(hosts) < config["nodes"]:
            return None
        if (earlier := server.run(config["name"])) and not earlier.is_over:
            raise Failed(f"dstack refused to start {config['name']}: it is active")
        return _state(server.start(config, local_image, files, hosts))

    def task(self, name):
        run = self._server.run(name)
        return run and _state(run)

    def active_tasks(self, fleet_name):
        active = [_state(run) for run in self._server.runs if not run.is_over]
        return [state for state in active if state.fleet_name == fleet_name]

    def stop_task(self, name, abort):
        if self._server.racing_stops:
            self._server.racing_stops -= 1  # accepted, and then overwritten with `running`
        elif run := self._server.run(name):
            run.stop_requested = True

    def log(self, name, rank=0):
        run = self._server.run(name)
        return run.containers[rank].log if run else ""

    def secret(self, name):
        return self._server.secrets.get(name)

    def set_secret(self, name, value):
        if not re.fullmatch(r"[\w-]{1,200}", name, re.ASCII):
            raise Failed(f"dstack refused to store the secret {name}")
        self._server.secrets[name] = value

    def delete_secrets(self, is_unneeded):
        server = self._server
        server.secrets = {k: v for k, v in server.secrets.items() if not is_unneeded(k)}

    @property
    def user_key(self):
        return USER_KEY

    def gpu_use(self, name, rank):
        return [GpuUse(40, 3 << 30)] * self._world.gpus if self.task(name).is_up else []

    def metrics_url(self, task):
        return f"{self.credentials.url}/projects/main/runs/{task.id}/metrics"
