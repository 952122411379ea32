"""Exports, samples, further steps, branches and removal, on the simulated fleet."""

import json
import zipfile
from pathlib import Path

import pytest

from orchestrator.models.framework import Launch
from orchestrator.models.run import Origin, RunRecord, RunSpec
from orchestrator.models.run_status import Attempt, RunStatus
from orchestrator.provision import branch
from orchestrator.runs.machines import HERE
from orchestrator.store.runs import RunStore
from orchestrator.supervisor import verdicts
from tests.builders import new_run
from tests.fake.jobs import checkpoint_files
from tests.lab.sysfs import write
from tests.simulated.conftest import JOB, SHARED, finished, job, story, trainers

RATE = "actor_rollout_ref.actor.optim.lr"
VALIDATION = "val-core/openai/gsm8k/acc/mean@1"


@pytest.fixture
def trained(world):
    """Its checkpoints are those of steps 3, which validates best, 6 and 9."""
    world.script.writes_results = True
    world.script.metrics = {3: {VALIDATION: 0.9}, 6: {VALIDATION: 0.2}}
    world.clusterctl(*job("--skip-check"))
    return world


def weights_in(folder):
    parts = sorted(folder.glob("part-*"))
    return [zipfile.ZipFile(part).read("weights").split()[0].decode() for part in parts]


@pytest.mark.slow
def test_an_export_gathers_every_shard_and_gets_its_name_last(world):
    world.script.writes_results = True
    world.script.metrics = {3: {VALIDATION: 0.9}, 6: {VALIDATION: 0.2}}
    world.clusterctl(*job("--skip-check", "--no-mirror"))
    models = world.hosts["gpu-3"].path("/models")
    export = ["export", "--output=gpu-3:/models/a"]

    for host in world.hosts.values():
        host.memory_bytes = 10
    assert "of memory" in world.clusterctl(*export, expect=1).err
    for host in world.hosts.values():
        host.memory_bytes, host.free_bytes = 10**12, 10
    assert "its disk has 10 B free" in world.clusterctl(*export, expect=1).err
    for host in world.hosts.values():
        host.free_bytes = 10**12
    world.merger_problem = "3 weights are missing"
    assert "3 weights are missing" in world.clusterctl(*export, expect=1).err
    assert not models.exists()

    world.merger_problem = None
    done = world.clusterctl(*export, "--step=best", "--json").json
    assert (done["step"], done["path"]) == (3, "gpu-3:/models/a")
    assert weights_in(models / "a") == ["3"] * 4
    assert "validation at step 3: 0.9" in (models / "a/README.md").read_text()
    assert [path.name for path in models.iterdir()] == ["a"]
    assert not list(world.folder.glob("hosts/*/checkpoints/a/.clusterctl-export"))
    assert "exists on gpu-3" in world.clusterctl(*export, expect=2).err
    assert (
        "no complete checkpoint of step 4" in world.clusterctl("export", "--step=4", expect=2).err
    )
    assert "a whole model" in world.clusterctl("export", "--merge", expect=2).err

    world.hosts["gpu-2"].cut_off = True
    assert "step 9 is not complete without gpu-2" in world.clusterctl("export", expect=3).err


@pytest.mark.slow
def test_results_outlive_a_host_and_the_fleet(trained):
    shown = trained.clusterctl("samples", "--json").json["samples"]
    assert [each["response"] for each in shown[::7]] == ["9 19", "9 0"]
    assert len(trained.clusterctl("samples", "--step=2", "--json").json["samples"]) == 8
    whole = trained.folder.glob("hosts/*/checkpoints/a/outputs/latest-rollouts/*")
    assert [path.name for path in whole] == ["9.jsonl"]
    trained.clusterctl("report")
    assert all(f"<div>{text}</div>" in Path("a.html").read_text() for text in ("1 19", "9 0"))

    assert "\n  clusterctl export a\n" in trained.clusterctl("fleet", "down").out
    trained.hosts["gpu-1"].cut_off = True
    done = trained.clusterctl("export", "--output=host:/models/a", "--json")
    assert done.json["path"] == "gpu-2:/models/a"
    assert weights_in(trained.hosts["gpu-2"].path("/models/a")) == ["9"] * 4


@pytest.mark.slow
def test_a_finished_run_trains_further_and_its_idle_time_is_not_charged(trained):
    assert "--steps N" in trained.clusterctl("resume", expect=2).err
    assert "no further" in trained.clusterctl("resume", "--steps=9", expect=2).err
    before = trained.clusterctl("usage", "--json").json
    trained.clock.sleep(100)
    result = trained.clusterctl("resume", "--steps=12", "--json").json
    assert [result[key] for key in ("state", "step", "total_steps")] == ["succeeded", 12, 12]
    assert (trainers(trained)[-1].loaded, trainers(trained)[-1].weights) == (9, 12)
    after = trained.clusterctl("usage", "--json").json
    # The run has 4 of the fleet's 6 GPUs.
    assert 6 < (after["runs"][0]["gpu_hours"] - before["runs"][0]["gpu_hours"]) * 900 < 100
    assert after["idle_gpu_hours"] - before["idle_gpu_hours"] > 6 * 100 / 3600
    assert [list(disk["runs"]) for disk in after["disks"]] == [["a"], ["a"], []]
    trained.clusterctl("report")
    assert "resumed from step 9" in Path("a.html").read_text()


def test_a_branch_on_other_hosts_recovers_before_its_first_save_and_protects_its_parent(trained):
    words = [*job("--skip-check", "--exclude=gpu-1", f"{RATE}=5e-6", name="b"), "--detach"]
    assert "would end at step 9" in trained.clusterctl(*words, "--from=a", expect=2).err
    assert (
        "sharded for 4 GPUs" in trained.clusterctl(*words, "--from=a:3", "--nodes=1", expect=2).err
    )
    trained.missing_images.add("lab/none:1")
    write(users := trained.hosts["gpu-3"].path("/checkpoints/b/model.safetensors"), "an export")
    refused = trained.clusterctl(*words, "--from=a:3", "--image=lab/none:1", expect=2)
    assert "holds another run's files" in refused.err
    users.unlink()
    trained.clusterctl(*words, "--from=a:3", "--image=lab/none:1", expect=1)
    assert not list(trained.folder.glob("hosts/*/checkpoints/b"))
    trained.script.pause_at = 5
    trained.script.crashes = [(5, "ray.exceptions.ActorDiedError: The actor died unexpectedly")]
    trained.clusterctl(*words, "--from=a:3")
    assert "b starts from a checkpoint of a" in trained.clusterctl("rm", "a", "-y", expect=2).err
    for file in checkpoint_files(trainers(trained)[0].hosts, "/checkpoints/a/global_step_3"):
        file.unlink()
    trained.script.pause_at = None
    assert trained.clusterctl("status", "b", "--follow", "--json").json["state"] == "succeeded"
    own = trainers(trained)[1:]
    assert ([each.loaded for each in own], own[-1].weights) == ([3, 3], 9)
    assert "++actor_rollout_ref.actor.checkpoint.load_contents=[model]" in own[-1].argv

    runs = trained.clusterctl("metrics", "a", "b", "--json").json["runs"]
    assert [each["settings"] for each in runs] == [
        {RATE: "1e-6", "from": None},
        {RATE: "5e-6", "from": "a:3"},
    ]
    assert "optim.lr=5e-6" in trained.clusterctl("runs").out
    assert trained.clusterctl("metrics", "a", "b", "--csv").out.startswith("run,step,")
    assert "a has the best validation, 0.9" in trained.clusterctl("report", "a", "b").out
    assert "optim.lr" in trained.clusterctl("metrics", "a", "b").out


@pytest.mark.slow
def test_rm_asks_frees_the_gpus_and_spares_what_is_not_the_runs(trained):
    assert "never exported" in trained.clusterctl("rm", "a", expect=2).err
    trained.hosts["gpu-2"].cut_off = True
    assert "gpu-2 cannot be reached" in trained.clusterctl("rm", "a", expect=3).err
    trained.hosts["gpu-2"].cut_off = False
    write(mark := trained.hosts["gpu-2"].path("/checkpoints/a/.clusterctl-owner"), "another's")
    assert trained.containers()
    assert trained.clusterctl("rm", "a", "--yes", "--json").json["removed"] == ["a"]
    assert not trained.hosts["gpu-1"].path("/checkpoints/a").exists()
    assert mark.exists()
    trained.until(lambda: not trained.containers())
    assert trained.clusterctl("runs", "--json").json == {"runs": []}


def test_a_spare_gets_the_code_and_the_packages_of_the_first_day(world):
    write(Path("helper.py"), "first")
    recipe = {"extends": JOB[0], "files": ["helper.py"], "pip": ["sympy"], "volumes": ["/mnt/v"]}
    Path("own.yml").write_text(json.dumps(recipe))
    words = ["submit", "./own.yml", *job(SHARED, "--skip-check", "--detach")[2:]]
    words += ["+data.tool_file=/mnt/tools.yml", "+data.template_path=/workspace/t.jinja"]
    words += ["trainer.validation_data_dir=/mnt/answers"]
    world.image_paths = ["/workspace/t.jinja"]
    for host in world.hosts.values():
        host.path("/mnt/v").mkdir(parents=True)
        write(host.path("/mnt/tools.yml"), "")
    world.hosts["gpu-2"].path("/mnt/tools.yml").unlink()
    assert "neither in the image nor on gpu-2" in world.clusterctl(*words, expect=2).err
    assert world.tasks_started() == []

    write(world.hosts["gpu-2"].path("/mnt/tools.yml"), "")
    world.script.pause_at = 5
    world.clusterctl(*words)
    volumes = {each.partition(":")[0] for each in world.dstack.runs[0].config["volumes"]}
    assert {path for path in volumes if path.startswith(("/mnt", "/workspace"))} == {
        *("/mnt/answers", "/mnt/tools.yml", "/mnt/v")
    }
    world.wait_until("a", step=4, checkpoint_step=3)
    write(Path("helper.py"), "edited since")
    world.newest_version, world.hosts["gpu-2"].cut_off = "2.0", True
    world.wait_until("a", state="recovering")
    assert finished(world, repeated=[4])["hosts"] == ["gpu-1", "gpu-3"], story(world)
    cache = world.hosts["gpu-3"].path("/var/cache/clusterctl")
    assert [file.read_text() for file in cache.glob("uploads/*/files/helper.py")] == ["first\n"]
    assert (cache / "pip/runs/a").read_text() == "sympy==1.0"


def local_run(outputs_dir=False):
    """Returns its folder."""
    folder = RunStore("a").local_checkpoint_dir
    launch = Launch([], [], outputs_dir=str(folder / "outputs") if outputs_dir else None)
    spec = RunSpec(
        recipe="r", framework="verl", request="", launch=launch, checkpoint_dir=str(folder)
    )
    attempt = Attempt(job_id="a", command=[], hosts=[], log_offset=0)
    status = RunStatus(state="succeeded", history=[attempt], notified=True)
    RunStore("a").create(RunRecord(name="a", spec=spec, status=status))
    return folder


def test_rm_removes_several_runs(cli):
    for name in "abc":
        new_run(name)
    assert cli("rm", "a", "b", "--yes", "--json").json["removed"] == ["a", "b"]
    assert [each["name"] for each in cli("runs", "--json").json["runs"]] == ["c"]


def test_rm_tells_of_a_local_runs_checkpoints_within_its_own_folder(cli):
    write(local_run() / "global_step_1/data.pt", "x" * 1999)
    assert "a: 2.0 kB in" in cli("rm", "a").err
    assert cli("rm", "a", "--yes").status == 0
    assert not RunStore("a").folder.exists()


@pytest.mark.slow
def test_a_branch_that_has_no_step_left_to_train_is_no_success(trained):
    words = [
        word for word in job("--skip-check", "--from=a", name="b") if "training_steps" not in word
    ]
    with RunStore("a").editing() as record:
        record.spec.launch.command[:] = [
            word for word in record.spec.launch.command if "training_steps" not in word
        ]
        record.spec.launch.command[:] = [
            "trainer.total_epochs=15" if "total_epochs" in word else word
            for word in record.spec.launch.command
        ]
    assert "would end at step 9" in trained.clusterctl(*words, "--dry-run", expect=2).err
    record.spec = record.spec.model_copy(update={"origin": Origin.of(record, 9)})
    assert verdicts.of_clean_exit(record, None)[0] == "failed"


@pytest.mark.slow
def test_a_branch_of_an_unsaved_branch_is_compared_with_the_run_that_saved(trained):
    record = RunStore("a").read()
    first = Origin.of(record, 3).model_copy(update={"command": ["the grandparent's"]})
    record.spec = record.spec.model_copy(update={"origin": first})
    assert Origin.of(record, 3).command == first.command != Origin.of(record, 6).command


@pytest.mark.slow
def test_a_download_replaces_only_what_it_brought_itself(cli):
    outputs = local_run(outputs_dir=True) / "outputs"
    write(outputs / "README.md", "the trainer's")
    write(Path("README.md"), "mine")
    assert "README.md" in cli("download", "--output=.").err
    assert Path("README.md").read_text() == "mine\n"
    for text in ("first", "second"):
        write(outputs / "README.md", text)
        assert cli("download").status == 0
        assert Path("a/README.md").read_text() == f"{text}\n"


def test_a_branch_takes_a_checkpoint_whose_files_name_no_ranks(cli):
    """As verl writes it with Megatron. Only the parent's folder says that it was finished."""
    parent = local_run()
    for name in ("global_step_2/actor/dist_ckpt/common.pt", "global_step_2/data.pt"):
        (parent / name).parent.mkdir(parents=True, exist_ok=True)
        zipfile.ZipFile(parent / name, "w").close()
    write(parent / "latest_checkpointed_iteration.txt", "2")
    record = RunStore("a").read()
    own = {"origin": Origin.of(record, 2), "checkpoint_dir": str(Path("b").resolve())}
    child = RunRecord(name="b", spec=record.spec.model_copy(update=own))
    assert branch.seed(child, {HERE.name: HERE}).step == 2
