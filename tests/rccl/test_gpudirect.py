from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.node.rccl.log import distinct_evidence, told_apart
from orchestrator.rccl.parse import parse_output
from tests.builders import perf_log
from tests.rccl.debug_lines import channels, far, said

NO_PEER_MEMORY = "GDRDMA not enabled. Could not find memory_peers directory or peer_memory symbol"


def off_in(text):
    return [(each.host, each.nics, each.reason) for each in parse_output(text).gpudirect_off({})]


@given(st.lists(st.sets(st.integers(0, 7)), min_size=1, max_size=4))
def test_each_host_and_nic_survives_the_cut_of_a_noisy_log(off_by_host):
    evidence, expected = [], []
    for number, off in enumerate(off_by_host):
        host = f"gpu-{number}"
        noise = "".join(
            said(host, f"NET/IB : note {n}") + said(host, f"NCCL WARN {n}") for n in range(100)
        )
        using, *rest = channels(host, off).splitlines(keepends=True)
        evidence += distinct_evidence((using + noise + far(host) + "".join(rest)).splitlines())
        if off:
            nics = tuple(f"bnxt_re{nic}" for nic in sorted(off) if len(off) < 8)
            reason = "GPU Direct RDMA Disabled for GPU 05000 / HCA 1 (distance 7 > 5)"
            expected.append((host, nics, reason))
    assert off_in("\n".join(evidence)) == expected


@pytest.mark.parametrize(
    ("lines", "reason", "fix"),
    [
        (far("a") + said("a", NO_PEER_MEMORY), NO_PEER_MEMORY, "DKMS"),
        (
            far("a") + said("a", "NET/IB : GPU Direct RDMA Disabled for HCA 3 'bnxt_re3'"),
            "GPU Direct RDMA Disabled for HCA 3 'bnxt_re3'",
            "DKMS",
        ),
        (far("a"), "GPU Direct RDMA Disabled for GPU 05000 / HCA 1 (distance 7 > 5)", "TOPO_FILE"),
        (far("b"), None, "NCCL_DEBUG_SUBSYS"),
    ],
    ids=range(4),
)
def test_the_reason_and_its_fix(lines, reason, fix):
    evidence = distinct_evidence((lines + channels("a", off=range(8))).splitlines())
    (off,) = parse_output("\n".join(evidence)).gpudirect_off({})
    assert off.reason == reason
    assert fix in off.fix


def test_a_healthy_host_may_log_reasons_and_borrow_a_far_nic():
    borrowed = said("a", "Channel 01/1 : 0[0] -> 11[3] [send] via NET/IB/3/Shared")
    assert off_in(said("a", NO_PEER_MEMORY) + far("a") + borrowed + channels("a")) == []


def test_tcp_is_not_reported_as_gpudirect_being_off():
    assert off_in(channels("a", range(8), network="Socket")) == []


def test_hosts_of_one_name_are_told_apart():
    logs = [channels("guest"), channels("guest", range(8), first_rank=8)]
    table = perf_log(network=None).replace("gpu-1", "guest").replace("gpu-2", "guest")
    assert off_in(table + "".join(logs)) == [("the guest with rank 8", (), None)]
    addresses = ["10.0.0.11", "10.0.0.12"]
    assert off_in(table + "".join(told_apart(logs, addresses))) == [("10.0.0.12", (), None)]
    assert told_apart([channels("a"), channels("b")], addresses) == [channels("a"), channels("b")]


def test_the_cause_leads_a_slow_runs_report(cli):
    debug = channels("gpu-1") + channels("gpu-2", range(8)) + far("gpu-2")
    Path("log").write_text(perf_log(46) + debug)
    out = cli("rccl-check", "--from-log", "log").out
    assert out.startswith("FAIL  GPUDirect is off on gpu-2, so")
    assert out.count("GPUDirect is off") == 1
    assert "fix: gpu-2: RCCL takes the NIC to be too far" in out
