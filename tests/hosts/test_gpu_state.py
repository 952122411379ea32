"""GPUs that are in use or faulty, the kernel's log, and the rails' counters."""

import threading

import pytest

from orchestrator.errors import Failed
from orchestrator.hosts.checks import examine
from orchestrator.node.host import gpu_state, limited, runtime
from orchestrator.node.host.gpu_state import GpuProcess
from orchestrator.node.host.kernel_log import parse_kernel_log
from orchestrator.provision import counters, host_check
from orchestrator.provision.inspection import own_containers
from tests.hosts.conftest import kinds, known, running

ADDRESS = "0000:13:00.0"
GPU = f"sys/bus/pci/devices/{ADDRESS}"
NODE = "sys/class/kfd/kfd/topology/nodes/3"
PAGE = "0x00000001 : 0x00001000 : "
OURS, THEIRS = "a" * 64, "b" * 64


@pytest.mark.parametrize(
    ("path", "text", "found"),
    [
        (f"{GPU}/mem_info_vram_used", str(3 * 2**30), [("gpu-busy", "error")]),
        (f"{GPU}/ras/aca_umc", "ue: 1\nce: 0\nde: 0", [("gpu-ecc", "error")]),
        (f"{GPU}/ras/gfx_err_count", "ue: 2\nce: 0", [("gpu-ecc", "error")]),
        (f"{GPU}/ras/aca_umc", "ue: 0\nce: 0\nde: 3", [("gpu-ecc", "warning")]),
        (f"{GPU}/ras/aca_umc", "ue: 0\nce: 90210\nde: 0", []),
        (f"{GPU}/ras/gpu_vram_bad_pages", f"{PAGE}R\n{PAGE}F", [("gpu-bad-pages", "error")]),
        (f"{GPU}/ras/gpu_vram_bad_pages", f"{PAGE}P", [("gpu-bad-pages", "warning")]),
        (f"{GPU}/ras/gpu_vram_bad_pages", f"{PAGE}R", []),
        (f"{GPU}/aer_dev_fatal", "DLP 1\nTOTAL_ERR_FATAL 1", [("gpu-pcie-errors", "error")]),
        (f"{GPU}/aer_dev_nonfatal", "TOTAL_ERR_NONFATAL 4", [("gpu-pcie-errors", "warning")]),
        (f"{GPU}/aer_dev_correctable", "TOTAL_ERR_COR 900", []),
        (f"{NODE}/io_links/1/properties", "type 2\nnode_to 2", [("gpu-xgmi", "error")]),
    ],
)
def test_each_state_gives_its_finding(sysroot, path, text, found):
    sysroot.put(path, text)
    findings = known(sysroot.host())
    assert kinds(findings) == found
    assert all(ADDRESS in each.message and each.can_be_skipped for each in findings)


@pytest.mark.parametrize(
    ("path", "check"),
    [
        (f"{GPU}/mem_info_vram_used", "gpu-busy"),
        (f"{GPU}/ras/aca_umc", "gpu-ecc"),
        (f"{GPU}/ras/gpu_vram_bad_pages", "gpu-bad-pages"),
        (f"{GPU}/aer_dev_fatal", "gpu-pcie-errors"),
    ],
)
def test_what_the_driver_does_not_show_is_unknown(sysroot, path, check):
    sysroot.put(path, None)
    found = {each.check: each.unknown for each in examine([sysroot.host()], {})["gpu-1"]}
    assert found == {check: True, "disk": True, "clock": True}


def test_a_second_hive_is_an_error_and_no_xgmi_at_all_a_warning(new_host):
    host = new_host()
    host.health.gpus[ADDRESS].hive_id = 7
    assert [(each.severity, each.device) for each in known(host)] == [("error", ADDRESS)]
    for state in host.health.gpus.values():
        state.xgmi_peers = []
    assert kinds(known(host)) == [("gpu-xgmi", "warning")]


def test_the_process_that_holds_a_gpu_is_named_and_a_daemon_is_not(sysroot):
    for pid, name, held in ((41, "vllm", 200 * 2**30), (42, "exporter", 0)):
        sysroot.put(f"sys/class/kfd/kfd/proc/{pid}/vram_1003", str(held))
        sysroot.put(f"proc/{pid}/comm", name)
        sysroot.put(f"proc/{pid}/cgroup", f"0::/system.slice/docker-{THEIRS}.scope")
    (found,) = known(sysroot.host())
    assert found.message.endswith(
        "has 200 GiB of memory in use, by vllm (process 41 in the container bbbbbbbbbbbb)"
    )


@pytest.mark.parametrize(("container", "busy"), [(OURS, 0), (None, 0), (THEIRS, 1), ("", 1)])
def test_our_own_job_is_no_finding_and_hides_no_other(new_host, container, busy):
    host = new_host()
    host.live = running(own_containers=[OURS])
    state = host.health.gpus[ADDRESS]
    state.vram_used_bytes = 200 * 2**30
    state.processes = [GpuProcess(7, "python", 50 * 2**30, container)]
    assert kinds(known(host)) == [("gpu-busy", "error")] * busy


@pytest.mark.parametrize(("container", "found"), [(None, []), (THEIRS, [("gpu-busy", "error")])])
def test_memory_of_a_process_that_has_ended_gets_a_second_look(
    new_host, monkeypatch, container, found
):
    host, idle = new_host(), new_host().health
    state = host.health.gpus[ADDRESS]
    state.vram_used_bytes, state.processes = 2**37, [GpuProcess(7, "", 2**37, container)]
    looks = iter([host.health, idle])
    monkeypatch.setattr(runtime, "read_health", lambda *_: next(looks))
    monkeypatch.setattr(runtime, "_SETTLE_SECONDS", 0)
    host.health = runtime._settled_health(host.facts)
    assert kinds(known(host)) == found


def test_our_containers_are_known_by_their_tasks_whole_name():
    tasks = ("amd-ray", "amd-job", "amd-rccl", "amd-ray-test", "other-ray", "my-amd-job")
    names = {task: f"{task}-1-0-0f3a9c21" for task in tasks}
    assert own_containers(names, ["amd"]) == ["amd-ray", "amd-job", "amd-rccl"]


def test_a_faulty_gpu_stops_even_one_host_and_the_error_names_the_way_on(new_host):
    host = new_host()
    host.health.gpus[ADDRESS].uncorrectable_errors = {"umc": 1}
    with pytest.raises(Failed) as refusal:
        host_check.require_usable(examine([host], {}), with_fabric=True)
    assert refusal.value.problems[-1].hint.endswith("GPU; or go on regardless with --skip-check")
    assert host_check.errors_in(examine([host], {}), with_fabric=False) == []


def test_a_gpu_whose_files_hang_is_named_and_left_behind(sysroot, monkeypatch):
    release, read = threading.Event(), gpu_state._memory

    def hang(folder):
        return release.wait() if folder.name == ADDRESS else read(folder)

    monkeypatch.setattr(gpu_state, "_memory", hang)
    monkeypatch.setattr(gpu_state, "READ_SECONDS", 0.1)
    try:
        found = known(sysroot.host())
    finally:
        release.set()
    assert ("gpu-hung", "error", ADDRESS) in [(f.check, f.severity, f.device) for f in found]


def test_a_command_that_hangs_or_is_missing_has_a_status():
    assert limited.run("sleep", "600", seconds=0.05).stderr == b"no answer in 0.05 s"
    assert limited.run("no-such-tool").returncode == 127


LOG = """\
[   41.000000] bnxt_en 0000:04:00.0 ens1np0: NIC Link is Down
[   50.000000] amdgpu 0000:03:00.0: amdgpu: GPU reset begin!
[199000.000000] amdgpu 0000:03:00.0: amdgpu: 0 uncorrectable hardware errors detected in umc block
[199001.000000] amdgpu 0000:03:00.0: amdgpu: 9 correctable hardware errors detected in umc block
[199002.000000] pcieport 0000:00:01.1: PCIe Bus Error: severity=Corrected, type=Physical Layer
[199003.000000] igb 0000:c1:00.0 eno1: igb: eno1 NIC Link is Down
[199100.000000] amdgpu 0000:13:00.0: amdgpu: [gfxhub0] no-retry page fault (src_id:0 ring:40)
[199400.000000] amdgpu 0000:13:00.0: amdgpu: [gfxhub0] no-retry page fault \x1b[2J
[199500.000000] bnxt_en 0000:04:00.0 ens1np0: NIC Link is Down
"""


def test_only_recent_trouble_in_the_kernels_log_is_shown_and_none_blocks(new_host):
    assert parse_kernel_log(LOG.splitlines()[0], 600, ["ens1np0"]) == []
    events = parse_kernel_log(LOG, 200_000, ["ens1np0"])
    assert [(each.kind, each.count, each.age_seconds) for each in events] == [
        ("a GPU page fault", 2, 600),
        ("a rail's link going down", 1, 500),
    ]
    host = new_host()
    host.live = running(kernel_events=events)
    assert kinds(known(host)) == [("kernel-log", "warning")] * 2
    assert "\x1b" not in known(host)[0].message


def test_only_error_counters_that_rose_are_told():
    names = ("[0]: rx_discards", "rx_bytes", "rx_fec_corrected_errors")
    statistics = "NIC statistics:\n" + "".join(f"     {name}: {{0}}\n" for name in names)
    before, after = (
        {"a": {"nic0": runtime.parse_ethtool_statistics(statistics.format(count))}}
        for count in (5, 9)
    )
    after["a"]["nic0"]["new_errors"] = 70
    (line,) = counters.describe_rises(before, after | {"unread": after["a"]})
    assert line.startswith("a: error counters rose during the check: nic0 [0]: rx_discards +4;")
    assert counters.describe_rises(after, before) == counters.describe_rises(after, after) == []
