"""What is done when dstack and the hosts' Docker disagree, under a clock that is only counted."""

import contextlib
from dataclasses import replace
from types import SimpleNamespace

import pytest

from orchestrator.clients.dstack.api import NodeState, TaskState
from orchestrator.errors import Failed
from orchestrator.models.cluster import Login
from orchestrator.planning.check_task import CheckOptions
from orchestrator.provision import clusters, containers, dstack_runs, fabric_check, inspection
from orchestrator.util import polling
from orchestrator.util.polling import Wait

LOGINS = [Login(hostname=name, port=22, user="root", identity_files=()) for name in "ab"]
HOSTS = [SimpleNamespace(name=login.hostname, login=login) for login in LOGINS]
CLUSTER = SimpleNamespace(fleet_name="amd", name="amd", hosts=HOSTS)
NO_GPUS = "clusterctl: error: this container has 0 of the 8 GPUs that dstack counted on b\n"


def state_of(*statuses, status="running"):
    jobs = [
        NodeState(f"job-{name}", rank, name, each, None, each == "failed", ssh_port=22)
        for rank, (name, each) in enumerate(zip("ab", statuses, strict=True))
    ]
    return TaskState(
        "amd-ray",
        "id",
        status,
        is_over=False,
        fleet_name=None,
        image=None,
        tags={},
        variables=[],
        jobs=jobs,
    )


class World:
    """dstack's view, and the lines of `docker ps` on each host. None is a Docker that is silent."""

    def __init__(self):
        self.state, self.text, self.now = state_of("running", "running"), "", 0.0
        self.listed = {name: f"job-{name} amd-ray-0-0-1f" for name in "ab"}
        self.actions = []

    def task(self, _):
        return self.state

    def active_tasks(self, _):
        return [self.state] if self.state else []

    def log(self, *_):
        return self.text

    def stop_task(self, _, abort):
        self.actions.append("abort" if abort else "stop")
        self.state = None
        self.listed = {host: "" if "amd-" in each else each for host, each in self.listed.items()}

    def as_root(self, login, *argv):
        if argv[0] == "systemctl":
            self.actions.append(f"restart the shim on {login.hostname}")
        elif self.listed[login.hostname] is None:
            raise Failed("no answer")
        return self.listed[login.hostname]

    def sleep(self, seconds):
        self.now += max(seconds, 20)


@pytest.fixture
def world(monkeypatch):
    world = World()
    clock = SimpleNamespace(monotonic=lambda: world.now, sleep=world.sleep)
    monkeypatch.setattr(polling, "time", clock)
    monkeypatch.setattr(inspection, "as_root", world.as_root)
    monkeypatch.setattr(
        inspection, "connected_where_possible", lambda logins: contextlib.nullcontext((logins, {}))
    )
    return world


def watch(world):
    return list(dstack_runs.watch(world, "amd-ray", HOSTS, Wait(100)))


def test_a_container_that_is_gone_ends_the_wait(world):
    world.listed["b"] = ""
    with pytest.raises(dstack_runs.BadContainers, match=r"is gone from b$"):
        watch(world)


def test_a_silent_docker_or_a_job_that_has_not_started_is_no_lost_container(world):
    world.state, world.listed = state_of("running", "pulling"), {"a": None, "b": ""}
    assert watch(world)[-1] is world.state


@pytest.mark.parametrize(("stays", "restarted"), [("", "ab"), ("job-x other-0-0-1f", "b")])
def test_missing_gpus_restart_the_idle_shims_and_the_task_twice(world, stays, restarted):
    def attempt():
        world.state, world.text = state_of("running", "failed"), NO_GPUS
        world.listed["a"] = stays
        watch(world)

    with pytest.raises(dstack_runs.MissingGpus, match="0 of the 8 GPUs"):
        dstack_runs.with_restarts(world, "amd-ray", CLUSTER, attempt)
    once = ["abort", *(f"restart the shim on {host}" for host in restarted)]
    assert sorted(world.actions) == sorted([*once, *once, "abort"])


def test_a_task_starts_again_if_dstack_lost_a_host_between_its_offer_and_the_start(world):
    """That happens when its health check meets a shim that is restarting."""
    refused = state_of("terminated", "failed", status="failed")
    jobs = [replace(job, failed_by_itself=False, found_no_host=True) for job in refused.jobs]
    states = iter([replace(refused, jobs=jobs), state_of("running", "running")])

    def attempt():
        world.state = next(states)
        return next(dstack_runs.watch(world, "amd-ray", HOSTS, Wait(100)))

    assert dstack_runs.with_restarts(world, "amd-ray", CLUSTER, attempt).is_up
    assert world.actions == ["abort"]


def test_only_our_own_stopped_containers_are_waited_for(world):
    containers.wait_for_exit(world, "amd", HOSTS)
    assert world.now == 0
    world.state, world.listed["a"] = None, "job-x other-0-0-1f"
    with pytest.raises(containers.StuckContainers) as stuck:
        containers.wait_for_exit(world, "amd", HOSTS)
    assert stuck.value.hosts == ["b"]


def test_a_cluster_that_never_starts_ends_the_wait(world):
    world.state = state_of("pulling", "pulling", status="provisioning")
    with pytest.raises(Failed, match="has not started amd-ray in 30m"):
        clusters._wait_until_up(world, CLUSTER, "amd-ray")


def test_a_check_that_never_measures_is_stopped(world):
    with pytest.raises(Failed, match="measured nothing"):
        fabric_check._wait_for_measurement(world, "amd-ray", CLUSTER, CheckOptions())
    assert world.actions == ["abort"]
