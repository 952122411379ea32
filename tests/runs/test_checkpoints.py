"""Two hosts' disks as folders here, through the functions that run on the hosts."""

import os
import pickle
import shutil
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.clients.ssh.remote_call import Here
from orchestrator.frameworks.common.model_size import count_parameters
from orchestrator.frameworks.verl.checkpoints import resume_command
from orchestrator.models.framework import Launch, Source, Step
from orchestrator.models.run_status import Attempt
from orchestrator.node.checkpoints import retention
from orchestrator.node.checkpoints.holdings import Holdings
from orchestrator.node.checkpoints.step_health import StepHealth
from orchestrator.node.host import checkpoint_files
from orchestrator.node.host.checkpoint_manifest import Manifest
from orchestrator.node.trainers import verl
from orchestrator.runs import checkpoints, disk_space, resume_point
from tests.builders import new_run


class Disk(Here):
    def __init__(self, name):
        self.folder = Path(name, "run").absolute()

    def call(self, function, _, *arguments):
        return super().call(function, str(self.folder), *arguments)


def disks(*names):
    return {name: Disk(name) for name in names}


def write_archive(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data", str(path))


def shard(host, step, rank, role="critic", ranks=2):
    return Path(host, f"run/global_step_{step}/{role}/model_world_size_{ranks}_rank_{rank}.pt")


def save(*steps, hosts="ab", ranks=2):
    for step in steps:
        for rank in range(ranks):
            for role in ("actor", "critic"):
                write_archive(shard(hosts[rank % len(hosts)], step, rank, role, ranks))
        write_archive(Path(hosts[0], f"run/global_step_{step}/data.pt"))


def record(**fields):
    history = [Attempt(job_id="a", command=[], hosts=["a", "b"], log_offset=0)]
    usual = {"fleet": "f", "hosts": ["a", "b"], "step": 10, "history": history}
    return new_run("a", **usual | fields).read()


def held(host):
    return sorted(int(path.name[12:]) for path in Path(host, "run").glob("global_step_*"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda: shard("b", 9, 1).unlink(),
        lambda: shard("b", 9, 1).write_bytes(shard("b", 9, 1).read_bytes()[:-30]),
        lambda: shard("a", 9, 0).write_bytes(b""),
        lambda: Path("a/run/global_step_9/data.pt").unlink(),
        lambda: [shutil.rmtree(f"{host}/run/global_step_9/actor") for host in "ab"],
    ],
)
def test_a_half_written_checkpoint_is_passed_over_and_set_aside(damage):
    save(3, 6, 9)
    damage()
    run = record()
    chosen = resume_point.choose(disks("a", "b"), run)
    assert [
        each.step for each in (chosen, *checkpoints.make_ready(disks("a", "b"), run, chosen))
    ] == [6, 9]
    assert held("a") == held("b") == [3, 6]
    assert (
        Path("b/run/global_step_6/data.pt").read_bytes()
        == Path("a/run/global_step_6/data.pt").read_bytes()
    )


def test_steps_are_ordered_as_numbers():
    save(9, 10)
    assert resume_point.choose(disks("a", "b"), record()).step == 10


@pytest.mark.parametrize(("lost", "known"), [("b", None), ("a", 6)])
def test_a_hosts_lost_shards_stop_the_run(lost, known):
    save(3, 6)
    for folder in Path(lost, "run").iterdir():
        shutil.rmtree(folder)
    with pytest.raises(
        resume_point.NoCheckpoint, match=f"shards of step 6 are gone from .* on {lost}"
    ):
        resume_point.choose(disks("a", "b"), record(checkpoint_step=known))


@pytest.mark.parametrize("known", [None, 6])
def test_a_folder_that_is_missing_altogether_is_waited_for(known):
    save(3, 6)
    shutil.rmtree("b")
    run = record(checkpoint_step=known, mount_points={} if known else {"b": mount_point()})
    with pytest.raises(resume_point.CheckpointUnknown, match="on b is needed"):
        resume_point.choose(disks("a", "b"), run)


def mount_point():
    return checkpoint_files.list_checkpoints(".").mount_point


def test_a_spare_takes_over_only_if_the_others_have_every_shard():
    save(3)
    run = record()
    with pytest.raises(resume_point.CheckpointUnknown, match="b is needed"):
        resume_point.choose(disks("a", "c"), run)
    save(3, hosts="a")
    assert resume_point.choose(disks("a", "c"), run).step == 3


def test_what_a_host_saved_before_the_run_went_back_is_never_mixed_in():
    save(3, hosts="a")
    save(6)
    again = Attempt(job_id="b", command=[], hosts=["a", "c"], log_offset=0, resumed_from=3)
    run = record(hosts=["a", "c"])
    run.status.history.append(again)
    chosen = resume_point.choose(disks("a", "b"), run)
    checkpoints.make_ready(disks("a", "b"), run, chosen)
    assert (chosen.step, held("b")) == (3, [3])


def test_another_world_size_is_refused():
    save(3, ranks=4)
    with pytest.raises(resume_point.NoCheckpoint, match=r"sharded for 4 GPUs.* on 2"):
        resume_point.choose(disks("a", "b"), record())


def test_a_run_starts_again_before_its_first_save_was_due():
    assert resume_point.choose(disks("a", "b"), record(step=2)) is None


@pytest.mark.parametrize("step", [3, 900])
def test_but_not_after(step):
    with pytest.raises(resume_point.NoCheckpoint, match=f"reached step {step}"):
        resume_point.choose(disks("a", "b"), record(step=step))


def test_pruning_covers_every_host_and_nothing_else():
    save(1, 2, 3, 4, 5)
    shard("b", 5, 1).unlink()
    write_archive(precious := Path("elsewhere/weights.pt"))
    Path("a/run/global_step_1/link").symlink_to(precious.parent.absolute())
    Path("a/run/global_step_0").symlink_to(precious.parent.absolute())
    write_archive(notes := Path("a/run/notes/x.pt"))
    assert checkpoints.prune(disks("a", "b"), record(), StepHealth(), set()) == 4
    assert (held("a"), held("b")) == ([0, 1, 3, 4, 5], [3, 4, 5])
    assert [each.name for each in Path("a/run/global_step_1").glob("[!.]*")] == ["link"]
    assert precious.exists() and notes.exists()
    assert not list(Path().glob("*/run/.*"))


def test_pruning_removes_only_what_the_trainer_wrote():
    run = record()
    save(2, 3)
    checkpoints.prune(disks("a", "b"), run, StepHealth(), set())
    theirs = [Path("a/run/global_step_2/merged/model.pt"), Path("a/run/global_step_1/model.pt")]
    for path in theirs:
        write_archive(path)
    Path("b/run/best").symlink_to("global_step_3/actor")
    save(4, 5)
    for _ in range(2):
        checkpoints.prune(disks("a", "b"), run, StepHealth(), set())
    assert all(path.exists() for path in theirs)
    assert not shard("a", 2, 0).exists()
    assert (held("a"), held("b")) == ([1, 2, 3, 4, 5], [3, 4, 5])


@pytest.mark.parametrize("name", ["..", "../other", "/", ".", "link"])
def test_a_host_removes_nothing_outside_the_runs_folder(name):
    Path("run").mkdir()
    Path("other").mkdir()
    Path("run/link").symlink_to("../other")
    with pytest.raises(PermissionError):
        checkpoint_files.remove("run", [name])
    assert Path("other").is_dir()


SAVES = st.tuples(
    st.integers(0, 2), st.sampled_from([True, False, None]), st.none() | st.integers(0, 3)
)


@given(st.lists(SAVES, max_size=10), st.integers(0, 3))
def test_pruning_keeps_the_newest_the_healthy_the_mirrored_and_the_best(saves, keep):
    """Each save is its number of whole copies, its health and its validation score."""
    listings = {host: checkpoint_files.Listing() for host in "ab"}
    files = ["data.pt", "actor/model_world_size_1_rank_0.pt"]
    for step, (copies, healthy, score) in enumerate(saves):
        for number, listing in enumerate(listings.values()):
            folder = f"global_step_{step}"
            listing.folders[folder] = dict.fromkeys(files, number < copies)
            listing.manifests[folder] = str(Manifest(dict.fromkeys(files, ("a",)), healthy, score))
    gone = retention.outdated(Holdings(listings, verl.find_checkpoints), keep, mirrors=True)
    left = set(range(len(saves))) - {each.step for each in gone}
    whole = [step for step, (copies, _, _) in enumerate(saves) if copies]
    healthy = [step for step in whole if saves[step][1]]
    mirrored = [step for step in whole if saves[step][0] == 2]
    scores = {n: saves[n][2] for n in whole if saves[n][2] is not None and saves[n][1] is not False}
    assert {*whole[-keep:], *healthy[-1:], *mirrored[-1:]} <= left
    assert set(range(max(whole, default=0), len(saves))) <= left
    assert max((scores[n] for n in left & scores.keys()), default=0) == max(
        scores.values(), default=0
    )
    assert not keep or len(left & set(whole)) <= keep + 5


def test_the_resume_replaces_the_users_own_start():
    command = ["python3", "-m", "verl", "trainer.resume_mode=disable", "a.b=[1,2]"]
    resumed = resume_command(command, "/c/global_step_3")
    assert [word.replace("'", "") for word in resumed[3:]] == [
        *(
            "a.b=[1,2]",
            "trainer.resume_mode=resume_path",
            "trainer.resume_from_path=/c/global_step_3",
        )
    ]


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("Qwen/Qwen2.5-7B-Instruct", 7e9),
        ("a/Qwen3-30B-A3B", 30e9),
        ("a/SmolLM2-135M", 135e6),
        ("a/Mixtral-8x7B", 56e9),
        ("gpt2", None),
    ],
)
def test_a_models_size_from_its_name(name, count):
    assert count_parameters(Source("hub", name, name)) == count


@pytest.mark.parametrize(
    ("sharing", "mirrors", "warns"), [(1, False, True), (2, False, False), (2, True, True)]
)
def test_a_disk_too_small_for_what_is_kept_is_warned_of(cli, capsys, sharing, mirrors, warns):
    cli("--version")  # sets up the progress output
    launch = Launch([], [], save_every=10, checkpoint_bytes=168 * 10**9)
    disk_space.warn_of_risks(launch, 2, {"gpu-1": 400 * 10**9}, sharing, mirrors)
    assert ("about 504 GB of each disk, and gpu-1 has 400" in capsys.readouterr().err) is warns


def test_what_the_trainer_writes_after_the_shards_is_its_own_until_the_next_step():
    run, health, unfinished = record(), StepHealth(), set()

    def prune():
        checkpoints.prune(disks("a", "b"), run, health, unfinished)

    save(3)
    prune()
    write_archive(Path("a/run/global_step_3/transfer_queue/queue.pt"))
    health.read(Step(4, {}))
    prune()
    write_archive(theirs := Path("a/run/global_step_3/merged/model.pt"))
    save(6, 9)
    prune()
    assert list(Path("a/run/global_step_3").rglob("*.pt")) == [theirs]


def test_what_a_user_added_before_there_was_a_manifest_stays():
    save(3, 6, 9)
    write_archive(theirs := Path("a/run/global_step_3/merged/model.pt"))
    os.utime(theirs, (theirs.stat().st_mtime + 3600,) * 2)
    checkpoints.prune(disks("a", "b"), record(), StepHealth(), set())
    assert list(Path("a/run/global_step_3").rglob("*.pt")) == [theirs]


def test_a_megatron_checkpoint_needs_no_tracker_once_it_was_seen_complete():
    for file in ("actor/dist_ckpt/__0_0.distcp", "data.pt"):
        for host in "ab":
            write_archive(Path(host, "run/global_step_3", file))
    for host in "ab":
        Path(host, "run/global_step_3/actor/dist_ckpt/.metadata").write_bytes(pickle.dumps({}))
    Path("a/run/latest_checkpointed_iteration.txt").write_text("3")
    run = record()
    checkpoints.prune(disks("a", "b"), run, StepHealth(), set())
    assert resume_point.choose(disks("b", "c"), run).step == 3
