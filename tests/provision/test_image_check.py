import pytest

from orchestrator.errors import Failed
from orchestrator.models.framework import Launch
from orchestrator.models.run import FabricCheckOptions
from orchestrator.models.run_status import Attempt
from orchestrator.provision.image_check import cached_image_check, image_check_for
from tests.builders import cluster_of, new_run
from tests.lab.sysfs import broadcom_host
from tests.rccl.debug_lines import channels
from tests.rccl.test_image import timed

CHECKED = {"launch": Launch([], []), "check_image": True}
ATTEMPT = Attempt(job_id="a", command=[], hosts=[], log_offset=0)
PROVED = {"job": CHECKED, "cluster_id": "c", "prepared_on": "c", "state": "succeeded"}


def next_run(**fields):
    return new_run("next", job=CHECKED, cluster_id="c", state="preparing", **fields).read()


@pytest.mark.parametrize(
    "difference",
    [
        {"cluster_id": "other", "prepared_on": "other"},
        {"prepared_on": None},
        {"state": "failed"},
        {"history": [ATTEMPT, ATTEMPT]},
        {"job": {"launch": Launch([], []), "check_image": False}},
        {"job": {"launch": Launch([], [], on_gpus=False), "check_image": True}},
    ],
)
def test_only_a_checked_and_faultless_run_in_the_same_containers_is_proof(difference):
    new_run("last", **PROVED | difference)
    assert cached_image_check(next_run()) is None


def test_the_proof_lasts_until_a_run_fails():
    new_run("good", **PROVED)
    record = next_run()
    assert cached_image_check(record) == "good"
    retried = record.model_copy(deep=True)
    retried.status.history = [ATTEMPT, ATTEMPT]
    assert cached_image_check(retried) is None
    new_run("bad", **PROVED | {"state": "failed"})
    assert cached_image_check(record) is None


def test_a_crawling_image_stops_the_job_and_names_one_of_two_namesakes():
    cluster = cluster_of(broadcom_host("gpu-1"), broadcom_host("gpu-2"))
    assert (
        "--by-address" not in image_check_for(cluster, Launch([], []), FabricCheckOptions()).command
    )
    for host in cluster.hosts:
        host.facts.hostname = "guest"
    text = channels("10.0.0.11") + channels("10.0.0.12", range(8)) + timed(600, 600, busbw=46)
    check = image_check_for(cluster, Launch([], []), FabricCheckOptions())
    assert "--by-address" in check.command
    with pytest.raises(Failed, match="threshold of 304: GPUDirect is off on gpu-2,"):
        check.require(text)
    for accepting in (None, FabricCheckOptions(min_busbw=40)):
        image_check_for(cluster, Launch([], []), accepting).require(text)
