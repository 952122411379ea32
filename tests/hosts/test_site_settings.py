"""The site's RCCL settings: how they are read, ranked, checked and mounted."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.hosts.checks import examine
from orchestrator.models.cluster import ClusterSpec
from orchestrator.node.host.qos import Qos, parse_niccli, parse_nicctl
from orchestrator.node.host.site_settings import Setting, parse_conf, read_site
from orchestrator.render.tasks import render_check, render_ray
from orchestrator.store.fleets import require_fleet
from orchestrator.store.home import home
from tests.hosts.conftest import kinds, known, running
from tests.lab.sysfs import write

CONF = "etc/rccl.conf"
CLASSES = {"NCCL_IB_TC": "104", "NCCL_IB_FIFO_TC": "192"}
LIBRARIES = "/usr/local/lib:/mnt/host/usr/local/lib"
KERNEL_CONFIG = "/boot/config-6.8.0-60-generic"


def site_of(content):
    Path("etc").mkdir(exist_ok=True)
    Path(CONF).write_bytes(content)
    return read_site(Path.cwd(), {"74a5"})


def values(site):
    return {name: setting.value for name, setting in site.env.items()}


def with_site(host, **env):
    host.facts.site.env = {name: Setting(value, f"/{CONF}") for name, value in env.items()}
    return host


def volumes(*hosts, **env):
    return ClusterSpec("f", len(hosts), hosts[0].gpu_models[0], 4, hosts, env=env).fabric_volumes


def test_the_user_outranks_the_site_and_the_site_discovery(cli, sysroot):
    sysroot.put(CONF, "NCCL_IB_TC=104\nNCCL_CROSS_NIC=1\n")
    sysroot.put("etc/nccl.conf", "NCCL_IB_TC=41\nNCCL_IB_SL=3\n")
    settings = sysroot.host().fabric.settings({"NCCL_IB_SL": "5"})
    assert [settings[f"NCCL_{name}"] for name in ("IB_SL", "IB_TC", "CROSS_NIC", "IB_DISABLE")] == [
        Setting("5", "user"),
        Setting("104", "/etc/rccl.conf"),
        Setting("1", "/etc/rccl.conf"),
        Setting("0", "discovery"),
    ]
    assert "NCCL_IB_SL=3  (/etc/nccl.conf)\n" in cli("doctor", "--sysroot", sysroot.root).out
    (host,) = cli("doctor", "--sysroot", sysroot.root, "--json").json["hosts"]
    assert (host["env"]["NCCL_IB_TC"], host["env_sources"]["NCCL_IB_TC"]) == ("104", f"/{CONF}")


@pytest.mark.parametrize(
    "content",
    [
        b"NCCL_IB_TC=104\nNCCL_IB_FIFO_TC=192",
        b"\xef\xbb\xbfNCCL_IB_TC=104\r\n\r\nNCCL_IB_FIFO_TC=192\r\n",
        b"# r\xe9seau\n  export NCCL_IB_TC = '104'  # DSCP 26\nNCCL_IB_FIFO_TC=192 # CTS\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_typed(content):
    site = site_of(content)
    assert (values(site), site.problems, site.files) == (CLASSES, [], [f"/{CONF}"])


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("NCCL_IB_TC=104".encode("utf-16"), "is not UTF-8 text"),
        (b"#" * (2**20 + 1), "is larger than 1 MiB"),
        (b"\nNCCL_IB_TC 104", "line 2 is not NAME=VALUE"),
        (b"NCCL_IB_GID_INDEX=  # to be filled in", "NCCL_IB_GID_INDEX is empty"),
        (b'NCCL_IB_HCA=""', "NCCL_IB_HCA is empty"),
        (b"NCCL_IB_TC=$(touch x)", "needs a shell"),
        (b"NCCL_IB_TC=${{ secrets.x }}", "needs a shell"),
        (b"NCCL_IB_TC=\x1b[2J", "not plain ASCII"),
        (b"NCCL_IB_TC=104 NCCL_IB_SL=3", "a second setting"),
        (b"NCCL_TOPO_FILE=/etc/none.xml", "/etc/none.xml is not a file"),
        (b"NCCL_TOPO_FILE=/etc/rccl.conf:/root", "not a plain, absolute path"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_used_is_named_and_left_out(content, problem):
    site = site_of(content)
    assert site.env == {}
    assert [problem in each for each in site.problems] == [True]


def test_secrets_and_variables_of_other_programs_stay_out():
    site = site_of(b"HF_TOKEN=hush\nNCCL_AUTH_TOKEN=hush\nhush\nLD_PRELOAD=hush\nNCCL_DEBUG=TRACE")
    assert site.env == {}
    assert "hush" not in repr(site)


@given(
    st.lists(st.sampled_from(["NCCL_A", "=", "\n", " ", "'", '"', "#", "$", "export "]) | st.text())
)
def test_any_text_gives_only_plain_values(pieces):
    env, _ = parse_conf("".join(pieces))
    for name, value in env.items():
        assert name.isidentifier()
        assert value.isprintable()
        assert not set(value) & set("$`'\"")


def test_the_topology_file_of_this_gpu_is_taken():
    for name, device in (("a.xml", "0x75a3"), ("b.xml", "0x74A5")):
        write(Path("etc/crusoe/rccl_topo", name), f'<pci vendor="0x1002" device="{device}"/>')
    assert values(site_of(b"")) == {"NCCL_TOPO_FILE": "/etc/crusoe/rccl_topo/b.xml"}
    assert read_site(Path.cwd(), {"74a1"}).env == {}


def test_a_link_is_mounted_with_its_target_unless_dstack_cannot_name_that():
    for target, files in (("site.conf", [f"/{CONF}", "/etc/site.conf"]), ("a:b", [])):
        write(Path("etc", target), "NCCL_IB_TC=104")
        Path(CONF).unlink(missing_ok=True)
        Path(CONF).symlink_to(f"/etc/{target}")
        assert read_site(Path.cwd(), set()).files == files


def test_a_change_of_a_setting_or_of_the_topology_outdates_a_check(sysroot):
    prints = [sysroot.host().fingerprint]
    for path, text in (
        (CONF, "NCCL_IB_TC=104"),
        (CONF, "NCCL_IB_TC=96\nNCCL_TOPO_FILE=/etc/topo.xml"),
        ("etc/topo.xml", "<system/>"),
        ("etc/topo.xml", "<system version='2'/>"),
        (CONF, "# a remark\nNCCL_IB_TC=96\nNCCL_TOPO_FILE=/etc/topo.xml"),
    ):
        sysroot.put(path, text)
        prints.append(sysroot.host().fingerprint)
    assert (len(set(prints)), prints[-1]) == (5, prints[-2])


def test_the_check_and_the_job_mount_the_sites_files(sysroot):
    sysroot.put(CONF, "NCCL_TOPO_FILE=/opt/topo.xml")
    sysroot.put("opt/topo.xml", "<system/>")
    host = sysroot.host()
    cluster = ClusterSpec("f", 2, host.gpu_models[0], 4, [host, host])
    for task in (render_check(cluster), render_ray(cluster, "trainer:1", {})):
        mounted = yaml.safe_load(task.files[task.path])["volumes"]
        assert {f"{path}:/mnt/host{path}" for path in (f"/{CONF}", "/opt/topo.xml")} <= set(mounted)


def test_a_file_is_mounted_only_where_dstack_would_not_make_a_folder_of_it(sysroot, new_host):
    sysroot.put(CONF, "NCCL_TOPO_FILE=/opt/site/topo.xml\nNCCL_DMABUF_ENABLE=1")
    sysroot.put("opt/site/topo.xml", "<system/>")
    sysroot.put(KERNEL_CONFIG[1:], "CONFIG_PCI_P2PDMA=y")
    host, plain = sysroot.host(), new_host("gpu-2")
    assert host.fabric.env["NCCL_TOPO_FILE"] == "/mnt/host/opt/site/topo.xml"
    assert volumes(plain, plain) == [LIBRARIES]
    assert volumes(host, host) == [
        "/etc/rccl.conf:/mnt/host/etc/rccl.conf",
        "/opt/site/topo.xml:/mnt/host/opt/site/topo.xml",
        LIBRARIES,
        f"{KERNEL_CONFIG}:{KERNEL_CONFIG}",
    ]
    assert volumes(host, plain) == [
        *("/etc:/mnt/host/etc", "/opt/site:/mnt/host/opt/site", LIBRARIES, "/boot:/boot")
    ]
    assert kinds(known(host, plain)) == [("same-site-settings", "warning")] * 2


@pytest.mark.parametrize(
    ("env", "check", "severity", "named"),
    [
        ({"NCCL_IB_HCA": "mlx5"}, "rdma-choice", "error", "names no working NIC"),
        (
            {"NCCL_IB_HCA": "^=bnxt_re0"},
            "rdma-choice",
            "warning",
            "out bnxt_re0 and also takes bnxt_re4",
        ),
        ({"NCCL_IB_GID_INDEX": "1"}, "rdma-gid", "warning", "/etc/rccl.conf's NCCL_IB_GID_INDEX=1"),
        ({"NCCL_DMABUF_ENABLE": "1"}, "rdma-dma-buf", "warning", KERNEL_CONFIG),
        ({"NCCL_NET_PLUGIN": "librccl-anp.so"}, "site-settings", "warning", "librccl-anp.so"),
    ],
)
def test_a_setting_that_does_not_fit_the_host_is_named(new_host, env, check, severity, named):
    (found,) = known(with_site(new_host(), **env))
    assert (found.check, found.severity) == (check, severity)
    assert named in found.message


def test_a_site_that_turns_rdma_off_is_obeyed_and_one_host_that_does_is_at_fault(new_host):
    off = [with_site(new_host(name), NCCL_IB_DISABLE="1") for name in ("a", "b")]
    assert not ClusterSpec("f", 2, off[0].gpu_models[0], 4, off).uses_rdma
    assert kinds(known(*off)) == [("rdma-off", "warning")] * 2
    assert known(*off, env={"NCCL_IB_DISABLE": "0"}) == []
    (found, *_) = examine([off[0], new_host()], {})["a"]
    assert (found.check, found.severity) == ("rdma-off", "error")
    assert "is set in /etc/rccl.conf" in found.message


def test_the_kernels_own_amdgpu_needs_dma_buf_for_gpudirect(new_host):
    host = new_host()
    host.health.amdgpu_is_memory_peer = False
    assert known(host) == []
    host.health.amdgpu_version, host.facts.supports_dma_buf = "", True
    assert [each.fix for each in known(host)] == [
        "install amdgpu-dkms and reboot, or set NCCL_DMABUF_ENABLE=1"
    ]
    assert known(host, env={"NCCL_DMABUF_ENABLE": "1"}) == []


NICCTL_PORT = """\
  Classification type         : DSCP
    DSCP bitmap               : 0x0000000004000000 ==> priority : 3
    DSCP                      : 0-25, 27-63 ==> priority : 0
    DSCP                      : 26 ==> priority : 3
    PFC priority bitmap       : {}
    PFC no-drop priorities    : 3
"""


def test_the_vendors_tools_show_the_lossless_class():
    assert parse_nicctl(NICCTL_PORT.format("0x8") * 2) == Qos(
        has_lossless_class=True, lossless_dscps=[26]
    )
    assert parse_nicctl(NICCTL_PORT.format("0x8") + NICCTL_PORT.format("0x0")) == Qos(
        has_lossless_class=False
    )
    table = "TC   State     Mode\n 0   Enabled   Lossy\n 1   {}   Lossless\n"
    assert parse_niccli(table.format("Enabled")) == Qos(has_lossless_class=True)
    assert parse_niccli(table.format("Disabled")) == Qos(has_lossless_class=False)
    assert parse_nicctl("No AMD NICs detected") is parse_niccli("") is None


@pytest.mark.parametrize(
    ("qos", "env", "fixes"),
    [
        (Qos(has_lossless_class=True, lossless_dscps=[26]), {"NCCL_IB_TC": "106"}, []),
        (
            Qos(has_lossless_class=True, lossless_dscps=[26]),
            {"NCCL_IB_TC": "96"},
            ["set NCCL_IB_TC=104"],
        ),
        (Qos(has_lossless_class=True, lossless_dscps=[26]), {}, ["set NCCL_IB_TC=104"]),
        (Qos(has_lossless_class=False), CLASSES, ["set up PFC on the"]),
    ],
)
def test_the_traffic_class_has_to_be_the_lossless_one(new_host, qos, env, fixes):
    host = with_site(new_host(), **env)
    host.live = running(qos=qos)
    assert [each.fix[:18].strip() for each in known(host)] == fixes


def test_a_fleet_that_the_first_release_stored_opens_whole(cli):
    stored = Path(__file__).with_name("stored_fleet.json")
    (home() / "fleets").mkdir(parents=True)
    shutil.copy(stored, home() / "fleets/amd-fleet.json")

    def is_within(old, new):
        if isinstance(old, dict):
            return all(is_within(value, new[key]) for key, value in old.items())
        if isinstance(old, list):
            return len(old) == len(new) and all(map(is_within, old, new))
        return old == new

    fleet = require_fleet(None)
    assert is_within(json.loads(stored.read_text()), fleet.model_dump(mode="json"))
    env = fleet.hosts[0].fabric.env
    assert (env["NCCL_IB_HCA"], env["NCCL_IB_GID_INDEX"]) == ("=bnxt_re0", "3")
    assert LIBRARIES in cli("submit", "grpo-gsm8k", "--dry-run", "--gpu=MI325X:1").out
