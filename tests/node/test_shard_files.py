"""A checkpoint's files, as torch and safetensors write them, judged without either."""

import os
import pickle
import shutil
from pathlib import Path

import pytest

from orchestrator.node.checkpoints.holdings import Holdings
from orchestrator.node.host.checkpoint_files import list_checkpoints
from orchestrator.node.host.shard_files import is_whole, shards_named_by
from orchestrator.node.trainers import slime, veomni

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
# By trainer: the checkpoint's folder, and the file that torch.save adds to it.
LAYOUTS = {
    veomni: ("global_step_4", "global_step_4/extra_state/extra_state_rank_0.pt"),
    slime: ("iter_0000003", "rollout/global_dataset_state_dict_3.pt"),
}
each_trainer = pytest.mark.parametrize("trainer", LAYOUTS, ids=["veomni", "slime"])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    import safetensors.torch
    import torch
    import torch.distributed.checkpoint as dcp

    folder = tmp_path_factory.mktemp("saved")
    tensors = {"first": torch.arange(300.0), "second": torch.ones(7, 9, dtype=torch.bfloat16)}
    torch.save(tensors, folder / "state.pt")
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    # Each thread writes a file of its own, as each rank does.
    writer = dcp.FileSystemWriter(folder / "dcp", thread_count=2)
    dcp.save({"model": tensors, "step": 4}, storage_writer=writer, no_dist=True)
    return folder


def write_checkpoint(saved, trainer, host):
    folder, state = (Path(host, name) for name in LAYOUTS[trainer])
    shutil.copytree(saved / "dcp", folder)
    state.parent.mkdir(exist_ok=True)
    shutil.copy(saved / "state.pt", state)
    return folder


def flaw(trainer, *hosts):
    listings = {host: list_checkpoints(host) for host in hosts}
    (checkpoint,) = Holdings(listings, trainer.find_checkpoints).checkpoints
    assert checkpoint.step == 4
    return checkpoint.flaw


@pytest.mark.slow
@pytest.mark.parametrize("name", ["state.pt", "model.safetensors", "dcp/.metadata"])
def test_a_file_is_whole_at_its_full_length_and_at_no_other(saved, name):
    file = Path(shutil.copy(saved / name, "."))
    full, whole_at = file.stat().st_size, []
    for size in range(full, -1, -1):
        os.truncate(file, size)
        whole_at += [size] * is_whole(file, size)
    assert whole_at == [full]


@pytest.mark.slow
def test_the_metadata_names_each_shard_with_its_size(saved):
    sizes = {file.name: file.stat().st_size for file in saved.glob("dcp/*.distcp")}
    assert len(sizes) == 2
    assert shards_named_by(saved / "dcp/.metadata") == sizes


@pytest.mark.slow
@each_trainer
@pytest.mark.parametrize("shard", ["__0_0.distcp", "__0_1.distcp"])
def test_a_short_or_deleted_shard_makes_a_checkpoint_incomplete(saved, trainer, shard):
    file = write_checkpoint(saved, trainer, "host") / shard
    assert flaw(trainer, "host") is None
    os.truncate(file, file.stat().st_size - 1)
    assert flaw(trainer, "host") == f"it lacks a whole {shard}"
    file.unlink()
    assert flaw(trainer, "host") == f"it lacks a whole {shard}"


@pytest.mark.slow
@each_trainer
def test_the_metadata_on_one_host_judges_a_shard_on_another(saved, trainer):
    folder = write_checkpoint(saved, trainer, "first")
    (other := Path("second", folder.name)).mkdir(parents=True)
    shard = (folder / "__0_1.distcp").rename(other / "__0_1.distcp")
    assert flaw(trainer, "first", "second") is None
    assert flaw(trainer, "first") == "it lacks a whole __0_1.distcp"
    os.truncate(shard, 10)
    assert flaw(trainer, "first", "second") == "it lacks a whole __0_1.distcp"


class Calls:
    def __init__(self, function, *arguments):
        self.call = (function, arguments)

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize(
    "call",
    [Calls(os.mkdir, "ran"), Calls(exec, "open('ran', 'w').close()")],
    ids=["mkdir", "exec"],
)
def test_a_hostile_pickle_runs_nothing(call, protocol):
    (file := Path(".metadata")).write_bytes(pickle.dumps(call, protocol))
    assert is_whole(file, file.stat().st_size)
    assert shards_named_by(file) == {}
    assert not Path("ran").exists()
    pickle.loads(file.read_bytes())
    assert Path("ran").exists()


def test_a_hostile_pickle_imports_nothing(monkeypatch):
    Path("planted.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    Path(".metadata").write_bytes(b"cplanted\nanything\n.")
    assert shards_named_by(Path(".metadata")) == {}
    assert not Path("ran").exists()
