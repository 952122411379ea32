from datetime import timedelta

import pytest

from orchestrator.planning.check_history import earlier_busbw, has_recent_pass, new_record
from orchestrator.rccl.threshold import given_threshold
from orchestrator.store.checks import save_check
from orchestrator.store.fleets import save_fleet
from tests.builders import cluster_of, fleet_of
from tests.lab.sysfs import broadcom_host


@pytest.fixture(scope="module")
def cluster():
    return cluster_of(broadcom_host("gpu-1"), broadcom_host("gpu-2"))


def remember(cluster, hours_ago=0, **fields):
    record = new_record(cluster, "")
    time = record.time - timedelta(hours=hours_ago)
    save_check(record.model_copy(update={"verdict": "pass", "busbw": 350, "time": time, **fields}))


@pytest.mark.parametrize(
    ("change", "reused"),
    [
        ({}, True),
        ({"verdict": "fail"}, False),
        ({"hours_ago": 25}, False),
        ({"busbw": 200}, False),
        ({"env": {"NCCL_IB_TC": "104"}}, False),
        ({"hosts": {"gpu-1": "rebooted"}}, False),
    ],
)
def test_a_pass_is_reused_only_while_it_holds(cluster, change, reused):
    remember(cluster, **change)
    assert has_recent_pass(cluster, given_threshold(304)) is reused


@pytest.mark.parametrize(("host", "reused"), [("gpu-2", False), ("gpu-9", True)])
def test_a_later_check_of_one_of_the_hosts_voids_a_pass(cluster, host, reused):
    remember(cluster, hours_ago=1)
    remember(cluster, verdict="unfinished", hosts={host: ""})
    assert has_recent_pass(cluster, given_threshold(304)) is reused


def test_the_earlier_figure_comes_from_passes_of_the_same_hosts_and_settings(cluster, cli):
    for busbw in (348, 350, 352):
        remember(cluster, busbw=busbw)
    for other in (
        {"verdict": "fail"},
        {"program": "own"},
        {"hosts": {"gpu-1": ""}},
        {"env": {"A": ""}},
    ):
        remember(cluster, busbw=100, **other)
    assert earlier_busbw(new_record(cluster, "")) == 350
    listed = cli("rccl-check", "--history", "--fleet=amd-fleet", "--json").json["checks"]
    assert [check["busbw"] for check in listed] == [100, 100, 100, 100, 352, 350, 348]


def test_excluded_and_blamed_hosts_are_passed_over(cluster, cli):
    def planned(*words):
        files = cli("submit", "ppo-gsm8k", "--dry-run", "--json", *words).json["files"]
        return [
            n for n in (1, 2, 3) if f"hostname: gpu-{n}" in files["tasks/amd-fleet-ray.dstack.yml"]
        ]

    save_fleet(fleet_of(3))
    assert planned("--nodes=2") == [1, 2]
    assert planned("--exclude=gpu-2") == planned("--exclude=10.0.0.12") == [1, 3]
    remember(cluster, verdict="fail", bad_hosts=["gpu-1"])
    assert planned("--nodes=2") == [2, 3]
    remember(cluster)
    assert planned("--nodes=2") == [1, 2]
    assert "did you mean gpu-3?" in cli("submit", "ppo-gsm8k", "--exclude=gpu3").err
    assert "is 2 hosts" in cli("submit", "ppo-gsm8k", "--exclude=gpu-3", "--nodes=3").err
