"""The stream that carries a checkpoint's files from one host's folder to another's."""

import io
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.node.checkpoints import transfer
from orchestrator.node.host import checkpoint_files
from tests.conftest import CHECKOUT
from tests.lab.cluster import wait_for

FILES = {"step/data.pt": b"order", "step/actor/shard.pt": b"weights\n", "rollout/3.pt": b""}
LARGE = {"step/large.pt": random.Random(0).randbytes(2 * 2**20 + 5)}
RECEIVE = """\
import sys
from node.checkpoints import transfer
transfer.receive("target", "step", sys.stdin.buffer)
"""


@pytest.fixture(autouse=True)
def target():
    """The keeper has made the folder, by writing its manifest there."""
    Path("target/step").mkdir(parents=True)


def stream_of(files):
    for name, content in files.items():
        Path("source", name).parent.mkdir(parents=True, exist_ok=True)
        Path("source", name).write_bytes(content)
    transfer.send("source", list(files), stream := io.BytesIO())
    return stream.getvalue()


def receive(data):
    transfer.receive("target", "step", io.BytesIO(data))


def arrived():
    """With any drafts."""
    files = filter(Path.is_file, Path("target").rglob("*"))
    return {str(file.relative_to("target")): file.read_bytes() for file in files}


@pytest.fixture
def half_way():
    """A receiver's process that has a part of a file, and the rest of its stream."""
    data = stream_of(LARGE)
    # As in a container, the node code is a package of its own.
    command = [sys.executable, "-S", "-B", "-c", RECEIVE]
    env = {"PYTHONPATH": str(CHECKOUT / "orchestrator")}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdin.write(data[:-100])
        child.stdin.flush()
        wait_for(lambda: any(arrived().values()), "a draft")
        yield child, data[-100:]
        child.kill()


def test_the_files_arrive_and_replace_a_damaged_copy():
    Path("target/step/data.pt").write_bytes(b"a longer and damaged copy")
    receive(stream_of(FILES | LARGE))
    assert arrived() == FILES | LARGE


def test_a_private_file_stays_private():
    stream_of(FILES)
    Path("source/step/data.pt").chmod(0o600)
    receive(stream_of(FILES))
    for name in FILES:
        assert Path("target", name).stat().st_mode == Path("source", name).stat().st_mode


def test_a_stream_that_is_cut_anywhere_leaves_no_part_of_a_file():
    data = stream_of({"step/data.pt": b"order"})
    for length in range(1, len(data)):
        with pytest.raises(OSError, match=r"ended|differs|damaged"):
            receive(data[:length])
        assert arrived() == {}


def test_the_files_before_a_cut_are_kept():
    with pytest.raises(OSError, match="bytes early"):
        receive(stream_of(FILES | LARGE)[:-100])
    assert arrived() == FILES


def test_a_bit_that_is_flipped_anywhere_is_noticed():
    data = stream_of({"step/data.pt": b"order"})
    for at, byte in enumerate(data):
        with pytest.raises(OSError, match=r"ended|differs|damaged"):
            receive(data[:at] + bytes([byte ^ 1]) + data[at + 1 :])
        assert arrived() == {}


def test_a_file_that_changes_while_it_is_read_does_not_arrive():
    class Rewriting(io.BytesIO):
        def write(self, data):
            os.utime("source/step/data.pt", ns=(1, 1))
            return super().write(data)

    stream_of(FILES)
    with pytest.raises(OSError, match="changed while it was read"):
        transfer.send("source", ["step/data.pt"], stream := Rewriting())
    with pytest.raises(OSError, match="differs"):
        receive(stream.getvalue())
    assert arrived() == {}


def test_nothing_is_written_through_a_link_that_leaves_the_folder():
    Path("elsewhere").mkdir()
    Path("target/step/actor").symlink_to(Path("elsewhere").absolute())
    with pytest.raises(PermissionError):
        receive(stream_of(FILES))
    assert list(Path("elsewhere").iterdir()) == []


@pytest.mark.parametrize("is_saved_anew", [False, True])
def test_nothing_arrives_once_the_folder_is_set_aside(half_way, is_saved_anew):
    receiver, rest = half_way
    checkpoint_files.set_aside("target", ["step"])
    if is_saved_anew:
        Path("target/step").mkdir()
    receiver.communicate(rest)
    assert receiver.returncode == 1
    assert Path("target/step").exists() == is_saved_anew
    assert list(Path("target").rglob("*.pt")) == []


def test_the_draft_of_a_killed_receiver_is_no_shard_and_the_next_removes_it(half_way):
    receiver, _ = half_way
    receiver.kill()
    receiver.wait()
    assert len(arrived()) == 1
    assert checkpoint_files.list_checkpoints("target").folders == {"step": {}}
    receive(stream_of(FILES))
    assert arrived() == FILES


def test_the_draft_of_a_receiver_at_work_is_left_alone(half_way):
    receiver, rest = half_way
    receive(stream_of(FILES))
    receiver.communicate(rest)
    assert (receiver.returncode, arrived()) == (0, FILES | LARGE)
