"""The three commands, with real verl training across two hosts."""

import filecmp
import re
import signal
import sys

import psutil
import pytest

from orchestrator.diagnosis.causes import diagnose_text
from tests.conftest import CHECKOUT, Result, shared
from tests.diagnosis.test_causes import categories, corpus_cases
from tests.end_to_end.conftest import open_lab
from tests.lab.cluster import cpu_arguments, machines

pytestmark = pytest.mark.slow
SECRET = "hf_not-a-real-token-4f1c"
GSM8K = CHECKOUT.parent / "shared/data/gsm8k"
SLEEP = ("ray", "shell", "ray", "job", "submit", "--no-wait", "--submission-id=own", "--")


@pytest.fixture(scope="module")
def lab():
    with open_lab(machines(2, gpus=1)) as lab:
        inputs = lab.start_making_inputs()
        lab.start_dstack_server()
        lab.clusterctl("fleet", "up", "gpu-1", "gpu-2")
        assert inputs.wait() == 0
        yield lab


@pytest.fixture(scope="module")
def trained(lab):
    """A submit that is interrupted and then repeated, while its trainer is killed and moved."""
    check = lab.clusterctl("rccl-check", "--json").json
    data = GSM8K if GSM8K.exists() else "problems.jsonl"
    words = ["submit", "ppo-gsm8k", "--name=first", "--model=tiny-model", f"--data={data}"]
    words += [*cpu_arguments("ppo-gsm8k", hosts=2), "trainer.save_freq=2", "--keep-checkpoints=1"]
    env = {"HF_TOKEN": SECRET}
    with lab.fault(None, "driver", lab.addresses["gpu-1"]):
        submit = lab.start_clusterctl(*words, env=env)
        progress = ""
        for line in submit.stderr:
            progress += line
            if line.startswith("job submitted"):
                break
        assert "job submitted" in progress, progress
        processes = lab.processes()
        psutil.Process(submit.pid).children()[0].send_signal(signal.SIGINT)
        detached = submit.communicate()
        again = lab.start_clusterctl(*words, "--json", env=env)
        lab.wait_until("first", seconds=600, checkpoint_step=2)
    with lab.fault(None, "driver", lab.addresses["gpu-2"]):
        lab.signal("ray::TaskRunner", signal.SIGKILL, "gpu-1")
        output = again.communicate(timeout=900)
    return {
        "check": check,
        "progress": progress,
        "processes": processes,
        "detached": (submit.returncode, *detached),
        "again": Result(again.returncode, *output),
        **look_at_the_cluster(lab),
    }


def look_at_the_cluster(lab):
    """Now, since other fixtures go on to use it and to take it down."""

    def on_each(command):
        return {name: lab.ssh(name, command).stdout for name in lab.machines}

    limits = "prlimit --nofile --noheadings --output SOFT,HARD --pid "
    init = "$(docker inspect --format '{{.State.Pid}}' $(docker ps --quiet))"
    status = "curl --silent --output /dev/null --write-out '%{http_code}' "
    page = lab.clusterctl("ui", "--json").json["metrics"]
    return {
        "runs": lab.clusterctl("runs", "--json").json["runs"],
        "log": lab.clusterctl("logs").out,
        "task_log": lab.clusterctl("dstack", "logs", "amd-fleet-ray").out,
        "page": (page, lab.run("curl", "--silent", "--fail", page).returncode),
        "raylet_env": on_each("tr '\\0' '\\n' </proc/$(pgrep -x raylet)/environ"),
        "init_limits": on_each(limits + init),
        "raylet_limits": on_each(limits + "$(pgrep -x raylet)"),
        "shm_devices": on_each(f"stat --format %d /dev/shm /proc/{init}/root/dev/shm"),
        "on_loopback": on_each(status + "http://127.0.0.1:8265/api/jobs/"),
        "from_outside": [
            lab.run("curl", "--silent", f"http://{address}:8265").returncode
            for address in lab.addresses.values()
        ],
    }


@pytest.fixture(scope="module")
def next_jobs(lab, trained):
    """Two that fail. After the first, the image check is no longer taken as passed."""
    words = ["submit", "ppo-gsm8k", "--model=tiny-model", "--data=problems.jsonl"]
    words += cpu_arguments("ppo-gsm8k", 2)
    options = {"expect": 1, "env": {"HF_TOKEN": SECRET}}
    of_another_release = "critic.model.fsdp_config.param_offload=False"
    unknown_key = lab.clusterctl(*words, of_another_release, **options)
    with lab.fault("gpu-2", "image-provider"):
        return {"unknown_key": unknown_key, "tcp": lab.clusterctl(*words, "--json", **options).json}


def test_the_gate_reuses_the_pass(trained):
    assert (trained["check"]["verdict"], trained["check"]["transport"]) == ("pass", "rdma")
    assert "the hosts are unchanged" in trained["progress"]
    assert "amd-fleet-rccl" not in trained["progress"]


def test_ctrl_c_detaches_and_the_same_command_follows_the_run_to_its_end(lab, trained):
    status, _, err = trained["detached"]
    assert status == 130
    assert "detached from first" in err
    result = trained["again"].json
    assert [result[key] for key in ("name", "state", "step", "attempts")] == [
        *("first", "succeeded", 4, 2)
    ]
    assert "step 4/4  reward" in trained["again"].err
    assert [run["name"] for run in trained["runs"]] == ["first"]


def test_each_host_trained_and_saved_its_shard_and_has_a_copy_of_the_other(lab, trained):
    writers = lab.writers("gpu-1", "first/global_step_4")
    for part in ("actor", "critic"):
        shards = [f"{part}/model_world_size_2_rank_{rank}.pt" for rank in (0, 1)]
        assert sorted(writers[shard] for shard in shards) == [["gpu-1"], ["gpu-2"]]
    folders = [lab.host_folder(name) / "checkpoints/first/global_step_4" for name in lab.machines]
    assert filecmp.cmpfiles(*folders, writers, shallow=False) == (list(writers), [], [])


def test_the_prompts_were_real_gsm8k(lab, trained):
    shared("data/gsm8k")
    assert "dataset len: 7473" in trained["log"]


def test_the_killed_trainer_continued_from_per_host_disks_with_its_driver_moved(lab, trained):
    assert "on each host's own disk" in trained["progress"]
    assert "training has continued from step 2" in trained["again"].err
    _, _, second = trained["log"].partition("---- clusterctl: attempt 2")
    assert re.findall(r" step:(\d) - ", second) == ["3", "4"]
    assert "No dataloader state" not in second
    # Only the driver writes this file, and pruning has left one folder on each host.
    assert lab.writers("gpu-1", "first/global_step_4")["data.pt"] == ["gpu-2"]
    for name in lab.machines:
        assert lab.held(name, "first", "*global_step*") == ["global_step_4"]


def test_ui_gives_the_metrics_page(lab, trained):
    page, status = trained["page"]
    assert (page.startswith("http://127.0.0.1:3000/projects/main/runs/"), status) == (True, 0)


def test_ray_workers_have_their_own_hosts_settings_and_the_secret(lab, trained):
    for name, machine in lab.machines.items():
        raylet = trained["raylet_env"][name]
        env = dict(line.split("=", 1) for line in raylet.splitlines() if "=" in line)
        assert env["NCCL_IB_HCA"] == f"={machine.rails[0]}"
        assert env["NCCL_SOCKET_IFNAME"] == machine.front_end
        assert env["LD_PRELOAD"] == "/mnt/host/usr/local/lib/libbnxt_re-rdmav34.so"
        assert env["HF_TOKEN"] == SECRET
        assert not {"ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"} & set(env)
        assert not {"NCCL_NET", "HSA_OVERRIDE_GFX_VERSION"} & set(env)


def test_ray_has_the_hard_limit_on_open_files_and_the_hosts_shared_memory(lab, trained):
    for name in lab.machines:
        soft, hard = trained["init_limits"][name].split()
        assert (soft, trained["raylet_limits"][name].split()) == ("1024", [hard] * 2)
        devices = trained["shm_devices"][name].split()
        assert devices == [devices[0]] * 2


def test_the_secret_is_in_no_file_log_or_command_line(lab, trained):
    assert SECRET not in "".join([*trained["processes"], trained["progress"]])
    assert lab.run("grep", "-rl", SECRET, lab.work, lab.home).stdout == ""
    assert SECRET not in trained["task_log"]


def test_the_dashboard_is_on_loopback_and_wants_the_token(lab, trained):
    assert sorted(trained["on_loopback"].values()) == ["000", "401"]
    assert trained["from_outside"] == [7, 7]


def test_a_key_that_the_images_verl_lacks_stops_the_job_on_the_reused_cluster(next_jobs):
    refused = next_jobs["unknown_key"]
    assert "reusing the cluster" in refused.err
    assert "verl 0.9.1 in this image refuses the command" in refused.out


def test_the_training_image_was_proved(trained):
    assert "an all-reduce in the training image is correct over gloo" in trained["progress"]


def test_a_training_image_that_falls_back_to_tcp_stops_the_job(next_jobs):
    result = next_jobs["tcp"]
    assert "no usable RDMA device on gpu-2" in result["reason"]
    causes = [each["category"] for each in result["findings"]]
    assert causes == ["socket-fallback", "verbs-abi-mismatch"]


def test_a_real_verl_log_has_no_finding_and_hides_no_corpus_case(lab, trained):
    log = trained["log"].partition("attempt 2 ----")[2].splitlines(keepends=True)
    assert categories("".join(log)) == []
    first_step = next(at for at, line in enumerate(log) if " step:3 - " in line)
    early = first_step // 2
    finish = next(at for at, line in enumerate(log) if "Final validation metrics" in line)
    for text, category in corpus_cases():
        for at, end in ((early, first_step), (finish, finish)):
            assert categories("".join([*log[:at], text, "\n", *log[at:end]]))[0] == category
        # Once training has finished, only reports of a peer's exit are no failure.
        if diagnose_text(text)[0].rank not in ("lost-contact", "consequence"):
            assert categories("".join([*log[:-3], text, "\n", *log[-3:]]))[0] == category
        # With both steps after it, the message is no cause of a failure.
        outlived = diagnose_text("".join([*log[:early], text, "\n", *log[early:]]))
        assert {each.rank for each in outlived} <= {"fallback", "warning"}, category


def test_fleet_down_spares_a_running_job_unless_forced_and_then_leaves_nothing(lab, next_jobs):
    lab.clusterctl(*SLEEP, sys.executable, "-c", "import time; time.sleep(600)")
    status = lab.clusterctl("ray", "status", "--json").json
    assert (status["gpus"], status["jobs"], status["token_auth"]) == (2, ["own"], True)
    assert "the job own is running" in lab.clusterctl("fleet", "down", expect=2).err
    lab.clusterctl("fleet", "down", "--force")
    assert (
        lab.running("ray", "orchestrator.supervisor", "shim.py", "runner.py", "clusterctl", "ssh ")
        == []
    )
    assert lab.clusterctl("status", "first", "--json").json["state"] == "succeeded"
