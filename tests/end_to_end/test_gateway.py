"""Three hosts that real dstack and clusterctl reach only as three ports of one address."""

import contextlib
import sys

import pytest

from tests.conftest import CHECKOUT
from tests.end_to_end.conftest import open_lab
from tests.lab.cluster import machines, scripted_arguments, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.thorough]
NAMES = {f"gpu-{n}": f"127.0.0.1:220{n}" for n in (1, 2, 3)}
ONE, TWO, THREE = NAMES.values()
CONTRACT = "from tests.fake import contracts; contracts.hosts_behind_one_gateway()"


def open_gateway(lab):
    options = ["-Fnone", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-qN"]
    for host, name in NAMES.items():
        key, forward = lab.home / ".ssh/id_ed25519", f"-L{name}:127.0.0.1:22"
        lab.start("ssh", *options, "-i", key, forward, lab.addresses[host])
        wait_for(lambda name=name: name in lab.run("ss", "-Hltn").stdout, "the gateway")


def states(lab):
    hosts = lab.clusterctl("fleet", "status", "--json").json["hosts"]
    return {host["name"]: host["state"] for host in hosts}


def with_containers(lab):
    return [name for host, name in NAMES.items() if lab.ssh(host, "docker ps --quiet").stdout]


def test_no_host_is_taken_for_another():
    with open_lab(machines(3, gpus=1)) as lab, contextlib.ExitStack() as cut:
        lab.make_scripted_inputs()
        lab.start_dstack_server()
        open_gateway(lab)
        lab.clusterctl("fleet", "up", THREE, TWO)
        done = lab.run(sys.executable, "-c", CONTRACT, env={"PYTHONPATH": str(CHECKOUT)})
        assert done.returncode == 0, done.stderr

        assert "anew" not in lab.clusterctl("fleet", "up", TWO, THREE).err
        # dstack would accept this as an update, and add no host.
        assert "gets the fleet anew" in lab.clusterctl("fleet", "up", TWO, ONE, THREE).err
        assert states(lab) == dict.fromkeys(NAMES.values(), "idle")

        job = [*scripted_arguments(9), "--nodes=2", "--name=a", "--detach"]
        with lab.fault(None, "pause", 5):
            lab.clusterctl("submit", *job)
            lab.wait_until("a", step=4, mirrored_step=3)
            assert with_containers(lab) == [ONE, TWO]
            assert states(lab) == {ONE: "busy", TWO: "busy", THREE: "idle"}
            assert "a is using" in lab.clusterctl("fleet", "up", ONE, TWO, expect=2).err
            cut.enter_context(lab.cut_off("gpu-1"))
            lab.wait_until("a", state="recovering")
        result = lab.clusterctl("status", "a", "--follow", "--json").json
        assert [result[key] for key in ("state", "step", "attempts")] == ["succeeded", 9, 2]
        assert result["hosts"] == [TWO, THREE]
        assert any(f"{ONE} is lost" in event["message"] for event in result["events"])
        assert lab.held("gpu-3", "a/global_step_9", "actor/model_*")
