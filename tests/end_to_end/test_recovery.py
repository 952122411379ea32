"""Faults in a run on two of three hosts, with real dstack and Ray and a scripted trainer."""

import contextlib
import json
import re
import signal
import sys
import time

import pytest

from tests.end_to_end.conftest import open_lab
from tests.lab.cluster import machines, scripted_arguments, wait_for

pytestmark = pytest.mark.slow
STEPS = 12
WEBHOOK = """\
import http.server, pathlib
class Hook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        pathlib.Path("posted.json").write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(204)
        self.end_headers()
http.server.HTTPServer(("127.0.0.1", 8099), Hook).handle_request()
"""


@pytest.fixture(scope="module")
def lab():
    with open_lab(machines(3, gpus=1)) as lab:
        lab.make_scripted_inputs()
        lab.start_dstack_server()
        lab.clusterctl("fleet", "up", *lab.machines, "--checkpoint-dir=/shared/checkpoints")
        yield lab


@pytest.fixture(autouse=True)
def leave_no_run(lab):
    yield
    lab.run("clusterctl", "stop")
    lab.run("clusterctl", "doctor")  # which returns a host that was cut off to service


def submit(lab, name, *words, check_image=False, **options):
    job = scripted_arguments(STEPS, check_image)
    return lab.clusterctl("submit", *job, "--nodes=2", f"--name={name}", *words, **options)


@contextlib.contextmanager
def paused_after_step_7(lab, name, *words):
    """The last checkpoint is then that of step 6."""
    with lab.fault(None, "pause", 8):
        submit(lab, name, "--detach", *words)
        lab.wait_until(name, step=7, checkpoint_step=6)
        yield


def finished(lab, name, repeated):
    """The run's result, once it is known to have taken these steps twice and all others once."""
    result = lab.clusterctl("status", name, "--follow", "--json").json
    assert (result["state"], result["step"]) == ("succeeded", STEPS)
    logged = re.findall(r"step:(\d+) - weights:(\d+)", lab.clusterctl("logs", name).out)
    assert sorted(int(step) for step, _ in logged) == sorted([*range(1, STEPS + 1), *repeated])
    assert all(step == weights for step, weights in logged)
    return result


def story(result):
    return " | ".join(event["message"] for event in result["events"])


@pytest.mark.thorough
def test_a_kill_in_the_middle_of_a_save(lab):
    with lab.fault(None, "slow-save", 9):
        submitted = submit(lab, "save", "--detach")
        wait_for(lambda: "half-way through a save" in lab.clusterctl("logs").out, "the save")
    lab.signal("ray::Worker", signal.SIGKILL, "gpu-2")
    result = finished(lab, "save", repeated=[7, 8])
    assert "which the hosts share" in submitted.err
    assert "skipping the checkpoint of step 9" in story(result)
    assert "the cluster is still up" in story(result)
    assert "training has continued from step 6" in story(result)
    kept = sorted(path.name for path in (lab.folder / "shared/checkpoints/save").iterdir())
    assert kept == [".clusterctl-owner", "global_step_12", "global_step_9", "outputs"]
    # The metrics run on across the restart.
    steps = lab.clusterctl("metrics", "save", "--json").json["steps"]
    assert [each["metrics"]["weights"] for each in steps] == list(range(1, STEPS + 1))
    assert 0 < lab.clusterctl("report", "save", "--json").json["goodput"] < 1
    assert "tasks/amd-fleet-ray.dstack.yml" in (lab.work / "save.html").read_text()


@pytest.mark.thorough
def test_the_supervisor_killed_and_then_the_dstack_server_restarted(lab):
    with paused_after_step_7(lab, "orphan"):
        lab.signal("supervisor orphan", signal.SIGKILL)
        both = [lab.start_clusterctl("status", "--json") for _ in range(2)]
        results = [json.loads(each.communicate()[0]) for each in both]
        assert [(each["state"], each["step"]) for each in results] == [("running", 7)] * 2
        wait_for(lambda: len(lab.running("supervisor orphan")) == 1, "one supervisor")
        gpus = [{"percent": 40, "memory_bytes": 3 << 30}]
        nodes = [{"host": host, "gpus": gpus} for host in ("gpu-1", "gpu-2")]
        assert lab.clusterctl("status", "--json").json["nodes"] == nodes
        lab.signal("quick_server.py", signal.SIGKILL)
        lab.start_dstack_server()
        assert "is under way" in submit(lab, "second", "--no-queue", expect=2).err
        lab.signal("supervisor orphan", signal.SIGKILL)
    # It trains to its end with no one watching.
    wait_for(lambda: not lab.running("scripted/trainer.py"), "the job's end")
    assert finished(lab, "orphan", repeated=[])["attempts"] == 1


@pytest.mark.thorough
def test_losing_this_machines_own_connection_restarts_nothing(lab):
    with paused_after_step_7(lab, "offline"), lab.offline():
        lab.wait_until("offline", out_of_contact=True)
        time.sleep(20)  # longer than a lost host takes to be noticed
    assert finished(lab, "offline", repeated=[])["attempts"] == 1


@pytest.mark.thorough
def test_what_a_retry_cannot_fix_stops_at_once_and_can_be_resumed(lab):
    with lab.fault(None, "out-of-memory", 5):
        failed = submit(lab, "oom", "--json", expect=1).json
    assert (failed["attempts"], failed["findings"][0]["category"]) == (1, "gpu-oom")
    assert "sharded for 2 GPUs" in lab.clusterctl("resume", "--nodes=3", expect=2).err
    with lab.fault(None, "crash", 8):
        bounded = lab.clusterctl("resume", "--retries=1", "--json", expect=1).json
    assert "1 restarts in a row reached no new checkpoint" in bounded["reason"]
    with lab.fault(None, "forgets", "all"), lab.fault(None, "pause", 2):
        forgot = lab.clusterctl("resume", "--json", expect=1).json
    assert "told to continue from step 6 and reports step 1" in forgot["reason"]
    lab.clusterctl("resume")
    finished(lab, "oom", repeated=[1, 4, 7, 7])


@pytest.mark.thorough
def test_a_frozen_worker(lab):
    with paused_after_step_7(lab, "frozen", "--step-timeout=10"):
        lab.signal("ray::Worker", signal.SIGSTOP, "gpu-2")
    assert "the trainer hangs: no step after 7" in story(finished(lab, "frozen", repeated=[7]))


@pytest.mark.thorough
def test_the_ray_head_killed(lab):
    with paused_after_step_7(lab, "head"):
        lab.signal("gcs/gcs_server", signal.SIGKILL)
        lab.wait_until("head", state="recovering")
    assert "starting the cluster again" in story(finished(lab, "head", repeated=[7]))


@pytest.mark.thorough
def test_on_per_host_disks_the_run_waits_for_its_host_and_outlives_a_kill_while_it_recovers(lab):
    unmirrored = ["--checkpoint-dir=/checkpoints", "--no-mirror"]
    with paused_after_step_7(lab, "waits", *unmirrored), lab.cut_off("gpu-2"):
        wait_for(lambda: "gpu-2 is needed" in story(lab.record("waits")), "the wait", 300)
    wait_for(lambda: "starting the cluster again" in story(lab.record("waits")), "the host", 400)
    wait_for(lambda: lab.running("gcs/gcs_server"), "Ray")
    lab.signal("supervisor waits", signal.SIGKILL)
    assert finished(lab, "waits", repeated=[7])["hosts"] == ["gpu-1", "gpu-2"]


@contextlib.contextmanager
def control_processes_frozen(lab):
    processes = ("orchestrator.supervisor", "quick_server.py")
    for words in processes:
        lab.signal(words, signal.SIGSTOP)
    try:
        yield
    finally:
        lab.wake(*processes)


def both_hosts_hold_just(lab, name, steps):
    files = ["actor/model_world_size_2_rank_0.pt", "actor/model_world_size_2_rank_1.pt", "data.pt"]
    folders = [f"global_step_{step}" for step in steps]
    return all(
        lab.held(host, name, "*global_step*") == folders
        and all(lab.held(host, name, f"{folder}/{file}") for folder in folders for file in files)
        for host in ("gpu-1", "gpu-2")
    )


def test_own_disks_are_mirrored_unwatched_a_spare_takes_over_and_the_gpus_are_released(lab):
    hook = lab.start(sys.executable, "-c", WEBHOOK)
    words = ["--idle-timeout=1", "--on-finish=http://127.0.0.1:8099/secret-path"]
    with contextlib.ExitStack() as cut:
        with lab.fault(None, "pause", 5) as pause_at:
            submit(
                lab, "spare", "--detach", "--checkpoint-dir=/checkpoints", *words, check_image=True
            )
            lab.wait_until("spare", step=4, mirrored_step=3)
            with control_processes_frozen(lab):
                pause_at(11)
                wait_for(lambda: both_hosts_hold_just(lab, "spare", [6, 9]), "the keeper's work")
                assert lab.record("spare")["step"] == 4
            lab.wait_until("spare", step=10, mirrored_step=9)
            cut.enter_context(lab.cut_off("gpu-2"))
            lab.wait_until("spare", state="recovering")
        result = finished(lab, "spare", repeated=[10])
    assert "gpu-2 is lost" in story(result)
    assert (result["hosts"], result["attempts"]) == (["gpu-1", "gpu-3"], 2)
    hook.wait(60)
    assert json.loads((lab.work / "posted.json").read_text())["state"] == "succeeded"
    wait_for(lambda: not lab.running("orchestrator.supervisor"), "the supervisors to leave")
    assert lab.clusterctl("ray", "status", "--json").json["state"] == "down"
    holders = lab.run("grep", "-rl", "secret-path", lab.home, lab.work).stdout.split()
    assert [path.rpartition("/")[2] for path in holders] == ["webhook"]
