import io
import os
import random
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.clients.ssh.connection import Output
from orchestrator.clients.ssh.remote_call import Remote
from orchestrator.models.gpus import GPU_MODELS
from orchestrator.node.host import runtime
from tests.builders import host_of
from tests.conftest import shared
from tests.lab.sysfs import Machine, Nic, broadcom_host, build_sysroot, write


def rails(machine):
    return sorted(nic.name for nic in host_of(machine).fabric.rails)


def eight(prefix, **more):
    return [Nic(f"{prefix}{n}", f"ens{n}np0", n, **more) for n in range(8)]


def test_doctor_prints_what_a_job_on_a_nine_nic_host_gets(cli, tmp_path):
    root = build_sysroot(tmp_path / "root", broadcom_host())
    result = cli("doctor", "--sysroot", root, "--json")
    (host,) = result.json["hosts"]
    assert (result.status, host["name"]) == (0, "gpu-1")
    assert (host["gpu"]["model"], host["gpu"]["count"]) == ("MI325X", 8)
    assert host["env"] == {
        "HSA_NO_SCRATCH_RECLAIM": "1",
        "NCCL_SOCKET_IFNAME": "ens41np0",
        "GLOO_SOCKET_IFNAME": "ens41np0",
        "NCCL_IB_DISABLE": "0",
        "NCCL_IB_HCA": "=" + ",".join(f"bnxt_re{n}" for n in (0, 1, 2, 3, 4, 5, 7, 8)),
        "NCCL_CROSS_NIC": "0",
        "NCCL_PXN_DISABLE": "0",
        "NCCL_IB_GID_INDEX": "3",
        "LD_PRELOAD": "/mnt/host/usr/local/lib/libbnxt_re-rdmav34.so",
    }


@settings(max_examples=12)
@given(seed=st.integers(0, 999), flat=st.booleans())
def test_names_and_order_play_no_part(seed, flat):
    machine = replace(broadcom_host(), flat_pci=flat)
    names = random.Random(seed).sample([f"{p}{n}" for p in ("mlx5_", "rdma") for n in range(12)], 9)
    for nic, name in zip(machine.nics, names, strict=True):
        nic.name = name
    assert rails(machine) == sorted(machine.rails)


def test_pensando_has_its_own_gid_slot_and_provider():
    provider = "/usr/lib/x86_64-linux-gnu/libibverbs/libionic-rdmav34.so"
    nics = eight("ionic_", driver="ionic", gid_index=1)
    env = host_of(Machine(gpu_id="75a3", nics=nics, providers=(provider,))).fabric.env
    assert (env["NCCL_IB_GID_INDEX"], env["LD_PRELOAD"]) == ("1", f"/mnt/host{provider}")


def test_mellanox_needs_no_preload_and_infiniband_no_gid():
    env = host_of(Machine(nics=eight("mlx5_", driver="mlx5", link_layer="InfiniBand"))).fabric.env
    assert env["NCCL_IB_HCA"].count("mlx5_") == 8
    assert not {"LD_PRELOAD", "NCCL_IB_GID_INDEX"} & set(env)


def test_the_gid_is_left_to_rccl_where_nics_disagree():
    machine = broadcom_host()
    machine.nics[2].gid_index = 5
    assert "NCCL_IB_GID_INDEX" not in host_of(machine).fabric.env


def test_a_storage_nic_beside_a_gpu_is_no_rail():
    storage = Nic("mlx5_0", "ens90", 3, driver="mlx5", device_id="101d", rate=100)
    assert rails(Machine(nics=[*eight("bnxt_re"), storage])) == [f"bnxt_re{n}" for n in range(8)]


def test_a_dead_rail_stays_in_view_and_out_of_the_list():
    machine = broadcom_host()
    machine.nics[0].active = False
    fabric = host_of(machine).fabric
    assert len(fabric.rails) == 8
    assert machine.nics[0].name not in fabric.env["NCCL_IB_HCA"]


def test_the_kernels_own_driver_gets_the_distributions_provider():
    stock = "/usr/lib/x86_64-linux-gnu/libibverbs/libbnxt_re-rdmav57.so"
    machine = Machine(nics=eight("bnxt_re", abi=1))
    machine.providers += (stock,)
    assert host_of(machine).fabric.provider.path == stock


@pytest.mark.parametrize("model", GPU_MODELS, ids=lambda model: model.name)
def test_each_gpu_is_known_on_a_host_without_rdma(model):
    host = host_of(Machine(gpus=4, gpu_id=model.pci_ids[0]))
    assert host.gpu_models == [model] * 4
    assert host.fabric.env["NCCL_IB_DISABLE"] == "1"


def test_a_real_kfd_node_names_the_gpu(cli, tmp_path):
    text = shared("corpus/hosts/kfd-mi308x-gpu.properties").read_text()
    write(tmp_path / "root/sys/class/kfd/kfd/topology/nodes/2/properties", text)
    (host,) = cli("doctor", "--sysroot", tmp_path / "root", "--json").json["hosts"]
    assert (host["gpu"]["model"], host["gpu"]["count"]) == ("MI308X", 1)


def test_the_probe_runs_piped_and_with_the_standard_library_alone(tmp_path):
    def run(*argv, feed, **_):
        feed(script := io.BytesIO())
        bare = [sys.executable, "-I", "-S", "-"]
        # With no sudo to be found, it leaves this machine's Docker and kernel log alone.
        env = {"PATH": str(tmp_path)}
        done = subprocess.run(bare, input=script.getvalue(), capture_output=True, env=env)
        return Output(done.returncode, done.stdout, done.stderr.decode())

    facts, health, running = Remote(SimpleNamespace(run=run)).call(
        runtime.survey, {"models": "/no/such"}
    )
    assert (facts.hostname, health.kernel) == (os.uname().nodename, os.uname().release)
    assert running.disks["models"].free_bytes > 0
    assert (running.dstack_containers, running.kernel_events) == (None, None)
