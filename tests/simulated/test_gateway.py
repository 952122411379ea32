"""Hosts that are ports of one gateway, of which dstack mostly sees only the host name."""

from pathlib import Path

import pytest

from tests.fake.contracts import hosts_behind_one_gateway
from tests.fake.hosts import SHIM_FILES
from tests.fake.world import open_world
from tests.lab.cluster import write_scripted_inputs
from tests.simulated.conftest import SHARED, finished, job, pause_after_step_4, story

ONE, TWO, THREE = "gateway:2201", "gateway:2202", "gateway:2203"
RAY = "amd-fleet-ray"


@pytest.fixture
def world(tmp_path, monkeypatch):
    write_scripted_inputs(Path.cwd())
    with open_world(tmp_path / "world", monkeypatch) as world:
        world.clock.tick = 1
        for port, host in enumerate(world.hosts.values(), 2201):
            host.reached_at.append(("gateway", port))
        yield world


def up(world, *words, expect=0):
    return world.clusterctl("fleet", "up", *words, expect=expect)


def states(world):
    hosts = world.clusterctl("fleet", "status", "--json").json["hosts"]
    return {host["name"]: host["state"] for host in hosts}


def ports_in_dstack(world):
    return [each["port"] for each in world.dstack.fleet("amd-fleet").instances.values()]


@pytest.mark.slow
def test_a_run_gets_the_very_hosts_that_were_chosen(world):
    up(world, THREE, ONE, TWO)
    pause_after_step_4(world, f"--exclude={TWO}")
    assert {each.host.name for each in world.containers()} == {"gpu-1", "gpu-3"}
    assert states(world) == {THREE: "busy", ONE: "busy", TWO: "idle"}
    assert (
        "has no host 'gateway'"
        in world.clusterctl(*job("--exclude=gateway", name="b"), expect=2).err
    )
    assert finished(world, repeated=[])["attempts"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(("lost", "name"), [("gpu-1", ONE), ("gpu-2", TWO)])
def test_a_spare_replaces_the_one_that_is_lost(world, lost, name):
    up(world, ONE, TWO, THREE)
    pause_after_step_4(world)
    world.wait_until("a", mirrored_step=3)
    world.hosts[lost].cut_off = True
    world.wait_until("a", state="recovering")
    assert finished(world, repeated=[4])["hosts"] == sorted({ONE, TWO, THREE} - {name})
    assert f"{name} is lost" in story(world)
    assert "back in service" not in world.clusterctl("doctor", THREE).err
    world.hosts[lost].cut_off = False
    assert f"back in service: {name}" in world.clusterctl("doctor", name).err


@pytest.mark.slow
def test_two_runs_leave_each_other_alone(world):
    up(world, ONE, TWO, THREE)
    pause_after_step_4(world)
    world.clusterctl(*job("--detach", name="b"), "--nodes=1")
    world.wait_until("b", step=4)
    assert [finished(world, [], name)["hosts"] for name in "ab"] == [[ONE, TWO], [THREE]]


@pytest.mark.slow
def test_a_run_that_waits_for_a_spare_gets_a_host_that_is_added(world):
    up(world, ONE, TWO)
    pause_after_step_4(world, SHARED)
    assert "a is using this one" in up(world, ONE, TWO, THREE, expect=2).err
    world.hosts["gpu-1"].cut_off = True
    world.until(lambda: world.dstack.run(RAY).is_over)
    up(world, TWO, THREE)
    assert finished(world, repeated=[4])["hosts"] == [TWO, THREE]


def test_hosts_come_and_go_and_keep_their_names(world):
    for given, names, ports in [
        ([TWO], ["gateway"], [2202]),
        ([ONE, TWO, THREE], [ONE, "gateway", THREE], [2201, 2202, 2203]),
        ([THREE], [THREE], [2203]),
    ]:
        up(world, *given)
        assert (states(world), ports_in_dstack(world)) == (dict.fromkeys(names, "idle"), ports)
    assert [host.shim_runs for host in world.hosts.values()] == [False, False, True]


def test_the_fleet_is_made_anew_only_for_a_change_behind_the_gateway(world):
    up(world, ONE, TWO)
    first = world.dstack.fleet("amd-fleet")
    up(world, TWO, "gpu-3", ONE)
    assert world.dstack.fleet("amd-fleet") is first
    world.hosts["gpu-1"].path(SHIM_FILES[0]).unlink()
    world.hosts["gpu-1"].shim_runs = False
    assert states(world) == {TWO: "idle", "gpu-3": "idle", ONE: "unreachable"}
    up(world, TWO, "gpu-3", ONE)
    assert set(states(world).values()) == {"idle"}


def test_what_dstack_could_not_tell_apart_is_refused(world):
    first, second = world.hosts["gpu-1"], world.hosts["gpu-2"]
    first.reached_at.append(("gateway", 2301))
    assert "are the same machine" in up(world, ONE, "gateway:2301", expect=2).err
    second.reached_at.append((first.address, 2202))
    err = up(world, first.address, f"{first.address}:2202", expect=2).err
    assert f"--jump {first.address}" in err
    up(world, ONE, TWO)
    for words in ([THREE], [THREE, "--name=second"]):
        assert "a host name in only one fleet" in up(world, *words, expect=2).err
    assert ports_in_dstack(world) == [2201, 2202]


def test_the_fake_keeps_the_contract(world):
    up(world, ONE, TWO)
    world.finish(world.control.start(["clusterctl"], hosts_behind_one_gateway), expect=None)
