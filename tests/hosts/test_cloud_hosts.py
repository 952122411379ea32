"""The hosts of ../shared/cases/cloud_hosts.py. The other tests here cover the same without it."""

import runpy
import sys
from types import SimpleNamespace

import pytest

from orchestrator.hosts.checks import examine
from orchestrator.models.cluster import ClusterSpec
from orchestrator.provision.inspection import read_sysroot
from orchestrator.rccl.threshold import cluster_threshold
from tests.conftest import shared

TOPOLOGY = "/mnt/host/etc/crusoe/rccl_topo/mi355x-288gb-ib.xml"
RDMA = {"NCCL_IB_DISABLE": "0"}


def first_eight(prefix):
    return {"NCCL_IB_HCA": "=" + ",".join(f"{prefix}{n}" for n in range(8))}


# Its errors, its warnings, and some of what a job gets.
RIGHT = {
    "mi350x_vf": ([], ["rdma-lossless"], {"NCCL_IB_GID_INDEX": "1"}),
    "crusoe_ipv6": ([], ["rdma-lossless"], {"NCCL_IB_GID_INDEX": "1", "NCCL_TOPO_FILE": TOPOLOGY}),
    "link_local_only": ([], ["rdma-gid", "rdma-lossless"], {"NCCL_IB_GID_INDEX": "0"}),
    "rccl_conf": ([], [], {"NCCL_IB_TC": "104", "NCCL_IB_FIFO_TC": "192"}),
    "vm_rails_down": (["rdma-port"] * 8, [], RDMA),
    "vm_no_rdma_driver": (["rdma-driver"], [], RDMA),
    "switch_vf_no_rdma_driver": (["rdma-driver"], [], RDMA),
    "vm_ib_init": (["rdma-port"] * 8, [], RDMA),
    "vm_ib_healthy": ([], ["rdma-topology"], first_eight("mlx5_")),
    "sick_gpu": (["gpu-busy", "gpu-ecc", "gpu-bad-pages"], [], {}),
    "intree_amdgpu": ([], ["rdma-peer-memory"], {}),
    "rate_100": ([], [], {}),
    "pf_with_vfs": ([], [], first_eight("mlx5_")),
    "storage_400_rail_down": (["rdma-port"], [], {}),
    "storage_400_healthy": ([], [], first_eight("bnxt_re")),
}


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Asked for a case that it lacks, it only defines its builders."""
    monkeypatch.setattr(sys, "argv", ["cloud_hosts.py", str(tmp_path), "none"])
    # It imports these by the names that they had in eca3bda.
    released = {
        "orchestrator.cluster": SimpleNamespace(Cluster=ClusterSpec),
        "orchestrator.workflows.inspection": SimpleNamespace(read_sysroot=read_sysroot),
    }
    for name, module in released.items():
        monkeypatch.setitem(sys.modules, name, module)
    return runpy.run_path(str(shared("cases/cloud_hosts.py")))


@pytest.mark.parametrize("name", RIGHT)
def test_each_host_gets_its_right_result(script, name):
    errors, warnings, env = RIGHT[name]
    host = read_sysroot(script["CASES"][name]())
    found = [each for each in examine([host], {})[host.name] if not each.unknown]
    assert [each.check for each in found if each.severity == "error"] == errors
    assert [each.check for each in found if each.severity == "warning"] == warnings
    assert env.items() <= host.fabric.env.items()
    cluster = ClusterSpec("f", 2, host.gpu_models[0], 8, [host, host])
    assert (cluster.uses_rdma, cluster_threshold(cluster).busbw) == (True, 304)


def test_none_is_left_out_and_storage_cards_get_no_healthy_host_blamed(script):
    assert script["CASES"].keys() == RIGHT.keys()
    hosts = [read_sysroot(script["storage_host"](name, name == "bad")) for name in ("good", "bad")]
    found = examine(hosts, {})
    errors = [(name, f.device) for name in found for f in found[name] if f.severity == "error"]
    assert errors == [("bad", "bnxt_re3")]
