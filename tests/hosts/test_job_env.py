"""What a container makes of its host: its variables, and the provider that lists the rails."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.node import job_env, plugin_env, provider_trial
from orchestrator.node.host import fabric
from orchestrator.node.host.site_settings import Setting
from orchestrator.node.provider_trial import Trial, choose_preload
from tests.conftest import CHECKOUT
from tests.lab.sysfs import Machine, Nic, build_sysroot, write

PROVIDER = "/mnt/host/usr/local/lib/libbnxt_re-rdmav34.so"
VERBS = "/usr/lib64/libibverbs.so.1.15.61.0"
RAILS = [f"bnxt_re{n}" for n in range(4)]
REFUSAL = "Driver bnxt_re does not support the kernel ABI of 8"


@pytest.fixture
def facts(new_host, monkeypatch):
    """Those that a container of a job on two hosts reads. Any provider works there."""
    found = new_host().facts
    next(each for each in found.interfaces if each.default_route).addresses = ["127.0.0.2/8"]
    env = {"DSTACK_NODE_RANK": "0", "DSTACK_NODES_IPS": "127.0.0.2\n127.0.0.3"}
    monkeypatch.setattr(os, "environ", env)
    monkeypatch.setattr(job_env, "read_facts", lambda *_: found)
    monkeypatch.setattr(
        provider_trial,
        "list_devices",
        lambda each: Trial(each, loads=True, devices=RAILS, complaint=""),
    )
    return found


def test_the_user_outranks_the_site_and_the_site_the_image(facts):
    names = ("NCCL_IB_TC", "NCCL_IB_SL", "NCCL_CROSS_NIC")
    facts.site.env = {name: Setting("site", "/etc/rccl.conf") for name in names}
    os.environ.update(NCCL_IB_TC="user", NCCL_IB_SL="image", CLUSTERCTL_KEEP="NCCL_IB_TC")
    job_env.apply_fabric()
    assert [os.environ[name] for name in (*names, "LD_PRELOAD")] == [
        "user",
        "site",
        "site",
        PROVIDER,
    ]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("libtcmalloc.so.4", f"{PROVIDER} libtcmalloc.so.4"),
        ("/opt/libbnxt_re-rdmav57.so", "/opt/libbnxt_re-rdmav57.so"),
        ("", ""),
    ],
)
def test_the_users_preload_joins_the_provider_unless_it_is_one_or_empty(facts, given, expected):
    os.environ.update(LD_PRELOAD=given, CLUSTERCTL_KEEP="LD_PRELOAD")
    job_env.apply_fabric()
    shown = fabric.plan_fabric(facts).settings({"LD_PRELOAD": given})["LD_PRELOAD"]
    assert os.environ["LD_PRELOAD"] == shown.value == expected


def test_a_topology_file_that_is_a_link_is_followed_among_the_hosts_files(facts, monkeypatch):
    mount = Path.cwd()
    write(mount / "etc/site/real.xml", "<system/>")
    (mount / "etc/topo.xml").symlink_to("/etc/site/real.xml")
    for module in (job_env, fabric):
        monkeypatch.setattr(module, "HOST_MOUNT", str(mount))
    facts.site.env = {"NCCL_TOPO_FILE": Setting("/etc/topo.xml", "/etc/rccl.conf")}
    os.environ.update(NCCL_GRAPH_FILE="/etc/topo.xml", CLUSTERCTL_KEEP="NCCL_GRAPH_FILE")
    job_env.apply_fabric()
    for name in ("NCCL_TOPO_FILE", "NCCL_GRAPH_FILE"):
        assert Path(os.environ[name]).read_text() == "<system/>\n"


def test_a_sites_text_stays_text_in_the_plugins_shell(facts, capsys):
    hostile = "1; touch broken > x & (y) \\"
    facts.site.env = {"NCCL_ALGO": Setting(hostile, "/etc/rccl.conf")}
    plugin_env.print_exports()
    script = capsys.readouterr().out.replace("LD_PRELOAD", "PRELOAD") + 'printf %s "$NCCL_ALGO"'
    assert subprocess.check_output(["/bin/sh", "-c", script], text=True) == hostile
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("addresses", "told"), [("127.0.0.2 127.0.0.3", True), ("127.0.0.2", False)]
)
def test_a_node_with_peers_and_dead_rails_says_that_it_uses_tcp(facts, capsys, addresses, told):
    os.environ["DSTACK_NODES_IPS"] = addresses
    for nic in facts.rdma_nics:
        nic.active = False
    job_env.apply_fabric()
    assert ("no RDMA on gpu-1, so RCCL will use TCP: its 4" in capsys.readouterr().out) == told


def choose(new_host, monkeypatch, works, loads=True, complaint=REFUSAL, needs_rdma=True):
    def trial(preload):
        if preload == works:
            return Trial(preload, loads=True, devices=RAILS, complaint="")
        return Trial(preload, loads or not preload, [], complaint)

    monkeypatch.setattr(provider_trial, "list_devices", trial)
    return choose_preload(new_host().fabric, VERBS, needs_rdma)


@pytest.mark.parametrize("works", [PROVIDER, f"/mnt/host{VERBS} {PROVIDER}", ""])
def test_the_libraries_that_list_the_rails_are_taken(new_host, monkeypatch, works):
    assert choose(new_host, monkeypatch, works) == works


@pytest.mark.parametrize(
    ("loads", "complaint", "named"),
    [
        (True, REFUSAL, REFUSAL),
        (False, "GLIBC_2.38 not found", "does not load in this image: GLIBC"),
    ],
)
def test_a_job_that_is_sure_to_use_tcp_stops(new_host, monkeypatch, loads, complaint, named):
    with pytest.raises(SystemExit, match=f"does not list bnxt_re0.*{named}"):
        choose(new_host, monkeypatch, None, loads, complaint)
    alone = choose(new_host, monkeypatch, None, loads, complaint, needs_rdma=False)
    assert alone == (PROVIDER if loads else "")


def test_an_empty_list_with_no_reason_is_left_to_rccl(new_host, monkeypatch, capsys):
    assert choose(new_host, monkeypatch, None, complaint="no reason") == PROVIDER
    assert "RCCL may fall back to TCP" in capsys.readouterr().out


def test_the_real_libibverbs_lists_a_device_only_of_its_providers_abi(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("verbs")  # not under /dev, which is about to be hidden
    provider = next(Path("/usr/lib").glob("*/libibverbs/libbnxt_re-rdmav*.so"), None)
    # libibverbs wants a file in /dev/infiniband, and would ask the kernel before it reads /sys.
    apart = ["unshare", "--mount", "--net", "sh", "-c"]
    if not provider or subprocess.run([*apart, ":"], capture_output=True).returncode:
        pytest.skip("needs ibverbs-providers, and the right to make namespaces")
    nics = [Nic("fits", "eth0", 0, abi=1), Nic("newer", "eth1", 0, abi=8)]
    classes = build_sysroot(tmp_path / "root", Machine(gpus=1, nics=nics)) / "sys/class"
    write(classes / "infiniband_verbs/abi_version", 6)
    for number, nic in enumerate(nics):
        device, verbs = (
            classes / "infiniband" / nic.name,
            classes / f"infiniband_verbs/uverbs{number}",
        )
        write(device / "node_type", "1: CA")
        write(device / "device/modalias", "pci:v000014E4d00001750sv000014E4sd00000000bc02sc00i00")
        write(verbs / "dev", "1:3")
        (verbs / "device").symlink_to(device / "device")
    program = (
        "import json; from orchestrator.node.provider_trial import list_devices; "
        f"print(json.dumps([vars(list_devices(each)) for each in ({str(provider)!r}, '/none.so')]))"
    )
    files = "/dev/infiniband/uverbs0 /dev/infiniband/uverbs1"
    devices = f"mount -t tmpfs none /dev; mkdir /dev/infiniband; touch {files}"
    env = {**os.environ, "SYSFS_PATH": str(classes.parent), "PYTHONPATH": str(CHECKOUT)}
    script = f"set -e; {devices}; {shlex.join([sys.executable, '-c', program])}"
    real, missing = json.loads(subprocess.check_output([*apart, script], env=env))
    assert (real["loads"], real["devices"], missing["loads"]) == (True, ["fits"], False)
    assert REFUSAL in real["complaint"]
