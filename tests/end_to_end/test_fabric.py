"""`rccl-check` and the gate, with real mpirun over two hosts of eight GPUs and nine NICs."""

import json
from pathlib import Path

import pytest
import yaml

from tests.end_to_end.conftest import open_lab
from tests.lab.cluster import machines, wait_for
from tests.lint.test_lint import guide_files

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lab():
    with open_lab(machines(2, gpus=8)) as lab:
        lab.start_dstack_server()
        lab.clusterctl("fleet", "up", "gpu-1", "gpu-2")
        yield lab


def test_a_healthy_fabric_passes_though_one_host_builds_late(lab):
    with lab.fault("gpu-2", "slow-build"):
        result = lab.clusterctl("rccl-check", "--json").json
    assert [result[key] for key in ("verdict", "ranks", "transport", "threshold")] == [
        *("pass", 16, "rdma", 304)
    ]
    assert [row["size_bytes"] for row in result["rows"]] == [2**n for n in range(23, 34)]


def test_the_check_gets_each_hosts_site_settings_and_tells_of_rising_counters(lab):
    def site(host, file, traffic_class):
        conf = f"NCCL_IB_TC={traffic_class}\\nNCCL_IB_SL=3\\nNCCL_TOPO_FILE=/var/topo.xml\\n"
        make = f"printf '{conf}' >{file}; echo '<system/>' >/var/topo.xml"
        return lab.changed(host, make, f"rm {file} /var/topo.xml")

    ethtool = "/usr/local/bin/ethtool"
    rising = f"echo 'echo rx_fcs_err_frames: $(date +%s)' >{ethtool}; chmod +x {ethtool}"
    with (
        site("gpu-1", "/etc/rccl.conf", 104),
        site("gpu-2", "/etc/nccl.conf", 96),
        lab.changed("gpu-2", rising, f"rm {ethtool}"),
    ):
        result = lab.clusterctl("rccl-check", "--env", "NCCL_IB_SL=5", "--json").json
        assert lab.ssh("gpu-2", "test -e /etc/rccl.conf").returncode == 1
    assert result["verdict"] == "pass"
    (warning,) = result["warnings"]
    assert warning.startswith("gpu-2: error counters rose")
    lines = Path(result["log"]).read_text().splitlines()
    (said,) = [line.split() for line in lines if " is node 0: " in line]
    # dstack decides which of them is node 0.
    own = {"gpu-1": "NCCL_IB_TC=104", "gpu-2": "NCCL_IB_TC=96"}[said[1]]
    assert {own, "NCCL_IB_SL=5", "NCCL_TOPO_FILE=/mnt/host/var/topo.xml"} <= set(said)


@pytest.mark.parametrize(("task", "status"), [("amd-fleet-ray", 0), ("notebook", 1)])
def test_a_gpu_is_in_use_unless_our_own_container_holds_it(lab, task, status):
    name = f"{task}-0-0-1a2b3c4d"
    options = f"--name={name} --label=ai.dstack.shim.is-task=true --network=host --entrypoint=sleep"
    with lab.changed("gpu-1", f"docker run -d {options} lab/plain:1 600", f"docker rm -f {name}"):
        pid = lab.ssh("gpu-1", f"docker inspect -f '{{{{.State.Pid}}}}' {name}").stdout.strip()
        held = f"/sys/class/kfd/kfd/proc/{pid}"
        hold = f"mkdir {held}; echo {100 * 2**30} >{held}/vram_1002"
        with lab.changed("gpu-1", hold, f"rm -r {held}"):
            out = lab.clusterctl("doctor", expect=status).out
    assert (f"by sleep (process {pid} in the container {name})" in out) == bool(status)


@pytest.mark.thorough
def test_the_task_runs_with_plain_dstack_and_reuses_the_build(lab, cli):
    files = lab.clusterctl("rccl-check", "--dry-run", "--json").json["files"]
    for name, text in files.items():
        (lab.work / name).parent.mkdir(parents=True, exist_ok=True)
        (lab.work / name).write_text(text)
    (lab.work / "plain.log").write_text(lab.run_with_plain_dstack("amd-fleet-rccl"))
    judged = cli("rccl-check", "--from-log", lab.work / "plain.log", "--json").json
    assert (judged["verdict"], judged["transport"]) == ("pass", "rdma")
    for name in lab.machines:
        assert (lab.host_folder(name) / "log/rccl-builds").read_text() == "gfx942\n"


def test_a_slow_fabric_stops_the_submit(lab):
    with lab.fault("gpu-2", "slow"):
        # Another setting than the last pass had, so that it is not reused.
        result = lab.clusterctl("submit", "ppo-gsm8k", "-e", "NCCL_IB_TC=104", "--json", expect=1)
    assert result.json["check"]["verdict"] == "fail"
    assert "below the threshold of 304" in result.json["error"]["message"]
    status = lab.clusterctl("status", "--json").json
    assert (status["state"], status["hosts"]) == ("failed", [])
    assert lab.clusterctl("ray", "status", "--json").json["state"] == "down"


def test_a_host_without_gpudirect_is_named_with_rccls_reason(lab):
    with lab.fault("gpu-2", "no-gpudirect"):
        result = lab.clusterctl("rccl-check", "--json", expect=1).json
    assert (result["verdict"], result["bad_hosts"]) == ("fail", ["gpu-2"])
    assert result["reasons"][0].startswith("GPUDirect is off on gpu-2,")
    assert result["reasons"][0].endswith("(distance 7 > 5)")
    assert [each["hosts"] for each in result["measurements"]] == [["gpu-1"]]


@pytest.mark.thorough
def test_without_the_preload_the_fall_back_to_tcp_fails(lab):
    result = lab.clusterctl("rccl-check", "--env", "LD_PRELOAD=", "--json", expect=1).json
    assert (result["verdict"], result["transport"]) == ("fail", "socket")


@pytest.mark.thorough
def test_a_prebuilt_binary_is_used_with_no_build(lab):
    (log := lab.host_folder("gpu-1") / "log/rccl-builds").touch()
    builds = log.read_text()
    words = ["--image=lab/rccl:1", "--binary=/opt/lab/image/rccl-tests/all_reduce_perf.py"]
    assert lab.clusterctl("rccl-check", *words, "--json").json["verdict"] == "pass"
    assert log.read_text() == builds


def test_the_plugin_gives_a_plain_task_each_hosts_settings_and_rejects_a_hopeless_one(lab):
    loaded = "$(grep -c libbnxt_re /proc/self/maps)"
    show = f'echo $NCCL_IB_HCA $NCCL_IB_GID_INDEX "tc=$NCCL_IB_TC" {loaded} >/var/log/seen'
    task = {"type": "task", "nodes": 2, "image": "lab/plain:1", "user": "root", "commands": [show]}
    task |= {"resources": {"gpu": "MI325X:8", "cpu": "x86:2..", "disk": "1GB.."}, "name": "plain"}
    task |= {"env": ["NCCL_IB_GID_INDEX=7", "LD_PRELOAD=libm.so.6"]}

    def apply(config):
        (lab.work / "plain.dstack.yml").write_text(json.dumps(config))
        return lab.run("dstack", "apply", "--yes", "--detach", "-f", "plain.dstack.yml")

    conf = "printf 'NCCL_IB_TC=104\\nNCCL_IB_GID_INDEX=1\\n' >/etc/nccl.conf"
    with lab.changed("gpu-1", conf, "rm /etc/nccl.conf"):
        done = apply(task)
        assert done.returncode == 0, done.stdout + done.stderr
        for name, machine in lab.machines.items():
            seen = lab.host_folder(name) / "log/seen"
            nics, gid_index, traffic_class, mappings = wait_for(
                lambda seen=seen: seen.exists() and seen.read_text(), name
            ).split()
            assert (sorted(nics[1:].split(",")), gid_index) == (sorted(machine.rails), "7")
            assert traffic_class == ("tc=104" if name == "gpu-1" else "tc=")
            assert int(mappings) > 0
    warning = "NCCL_NET=Socket is set"  # by the image
    wait_for(lambda: warning in lab.run("dstack", "logs", "plain").stdout, "the warning")

    refused = apply(yaml.safe_load(guide_files()[2]))
    assert refused.returncode == 1
    assert "is a placeholder" in " ".join(refused.stdout.split())
