"""Logging in to hosts, and a fleet's life on the embedded dstack server."""

import contextlib
import shutil

import pytest
import yaml

from tests.end_to_end.conftest import open_lab
from tests.lab.cluster import HUB, machines, make_key, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lab():
    with open_lab(machines(3, gpus=8)) as lab:
        yield lab


def test_each_host_is_inspected_over_one_connection(lab):
    logs = [lab.host_folder(name) / "log/sshd.log" for name in lab.machines]
    before = [log.read_text().count("Accepted publickey") for log in logs]
    hosts = lab.clusterctl("doctor", *lab.machines, "--json").json["hosts"]
    assert [log.read_text().count("Accepted publickey") - 1 for log in logs] == before
    for host, machine in zip(hosts, lab.machines.values(), strict=True):
        assert host["gpu"] == {"model": "MI325X", "count": 8, "target": "gfx942"}
        assert sorted(host["env"]["NCCL_IB_HCA"][1:].split(",")) == sorted(machine.rails)
        assert host["env"]["NCCL_SOCKET_IFNAME"] == machine.front_end


def reach_findings(lab, expect=0):
    hosts = lab.clusterctl("doctor", *lab.machines, "--json", expect=expect).json["hosts"]
    found = [(host["name"], each) for host in hosts for each in host["findings"]]
    return [(name, each["device"]) for name, each in found if each["check"] == "rdma-reach"]


def test_a_path_needs_only_the_mtu_of_roces_packets(lab):
    def switch_port(mtu):
        lab.run("ip", "link", "set", "gpu-2-r3", "mtu", mtu, check=True)

    try:
        switch_port(8950)
        assert reach_findings(lab) == []
        switch_port(4000)
        assert reach_findings(lab, expect=1) == [("gpu-2", lab.machines["gpu-2"].rails[3])]
    finally:
        switch_port(9000)


@pytest.mark.parametrize("prefix", ["fd00", "fe80"])
def test_rails_without_ipv4_are_tried_over_ipv6(lab, prefix):
    with contextlib.ExitStack() as changes:
        for number, (name, machine) in enumerate(lab.machines.items(), 1):
            do, undo = [], []
            for nic in machine.nics[:8]:
                gid = f"/sys/class/infiniband/{nic.name}/ports/1/gids/{nic.gid_index}"
                address = f"{prefix}:0:0:{nic.beside}::{number}/64 dev {nic.netdev}"
                do += [f"mv {gid} {gid}.old", f"echo {prefix}::{number} >{gid}"]
                undo += [f"mv {gid}.old {gid}"]
                if prefix != "fe80":  # the kernel gives each link such an address
                    do += [f"ip address add {address} nodad"]
                    undo += [f"ip address del {address}"]
            changes.enter_context(lab.changed(name, " && ".join(do), "; ".join(undo)))
        netdev = lab.machines["gpu-2"].nics[3].netdev
        rule = f"to {prefix}::/16 prohibit"
        assert reach_findings(lab) == []
        # IPv4 still passes there.
        block = (f"ip -6 rule {verb} oif {netdev} {rule}" for verb in ("add", "del"))
        with lab.changed("gpu-2", *block):
            assert ("gpu-2", lab.machines["gpu-2"].rails[3]) in reach_findings(lab, expect=1)


def test_the_kernels_log_is_read_and_a_tool_that_hangs_is_left_behind(lab):
    def tool(name, script):
        path = f"/usr/local/bin/{name}"
        return lab.changed("gpu-1", f"echo '{script}' >{path}; chmod +x {path}", f"rm {path}")

    reset = 'echo "[$(cut -d" " -f1 /proc/uptime)] amdgpu 0000:03:00.0: amdgpu: GPU reset begin!"'
    with tool("dmesg", reset), tool("niccli", "exec sleep 600"):
        out = lab.clusterctl("doctor", "gpu-1").out
    assert "warning: the kernel reported a GPU reset" in out
    assert "unknown: whether the rails have a lossless class" in out
    wait_for(lambda: not lab.running("sleep 600"), "the tool to be ended")


def test_a_wrong_key_and_a_dead_host_are_named_together(lab):
    make_key(lab.work / "other-key")
    err = lab.clusterctl("fleet", "up", "gpu-1", "10.231.0.250", "-i", "other-key", expect=3).err
    assert "gpu-1: root@10.231.0.11:22 refused the key" in err
    assert "10.231.0.250: cannot reach" in err


def test_a_key_with_a_passphrase_is_explained(lab):
    make_key(lab.work / "locked-key", passphrase="open sesame")
    assert "has a passphrase" in lab.clusterctl("doctor", "gpu-1", "-i", "locked-key", expect=2).err


def test_a_changed_host_key_is_refused(lab):
    env = {"CLUSTERCTL_HOME": str(lab.folder / "other-state")}
    lab.clusterctl("doctor", "gpu-3", env=env)
    # sshd reads its key again for each connection.
    lab.ssh(
        "gpu-3", "cd /etc/ssh && mv lab_host_key old && ssh-keygen -qN '' -ted25519 -f lab_host_key"
    )
    try:
        assert "host key has changed" in lab.clusterctl("doctor", "gpu-3", env=env, expect=3).err
    finally:
        lab.ssh("gpu-3", "mv /etc/ssh/old /etc/ssh/lab_host_key")


def test_what_dstack_needs_of_a_host_is_checked_first(lab):
    shutil.rmtree(lab.work / "fleets", ignore_errors=True)
    lab.ssh("gpu-2", "echo 'echo welcome' >/root/.bashrc; mv /usr/local/bin/docker /root/")
    try:
        err = lab.clusterctl("fleet", "up", "gpu-1", "gpu-2", expect=1).err
    finally:
        lab.ssh("gpu-2", "rm /root/.bashrc; mv /root/docker /usr/local/bin/")
    assert "gpu-2: Docker does not work" in err
    assert "gpu-2: logging in prints 'welcome'" in err
    assert not (lab.work / "fleets").exists()


def test_hosts_that_cannot_reach_each_other_are_named(lab):
    lab.ssh("gpu-1", "ip route add prohibit 10.231.0.12")
    try:
        err = lab.clusterctl("fleet", "up", "gpu-1", "gpu-2", expect=1).err
    finally:
        lab.ssh("gpu-1", "ip route del prohibit 10.231.0.12")
    assert "gpu-1: cannot reach gpu-2 at 10.231.0.12" in err


def test_a_host_that_cannot_download_dstacks_shim_is_named_at_once(lab):
    env = {"DSTACK_SHIM_DOWNLOAD_URL": "http://10.231.0.1:9/{version}/shim?token=secret"}
    err = lab.clusterctl("fleet", "up", "gpu-1", env=env, expect=3).err
    assert "gpu-1: cannot download dstack's shim: curl: (7)" in err
    assert "secret" not in err
    assert not lab.running("dstack.internal")


@pytest.fixture
def no_direct_way(lab):
    """To gpu-1 and gpu-2, but for the answers of the registry, which runs on this machine."""
    rules = [f"priority 20 to {lab.addresses[name]} prohibit" for name in ("gpu-1", "gpu-2")]
    rules.append(f"priority 10 ipproto tcp sport {HUB.partition(':')[2]} lookup main")
    for rule in rules:
        lab.run("ip", "rule", "add", *rule.split(), check=True)
    yield
    for rule in rules:
        lab.run("ip", "rule", "delete", *rule.split(), check=True)


@pytest.mark.usefixtures("no_direct_way")
def test_a_fleet_behind_a_jump_host_on_the_embedded_server(lab):
    shutil.copy(lab.home / ".ssh/id_ed25519", lab.home / ".ssh/id_rsa")
    # As the file in the guide: a name that dstack refuses, and no placement.
    hosts = [lab.addresses["gpu-1"], lab.addresses["gpu-2"]]
    ssh = {"user": "root", "identity_file": "~/.ssh/id_rsa", "hosts": hosts}
    file = {"type": "fleet", "name": "mi325x-fleet.dstack.yml", "ssh_config": ssh}
    (lab.work / "given.yml").write_text(yaml.safe_dump(file))
    assert "Permission denied" in lab.ssh("gpu-1", "true").stderr

    up = lab.clusterctl("fleet", "up", "-f", "given.yml", "-J", "gpu-3", "--checkpoint-dir=/shared")
    assert "added `placement: cluster`" in up.err
    status = lab.clusterctl("fleet", "status", "--json").json
    assert status["name"] == "mi325x-fleet"
    assert [host["state"] for host in status["hosts"]] == ["idle", "idle"]
    assert status["server"]["embedded"]
    assert status["checkpoints_shared"]
    assert not (lab.home / ".dstack/config.yml").exists()
    listening = lab.run("ss", "-Hltn").stdout.split()[3::5]
    assert set(listening) == {HUB, status["server"]["url"].removeprefix("http://")}

    lab.clusterctl("fleet", "down")
    assert lab.running("dstack.internal", "shim.py", "ssh ") == []
