"""Two hosts' disks as folders here, through the functions that run on the hosts."""

import shutil
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.clients.ssh.remote_call import Here
from orchestrator.frameworks.common.model_size import count_parameters
from orchestrator.frameworks.verl.checkpoints import resume_command
from orchestrator.models.framework import Checkpoint, Launch, Source
from orchestrator.node.host import checkpoint_files
from orchestrator.runs import checkpoints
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
    return new_run("a", **{"fleet": "f", "hosts": ["a", "b"], "step": 10, **fields}).read()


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
    chosen = checkpoints.choose(disks("a", "b"), run)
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
    assert checkpoints.choose(disks("a", "b"), record()).step == 10


@pytest.mark.parametrize(("lost", "known"), [("b", None), ("a", 6)])
def test_a_hosts_lost_shards_stop_the_run(lost, known):
    save(3, 6)
    shutil.rmtree(lost)
    with pytest.raises(
        checkpoints.NoCheckpoint, match=f"shards of step 6 are gone from .* on {lost}"
    ):
        checkpoints.choose(disks("a", "b"), record(checkpoint_step=known))


def test_a_spare_must_see_the_whole_checkpoint():
    save(3, hosts="a")
    run = record()
    with pytest.raises(checkpoints.NoCheckpoint, match="c cannot see"):
        checkpoints.choose(disks("a", "c"), run)
    Path("c").symlink_to("a")
    assert checkpoints.choose(disks("a", "c"), run).step == 3


def test_another_world_size_is_refused():
    save(3, ranks=4)
    with pytest.raises(checkpoints.NoCheckpoint, match=r"sharded for 4 GPUs.* on 2"):
        checkpoints.choose(disks("a", "b"), record())


def test_a_run_starts_again_before_its_first_save_was_due():
    assert checkpoints.choose(disks("a", "b"), record(step=2)) is None


@pytest.mark.parametrize("step", [3, 900])
def test_but_not_after(step):
    with pytest.raises(checkpoints.NoCheckpoint, match=f"reached step {step}"):
        checkpoints.choose(disks("a", "b"), record(step=step))


def test_pruning_covers_every_host_and_nothing_else():
    save(1, 2, 3, 4, 5)
    shard("b", 5, 1).unlink()
    write_archive(precious := Path("elsewhere/weights.pt"))
    Path("a/run/global_step_1/link").symlink_to(precious.parent.absolute())
    Path("a/run/global_step_0").symlink_to(precious.parent.absolute())
    write_archive(notes := Path("a/run/notes/x.pt"))
    assert checkpoints.prune(disks("a", "b"), record(), keep=2) == 4
    assert (held("a"), held("b")) == ([0, 3, 4, 5], [3, 4, 5])
    assert precious.exists() and notes.exists()
    assert not list(Path().glob("*/run/.*"))


@pytest.mark.parametrize("name", ["..", "../other", "/", ".", "link"])
def test_a_host_removes_nothing_outside_the_runs_folder(name):
    Path("run").mkdir()
    Path("other").mkdir()
    Path("run/link").symlink_to("../other")
    with pytest.raises(PermissionError):
        checkpoint_files.remove("run", [name])
    assert Path("other").is_dir()


@given(st.lists(st.booleans(), max_size=12), st.integers(0, 4))
def test_pruning_keeps_the_newest_complete_ones_and_all_after_them(complete, keep):
    found = [
        Checkpoint(n, str(n), None if whole else "torn", whole) for n, whole in enumerate(complete)
    ]
    left = [each for each in found if each not in checkpoints.outdated(found, keep)]
    whole = [each for each in found if not each.flaw]
    assert [each for each in left if not each.flaw] == whole[-keep:]
    assert all(each in left for each in found if not whole or each.step > whole[-1].step)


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


@pytest.mark.parametrize(("sharing", "warns"), [(1, True), (2, False)])
def test_a_disk_too_small_for_what_is_kept_is_warned_of(cli, capsys, sharing, warns):
    cli("--version")  # sets up the progress output
    launch = Launch([], [], save_every=10, checkpoint_bytes=168 * 10**9)
    checkpoints.warn_of_risks(launch, 2, {"gpu-1": 400 * 10**9}, sharing)
    assert ("about 504 GB of each disk, and gpu-1 has 400" in capsys.readouterr().err) is warns
