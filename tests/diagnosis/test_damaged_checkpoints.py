"""The real readers, on damaged files. Only `checkpoint-corrupt` takes a run to an earlier step."""

import logging
import random
import sys
import traceback
import types
import zipfile

import pytest

from orchestrator.diagnosis.causes import diagnose_text
from orchestrator.diagnosis.signatures import signatures
from tests.diagnosis.test_signatures import phrases_in

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

# What pickle makes of other bytes: no such opcode, an empty stack in three ways, a negative length,
# no such memo, and text that is not UTF-8.
NOT_A_PICKLE = [b"\xcd", b"\x85", b"R", b"t", b"\x8b\xff\xff\xff\xff", b"h\xad", b"X\1\0\0\0\xaf"]


@pytest.fixture
def readers(tmp_path):
    """Each reader's whole file, and the call that loads it."""
    import safetensors.torch
    import torch
    import torch.distributed.checkpoint as dcp

    state = {f"layers.{n}.weight": torch.arange(2000.0) + n for n in range(4)}
    pickled, safe, sharded = tmp_path / "model.pt", tmp_path / "model.safetensors", tmp_path / "dcp"
    torch.save(state, pickled)
    safetensors.torch.save_file(state, safe)
    dcp.save(state, checkpoint_id=sharded)

    def unzip():
        with zipfile.ZipFile(pickled) as archive:
            return [archive.read(name) for name in archive.namelist()]

    return {
        "torch": (pickled, lambda: torch.load(pickled, weights_only=False)),
        "weights only": (pickled, lambda: torch.load(pickled, weights_only=True)),
        "zipfile": (pickled, unzip),
        "safetensors": (safe, lambda: safetensors.torch.load_file(safe)),
        "DCP metadata": (sharded / ".metadata", lambda: dcp.load(state, checkpoint_id=sharded)),
        "DCP reader": (sharded / ".metadata", dcp.FileSystemReader(sharded).read_metadata),
        "DCP shard": (sharded / "__0_0.distcp", lambda: dcp.load(state, checkpoint_id=sharded)),
    }


def overwritten(whole, at, new):
    return whole[:at] + new + whole[at + len(new) :]


def damaged(whole):
    """Cut short, with zeros where blocks never reached the disk, or with another file's bytes."""
    for at in (0, 10, *random.Random(0).sample(range(len(whole)), 8)):
        yield whole[:at]
        yield overwritten(whole, at, bytes(len(whole) - at))
    yield overwritten(whole, 0, bytes(512))
    # The start of the file, that of the pickle in it, and torch's record of the byte order.
    for at in sorted({0, whole.find(b"\x80\x02"), whole.find(b"little")} - {-1}):
        yield overwritten(whole, at, bytes(4))
        yield from (overwritten(whole, at, each) for each in NOT_A_PICKLE)
    yield whole.replace(b"torch.distributed", b"to\0\0\0\0distributed", 1)


def error_of(load):
    from torch.distributed.checkpoint import CheckpointException

    try:
        load()
    except (Exception, CheckpointException):
        return traceback.format_exc()
    return None


def finding(log):
    return [(each.category, each.retryable) for each in diagnose_text(log)[:1]]


def test_a_damaged_file_is_a_corrupt_checkpoint(readers, caplog):
    # DCP logs the first error too, but a log's excerpt may have only the last.
    caplog.set_level(logging.CRITICAL, "torch.distributed.checkpoint.state_dict_loader")
    wrong, phrases = set(), set()
    for name, (path, load) in readers.items():
        whole, logs = path.read_bytes(), []
        for content in damaged(whole):
            path.write_bytes(content)
            logs += filter(None, [error_of(load)])
        path.write_bytes(whole)
        assert len(logs) >= 10, name
        for log in logs:
            phrases |= phrases_in(log)
            if (found := finding(log)) != [("checkpoint-corrupt", True)]:
                wrong.add((name, str(found), log.strip().splitlines()[-1]))
    assert sorted(wrong) == []
    entries = (each for each in signatures() if each.category == "checkpoint-corrupt")
    assert {phrase for each in entries for phrase in each.phrases} - phrases == set()


def test_a_missing_file_is_not(readers):
    for path in {path for path, _ in readers.values()}:
        path.unlink()
    for name, (_, load) in readers.items():
        assert finding(error_of(load))[0][0] in ("model-files", "file-missing"), name


class Scheduler:
    def __init__(self):
        self.step = 1

    def __setstate__(self, state):
        self.step = state["last_epoch"]


@pytest.mark.parametrize("reader", ["torch", "weights only"])
@pytest.mark.parametrize("change", ["none", "module", "class"])
def test_a_whole_file_from_other_code_is_not(readers, monkeypatch, reader, change):
    """An earlier checkpoint would fail in the same way."""
    import torch

    path, load = readers[reader]
    torch.save({"scheduler": Scheduler()}, path)
    if change != "none":
        module = None if change == "module" else types.ModuleType(__name__)
        monkeypatch.setitem(sys.modules, __name__, module)
    assert finding(error_of(load))[0][0] != "checkpoint-corrupt"
