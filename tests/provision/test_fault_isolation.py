"""When a check searches further, and what it concludes."""

import pytest

from orchestrator.node.host.site_settings import Setting
from orchestrator.provision import counters
from orchestrator.provision.allocations import Allocation
from orchestrator.provision.fault_isolation import FaultIsolator
from orchestrator.rccl.parse import parse_output
from orchestrator.rccl.threshold import cluster_threshold, given_threshold
from orchestrator.rccl.trials import Result
from orchestrator.rccl.verdict import Expectation, judge
from tests.builders import cluster_of, perf_log
from tests.lab.sysfs import broadcom_host
from tests.rccl.debug_lines import channels, far, said

ALL = range(8)


def inquire(text, gpu_id="74a5", earlier=None, site_env=()):
    """The verdict, the culprits and the trials that crossed the network. All trials are healthy."""
    machines = [broadcom_host(name) for name in ("gpu-1", "gpu-2")]
    for machine in machines:
        machine.gpu_id = gpu_id
    cluster = cluster_of(*machines)
    for host in cluster.hosts:
        host.facts.site.env.update(site_env)
    judgement = judge(parse_output(text), Expectation(cluster_threshold(cluster), rdma=True))
    crossed = []

    def measure(_, trials):
        crossed.extend(trial for trial in trials if len(trial.hosts) > 1)
        return [Result(trial, 45 if trial.nics else 360) for trial in trials]

    isolator = FaultIsolator(
        Allocation(cluster, {}, {}), judgement, text, earlier, deep=False, own_threshold=False
    )
    found = isolator.run(measure)
    return isolator.conclude(found), found.culprits, crossed


@pytest.mark.parametrize(("first", "bad"), [((), ["gpu-2"]), (ALL, ["gpu-1", "gpu-2"])])
def test_gpudirect_being_off_is_named_with_no_search(first, bad):
    debug = channels("gpu-1", first) + channels("gpu-2", ALL) + far("gpu-2")
    judgement, culprits, crossed = inquire(perf_log(46) + debug)
    assert (judgement.verdict, judgement.bad_hosts, crossed) == ("fail", bad, [])
    assert {each.fault for each in culprits} == {"gpudirect"}
    cause, _ = judgement.reasons
    assert cause.startswith(f"GPUDirect is off on {', '.join(bad)},")
    assert cause.endswith("(distance 7 > 5)")


def test_one_nic_without_gpudirect_explains_a_drop():
    debug = channels("gpu-1") + channels("gpu-2", [3])
    judgement, (culprit,), _ = inquire(perf_log(310) + debug, earlier=355)
    assert (judgement.verdict, culprit.host, culprit.device) == ("fail", "gpu-2", "bnxt_re3")
    assert "GPUDirect is off on gpu-2 (bnxt_re3)" in judgement.reasons[0]


def test_gpudirect_does_not_explain_wrong_results(monkeypatch):
    monkeypatch.setattr(FaultIsolator, "_counters", lambda _: {})
    debug = channels("gpu-1") + channels("gpu-2", ALL)
    judgement, culprits, crossed = inquire(perf_log(46, wrong="2") + debug)
    assert (judgement.verdict, culprits) == ("fail", [])
    assert crossed


def test_a_fast_fleet_without_gpudirect_passes_with_a_warning():
    judgement, culprits, _ = inquire(perf_log() + channels("gpu-1", ALL) + channels("gpu-2", ALL))
    assert (judgement.verdict, judgement.bad_hosts, culprits) == ("pass", [], [])
    assert "GPUDirect is off" in judgement.warnings[0]


def test_a_host_on_tcp_is_not_only_told_to_install_what_it_may_have():
    text = perf_log(2, network="Socket") + said("gpu-2", "NET/IB : No device found.")
    _, (culprit,), _ = inquire(text)
    assert (culprit.host, culprit.fault) == ("gpu-2", "tcp")
    assert "use another --image" in culprit.fix


@pytest.mark.parametrize(
    ("gpu_id", "busbw", "searches"),
    [("75a0", 363, False), ("75a0", 324, True), ("74a5", 324, False), ("74a5", 306, True)],
)
def test_a_first_pass_is_searched_only_where_it_could_hide_a_lost_rail(gpu_id, busbw, searches):
    judgement, _, crossed = inquire(perf_log(busbw), gpu_id)
    assert (judgement.verdict, bool(crossed)) == ("pass", searches)


def test_a_rail_that_the_site_leaves_out_is_not_measured():
    without = {"NCCL_IB_HCA": Setting("^=bnxt_re3,bnxt_re6", "/etc/rccl.conf")}
    _, _, crossed = inquire(perf_log(306), site_env=without)
    measured = {nic for trial in crossed for nic in trial.nics}
    assert measured == {f"bnxt_re{n}" for n in (0, 1, 2, 4, 5, 7, 8)}


def test_a_pass_warns_of_counters_that_rose(monkeypatch):
    monkeypatch.setattr(counters, "read", lambda _: {"gpu-2": {"bnxt_re1": {"rx_discards": 9}}})
    passed = judge(parse_output(perf_log()), Expectation(given_threshold(304)))
    judgement = counters.with_rises(passed, None, {"gpu-2": {"bnxt_re1": {"rx_discards": 5}}})
    (warning,) = judgement.warnings
    assert (judgement.verdict, judgement.reasons[-1]) == ("pass", warning)
    assert "bnxt_re1 rx_discards +4" in warning
