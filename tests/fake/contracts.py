"""What the product relies on dstack and Ray to do and to refuse.

Each contract runs against the fakes and, as `python -m tests.fake.contracts NAME`, against the
real ones on the test cluster. It needs a fleet of at least two hosts, and takes them as they are.
"""

import sys
from pathlib import Path

import pytest
import yaml

from orchestrator.cli.main import run
from orchestrator.clients.jobs.ray import RayJobs
from orchestrator.commands import ray
from orchestrator.errors import BadInput, Failed, Unreachable
from orchestrator.provision import dstack_server, registration
from orchestrator.store.fleets import require_fleet
from orchestrator.util.polling import Wait

FLEET, TASK = "amd-fleet", "amd-fleet-ray"
RAY_UP = ["ray", "up", "--image=lab/plain:1"]


def connect():
    return dstack_server.connect(require_fleet(FLEET).server)


def eventually(condition):
    assert any(condition() for _ in Wait(240))


def ray_task(**changes):
    """The file that `ray up` wrote, with these changes, beside it."""
    config = yaml.safe_load(Path(f"tasks/{TASK}.dstack.yml").read_text())
    path = Path("tasks/changed.dstack.yml")
    path.write_text(yaml.safe_dump(config | changes))
    return path


def names_and_secrets():
    dstack = connect()
    assert (dstack.instances("nothing"), dstack.is_deleting("nothing")) == (None, False)
    assert (dstack.task("nothing"), dstack.log("nothing")) == (None, "")
    dstack.stop_task("nothing", abort=False)
    with pytest.raises(Failed):
        dstack.set_secret("a space", "value")
    for name, value in (("one_a", "old"), ("one_a", "new"), ("two_a", "kept")):
        dstack.set_secret(name, value)
    assert dstack.secret("one_a") == "new"
    dstack.delete_secrets(lambda name: name == "one_a")
    assert (dstack.secret("one_a"), dstack.secret("two_a")) == (None, "kept")


def a_busy_fleet():
    assert run(RAY_UP) == 0
    dstack = connect()
    state = dstack.task(TASK)
    assert (state.is_up, state.image, state.fleet_name) == (True, "lab/plain:1", FLEET)
    assert [each.id for each in dstack.active_tasks(FLEET)] == [state.id]
    instances = dstack.instances(FLEET)
    assert {each.status for each in instances} == {"busy"}
    assert {job.hostname for job in state.jobs} == {each.hostname for each in instances}
    assert dstack.start_task(ray_task(name="second"), state.local_image) is None
    with pytest.raises(Failed):
        dstack.delete_fleet(FLEET)
    config = yaml.safe_load(Path(f"fleets/{FLEET}.dstack.yml").read_text())
    registration.apply(dstack, yaml.safe_dump(config))
    with pytest.raises(BadInput):
        dstack.apply_fleet(yaml.safe_dump(config | {"placement": "any"}))


def ray_jobs():
    assert run(RAY_UP) == 0
    fleet = require_fleet(FLEET)
    with ray.opened(fleet) as jobs:
        assert {node.address for node in jobs.nodes()} == {host.address for host in fleet.hosts}
        assert jobs.wants_token
        with pytest.raises(Unreachable, match="refuses the token"):
            RayJobs(int(jobs.url.rpartition(":")[2]), "another token").active_jobs()
        assert jobs.job("sleeps") is None
        assert jobs.log("sleeps") == b""
        with pytest.raises(Unreachable, match="404"):
            jobs.stop("sleeps")
        jobs.submit("sleeps", ["sleep", "600"])
        assert jobs.active_jobs() == ["sleeps"]
        jobs.stop("sleeps")
        eventually(lambda: jobs.job("sleeps").status == "stopped")
        with pytest.raises(Unreachable, match="already exists"):
            jobs.submit("sleeps", ["sleep", "600"])
        jobs.submit("not-shipped", ["python3", "-m", "clusterctl_node.nothing"])
        eventually(lambda: jobs.job("not-shipped").status == "failed")
        assert b"No module named clusterctl_node.nothing" in jobs.log("not-shipped")
        assert jobs.log("not-shipped", 7) == jobs.log("not-shipped")[7:]
    with pytest.raises(Unreachable):
        jobs.active_jobs()


def tasks_that_cannot_start():
    assert run(RAY_UP) == 0
    dstack = connect()
    first = dstack.task(TASK)
    dstack.stop_task(TASK, abort=True)
    eventually(lambda: {each.status for each in dstack.instances(FLEET)} == {"idle"})
    eventually(lambda: dstack.task(TASK).is_over)
    assert (dstack.task(TASK).status, dstack.active_tasks(FLEET)) == ("terminated", [])
    assert dstack.start_task(ray_task(nodes=len(first.jobs) + 1), first.local_image) is None
    unknown_secret = {"TOKEN": "${{ secrets.nothing }}"}
    second = dstack.start_task(ray_task(env=unknown_secret), first.local_image)
    assert second.id != first.id

    def has_ended_without_running():
        state = dstack.task(TASK)
        assert not state.is_up
        return state.is_over

    eventually(has_ended_without_running)
    assert dstack.task(TASK).status == "failed"


def hosts_behind_one_gateway():
    """It needs an idle fleet of two such hosts, which it leaves as it was."""
    dstack = connect()
    config = yaml.safe_load(Path(f"fleets/{FLEET}.dstack.yml").read_text())
    first, last = config["ssh_config"]["hosts"]
    assert dstack.ssh_hosts(FLEET) == [first, last]

    def apply(*hosts, name=FLEET):
        changed = config | {"name": name, "ssh_config": {"hosts": hosts}}
        registration.apply(dstack, yaml.safe_dump(changed))

    with pytest.raises(BadInput):
        apply(first)
    with pytest.raises(Failed, match="already assigned"):
        apply(first | {"port": 2299}, name="second")
    for ignored in ([last], [first, first | {"port": 2299}, last], [first, last]):
        apply(*ignored)
        assert dstack.ssh_hosts(FLEET) == ignored
        assert [each.status for each in dstack.instances(FLEET)] == ["idle", "idle"]


# These take any fleet.
CONTRACTS = {
    each.__name__: each
    for each in (names_and_secrets, a_busy_fleet, ray_jobs, tasks_that_cannot_start)
}

if __name__ == "__main__":
    CONTRACTS[sys.argv[1]]()
