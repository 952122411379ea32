import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.hosts.checks import examine, reachability
from orchestrator.node.host.runtime import Disk, RuntimeFacts
from tests.builders import hosts_of
from tests.lab.sysfs import broadcom_host, build_sysroot, config_space, kfd_node, write

GPU = "sys/bus/pci/devices/0000:13:00.0"
NIC = "sys/class/infiniband/bnxt_re4"


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return build_sysroot(tmp_path_factory.mktemp("healthy"), broadcom_host())


@pytest.fixture
def root(healthy):
    return shutil.copytree(healthy, Path("root").absolute(), symlinks=True)


def findings(cli, root):
    result = cli("doctor", "--sysroot", root, "--json")
    found = result.json["hosts"][0]["findings"]
    assert result.status == any(each["severity"] == "error" for each in found)
    assert all(each["fix"] for each in found)
    return found


def put(path, text):
    return lambda root: write(root / path, text)


def remove(path):
    return lambda root: (shutil.rmtree if (root / path).is_dir() else Path.unlink)(root / path)


def without_driver(root):
    shutil.rmtree(root / "sys/class/kfd")
    (root / "sys/module/amdgpu").rename(root / "sys/module/ext4")


def without_peer_memory(root):
    shutil.rmtree(root / "sys/kernel/mm/memory_peers")
    write(root / "proc/kallsyms", "0000000000000000 T _stext")


def test_a_healthy_copy_has_only_what_no_copy_shows(cli, root):
    assert [(each["check"], each["unknown"]) for each in findings(cli, root)] == [
        *(("disk", True), ("clock", True))
    ]


@pytest.mark.parametrize(
    ("fault", "check", "severity", "named"),
    [
        (lambda root: (root / GPU).unlink(), "gpu-missing", "error", "7 of 8"),
        (remove("sys/class/kfd/kfd/topology/nodes/3"), "gpu-missing", "error", "0000:13:00.0"),
        (put(f"{GPU}/current_compute_partition", "CPX"), "gpu-partition", "error", "(CPX)"),
        (
            lambda root: kfd_node(root, 20, GPU[-12:], partition=1),
            "gpu-partition",
            "error",
            "13:00",
        ),
        (put(f"{GPU}/current_link_width", 8), "gpu-pcie", "warning", "x8, not 32 GT/s x16"),
        (
            put(f"{GPU}/current_link_speed", "8.0 GT/s"),
            "gpu-pcie",
            "warning",
            "8 GT/s x16, not",
        ),
        (without_driver, "amdgpu", "error", "not loaded"),
        (remove("dev/kfd"), "kfd", "error", "/dev/kfd"),
        (put(f"{NIC}/ports/1/state", "1: DOWN"), "rdma-port", "error", "bnxt_re4 (ens5np0)"),
        (put(f"{NIC}/ports/1/rate", "200 Gb/sec"), "rdma-rate", "error", "bnxt_re4"),
        (put("sys/class/net/ens5np0/mtu", 1500), "rdma-mtu", "warning", "bnxt_re4"),
        (remove(f"{NIC}/ports/1/gids/3"), "rdma-gid", "error", "bnxt_re4"),
        (put(f"{NIC}/device/current_link_width", 4), "rdma-pcie", "warning", "bnxt_re4"),
        (lambda root: (root / NIC).unlink(), "rdma-driver", "error", "0000:34:00.0"),
        (remove("usr/local/lib"), "rdma-provider", "error", "libbnxt_re"),
        (without_peer_memory, "rdma-peer-memory", "warning", "GPUDirect"),
        (put("proc/cmdline", "ro amd_iommu=pt"), "iommu", "warning", "iommu=pt"),
        (put("proc/sys/kernel/numa_balancing", 1), "numa-balancing", "warning", "is on"),
        (
            lambda root: (root / GPU / "../config").write_bytes(config_space(acs=True)),
            "acs",
            "warning",
            "0000:12:00.0",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_fault_gives_its_one_finding(cli, root, fault, check, severity, named):
    fault(root)
    (found,) = [each for each in findings(cli, root) if not each["unknown"]]
    assert (found["check"], found["severity"]) == (check, severity)
    assert named in found["message"]


def test_a_degraded_link_further_up_counts_for_all_below_it(cli, root):
    write(root / GPU / "../../current_link_width", 8)
    found = [each["check"] for each in findings(cli, root) if "at 0000:11:00.0" in each["message"]]
    assert found == ["gpu-pcie", "rdma-pcie"]


def test_without_a_partition_mode_the_drivers_list_of_gpus_decides(cli, root):
    write(root / GPU / "current_compute_partition", "UNKNOWN")
    assert all(each["unknown"] for each in findings(cli, root))
    kfd_node(root, 20, GPU[-12:], partition=1)
    assert "partitioned (2 parts)" in findings(cli, root)[0]["message"]


def test_a_card_narrower_than_its_slot_is_not_degraded(cli, root):
    for name in ("current", "max"):
        write(root / NIC / f"device/{name}_link_width", 8)
    assert all(each["unknown"] for each in findings(cli, root))


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        (remove("proc/cmdline"), "iommu"),
        (put("proc/sys/kernel/numa_balancing", "?"), "numa-balancing"),
        (remove("dev"), "kfd"),
        (remove(f"{NIC}/ports/1/state"), "rdma-port"),
        (put(f"{NIC}/ports/1/rate", "Unknown"), "rdma-rate"),
        (remove("sys/class/net/ens5np0/mtu"), "rdma-mtu"),
        (remove("sys/kernel"), "rdma-peer-memory"),
        (lambda root: (root / GPU / "../config").write_bytes(bytes(64)), "acs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_unknown(cli, root, fault, check):
    fault(root)
    found = {each["check"]: each["unknown"] for each in findings(cli, root)}
    assert found == {check: True, "disk": True, "clock": True}


@settings(max_examples=15)
@given(seed=st.integers(0, 9999))
def test_no_damage_to_the_files_crashes_it(cli, root, seed):
    chance = random.Random(seed)
    files = sorted(path for path in root.rglob("*") if path.is_file() and "/gids/" not in str(path))
    for file in chance.sample(files, 60):
        file.write_bytes(
            chance.choice([b"", b"-1", "²".encode(), b"9" * 5000, chance.randbytes(300)])
        )
    assert findings(cli, root)


def three(**odd):
    return hosts_of(
        [broadcom_host("gpu-1"), replace(broadcom_host("gpu-2"), **odd), broadcom_host("gpu-3")]
    )


def known(hosts, env=None):
    found = examine(hosts, env or {})
    return [(name, f.check, f.severity) for name in found for f in found[name] if not f.unknown]


def nics(**change):
    return [replace(nic, **change) for nic in broadcom_host().nics]


@pytest.mark.parametrize(
    ("odd", "check", "severity"),
    [
        ({"kernel": "5.15.0"}, "same-kernel", "warning"),
        ({"amdgpu": "6.8.5"}, "same-driver", "warning"),
        ({"nics": nics(firmware="230.1")}, "same-nic-firmware", "warning"),
        ({"nics": nics(rate=200)}, "rdma-rate", "error"),
        ({"nics": nics()[1:]}, "rdma-count", "error"),
        ({"gpu_id": "74a1"}, "same-gpus", "error"),
    ],
)
def test_the_odd_one_out_is_named(odd, check, severity):
    assert known(three(**odd)) == [("gpu-2", check, severity)]


def test_of_two_that_differ_both_are_named_and_own_nics_are_no_error():
    assert [name for name, *_ in known(three(kernel="5.15.0")[:2])] == ["gpu-1", "gpu-2"]
    own = {"NCCL_IB_HCA": "bnxt_re0"}
    assert known(three(nics=nics(rate=200)), own) == [("gpu-2", "rdma-rate", "warning")]


def alive(host, ahead=0.0, free_gb=(900, 900), latency=0.1):
    disks = {
        use: Disk(f"/{use}", n // 2, free_gb[n // 2] * 10**9)
        for n, use in enumerate(("images", "models", "checkpoints"))
    }
    host.live = RuntimeFacts(
        "",
        "",
        has_curl=True,
        disks=disks,
        began=0,
        ended=0,
        login_noise="",
        allows_forwarding=True,
        clock_ahead_at_least=ahead - latency,
        clock_ahead_at_most=ahead + latency,
    )
    return host


@pytest.mark.parametrize(
    ("offsets", "latency", "named"),
    [
        ((0, 30, 0), 0.1, ["gpu-2"]),
        ((90, 90, 90), 0.1, []),
        ((0, 4, 0), 5, []),
        ((-9,), 0.1, ["gpu-1"]),
    ],
)
def test_clock_skew_allows_for_a_slow_link_and_for_this_machines_clock(offsets, latency, named):
    hosts = [
        alive(host, ahead, latency=latency) for host, ahead in zip(three(), offsets, strict=False)
    ]
    assert known(hosts) == [(name, "clock", "warning") for name in named]


def test_folders_on_one_disk_need_their_room_together():
    (host,) = hosts_of([broadcom_host()])
    assert known([alive(host, free_gb=(150, 350))]) == []
    assert known([alive(host, free_gb=(149, 0))]) == [
        ("gpu-1", "disk", s) for s in ("error", "warning")
    ]


def reach_findings(count, answer):
    hosts = hosts_of(broadcom_host(f"gpu-{n + 1}") for n in range(count))
    for number, host in enumerate(hosts):
        for rail, nic in enumerate(host.rails_in_order):
            (interface,) = [each for each in host.facts.interfaces if each.name == nic.netdev]
            interface.addresses = [f"10.{rail}.{number}.0/31"]
    paths = reachability.paths_to_try(hosts)
    assert len(paths) == 8 * count
    found = reachability.judge(
        hosts,
        {path: answer({(e.host, e.device) for e in (path.source, path.target)}) for path in paths},
    )
    return [(name, f.device, f.shared, f.unknown) for name, f in found]


def test_a_rail_that_fails_both_its_neighbours_is_named_and_with_two_hosts_both_ends_are():
    def answer(ends):
        return "small" if ("gpu-2", "bnxt_re4") in ends else "full"

    assert reach_findings(3, answer) == [("gpu-2", "bnxt_re4", False, False)]
    assert reach_findings(2, answer) == [(f"gpu-{n}", "bnxt_re4", True, False) for n in (1, 2)]


@pytest.mark.parametrize("answer", ["none", "unknown"])
def test_without_ping_or_icmp_the_rails_are_unknown(answer):
    assert reach_findings(2, lambda _: answer) == [(f"gpu-{n}", None, False, True) for n in (1, 2)]
