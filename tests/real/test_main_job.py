"""The three commands with real Docker, Ray, verl and vLLM, through the death of a vLLM server."""

import re
import sys
from types import SimpleNamespace

import pytest

from orchestrator.models.recipe import load_recipe
from tests.conftest import CHECKOUT, shared
from tests.end_to_end.conftest import open_lab
from tests.lab.cluster import machines, wait_for
from tests.real import job, processes

pytestmark = pytest.mark.slow
IMAGE = load_recipe("ppo-gsm8k").image
GSM8K = CHECKOUT.parent / "shared/data/gsm8k"
# For each of the run's two starts. It only keeps a broken run from waiting for ever.
START_SECONDS = 1800


@pytest.fixture(scope="module")
def lab():
    assert (job.ENVIRONMENT / "installed").exists(), "run this with `make test-real`"
    with open_lab(machines(2, gpus=1), [job.PATCHES]) as lab:
        inputs = lab.start_making_inputs()
        lab.push_image(IMAGE, job.VARIABLES)
        lab.start_dstack_server()
        lab.clusterctl("fleet", "up", "gpu-1", "gpu-2")
        assert inputs.wait() == 0
        yield lab


@pytest.fixture(scope="module")
def hub_log(lab):
    file = lab.folder / "hub.log"
    serve = [sys.executable, "-m", "tests.real.hub", job.MODEL_HUB, job.MODEL, "tiny-model"]
    with file.open("w") as output:
        lab.start(*serve, env={"PYTHONPATH": str(CHECKOUT)}, stdout=output)
    wait_for(file.read_text, "the hub")
    return file


@pytest.fixture(scope="module")
def run(lab, hub_log):
    """What was seen of one run, in which a vLLM server is killed after the first checkpoint."""
    seen = SimpleNamespace(check=lab.clusterctl("rccl-check", "--json").json)
    seen.images_before = on_each_host(lab, "docker images --format '{{.Repository}}'")
    data = GSM8K if GSM8K.exists() else "problems.jsonl"
    words = ["submit", "ppo-gsm8k", "--name=real", f"--model={job.MODEL}", f"--data={data}"]
    lab.clusterctl(*words, "--detach", *job.OVERRIDES)
    lab.wait_until("real", START_SECONDS, state="running")
    seen.hub_requests_before_training = hub_log.read_text()

    wait_for_record(lab, lambda record: record["checkpoint_step"], "a checkpoint")
    seen.raylets = processes.titled("raylet")
    of_ray = processes.titled("raylet", "gcs_server", "ray::", "VLLM::")
    seen.file_limits = processes.file_limits(of_ray)
    server, _ = processes.titled("ray::vLLMHttpServer")
    seen.engine = processes.descendants(server)
    server.kill()

    wait_for_record(lab, is_sent_again, "the second attempt")
    seen.engine_at_retry = [seen.engine[each] for each in seen.engine if processes.is_alive(each)]
    seen.raylets_at_retry = processes.titled("raylet")
    seen.container_limits = on_each_host(
        lab, "docker exec $(docker ps --quiet) sh -c 'ulimit -Sn; ulimit -Hn'"
    )
    seen.container_images = on_each_host(
        lab,
        "docker inspect --format '{{.RepoDigests}}' "
        "$(docker inspect --format '{{.Image}}' $(docker ps --quiet))",
    )
    lab.wait_until("real", START_SECONDS, state="succeeded")
    seen.status = lab.clusterctl("status", "--json").json
    seen.logs = lab.clusterctl("logs").out.split("---- clusterctl: attempt 2 ----")
    return seen


def is_sent_again(record):
    return len(record["history"]) > 1 and record["history"][1]["sent"]


def wait_for_record(lab, condition, what):
    def holds():
        record = lab.record("real")
        assert not record["ended"], f"{record['events']}\n{lab.clusterctl('logs').out[-8000:]}"
        return condition(record)

    wait_for(holds, what, START_SECONDS)


def on_each_host(lab, command):
    results = [lab.ssh(name, command) for name in lab.machines]
    assert [result.returncode for result in results] == [0, 0], results
    return [result.stdout for result in results]


def by_step(log, metric):
    found = re.findall(rf" step:(\d+) - .*?\b{metric}:(?:np\.\w+\()?([^\s)]+)", log)
    return {int(step): float(value) for step, value in found}


def test_the_fabric_passed(run):
    assert (run.check["verdict"], run.check["transport"]) == ("pass", "rdma")


def test_docker_pulled_the_recipes_image_and_started_it_on_each_host(run):
    repository = IMAGE.partition(":")[0]
    for before, digests in zip(run.images_before, run.container_images, strict=True):
        assert repository not in before
        assert f"{repository}@sha256:" in digests


def test_ray_and_vllm_have_the_hard_limit_on_open_files_in_containers_with_1024(run):
    ((soft, hard),) = {tuple(map(int, limits.split())) for limits in run.container_limits}
    assert soft == 1024 < hard
    names = [name for name, _ in run.file_limits]
    assert names.count("raylet") == names.count("VLLM::EngineCore") == 2
    assert [each for each in run.file_limits if each[1] != (hard, hard)] == []


def test_the_killed_server_left_no_engine_in_the_containers_that_the_retry_reused(run):
    assert {"VLLM::EngineCore", "VLLM::Worker"} <= set(run.engine.values())
    assert run.raylets_at_retry == run.raylets
    assert run.engine_at_retry == []


def test_the_run_resumed_from_a_checkpoint_and_finished(lab, run):
    assert [run.status[key] for key in ("state", "step", "attempts")] == ["succeeded", job.STEPS, 2]
    start = lab.record("real")["history"][1]["resumed_from"]
    assert start >= 2
    assert list(by_step(run.logs[1], "actor/grad_norm")) == list(range(start + 1, job.STEPS + 1))


def test_the_prompts_were_real_gsm8k(run):
    shared("data/gsm8k")
    assert "dataset len: 7473" in run.logs[0]


def test_each_host_trained_and_saved_its_shards(lab, run):
    last = f"global_step_{job.STEPS}"
    writers = lab.writers("gpu-1", f"real/{last}")
    for part in ("actor", "critic"):
        shards = [f"{part}/model_world_size_2_rank_{rank}.pt" for rank in (0, 1)]
        assert sorted(writers[shard] for shard in shards) == [["gpu-1"], ["gpu-2"]]
        for name in lab.machines:
            assert lab.held(name, f"real/{last}", f"{part}/model_*") == shards


def test_the_trainer_and_vllm_agree_on_the_probabilities_at_every_step(run, capsys):
    first, second = (by_step(log, "training/rollout_actor_probs_pearson_corr") for log in run.logs)
    with capsys.disabled():
        print(f"\ncorrelation by step: {first}, and after the resume: {second}")
    assert {*first, *second} == set(range(1, job.STEPS + 1))
    assert all(correlation > 0.99 for correlation in [*first.values(), *second.values()])


def test_after_the_download_neither_the_start_nor_the_resume_asked_the_hub(lab, run, hub_log):
    for address in lab.addresses.values():
        download = rf"{address} GET /{job.MODEL}/resolve/\w+/model.safetensors"
        assert re.search(download, run.hub_requests_before_training)
    assert hub_log.read_text() == run.hub_requests_before_training
