import io
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.clients.ssh.openssh import ssh_command
from orchestrator.clients.ssh.remote_call import LocalShell, Remote
from orchestrator.errors import Failed
from orchestrator.models.cluster import Login
from orchestrator.node.host import file_stream
from orchestrator.runs import machines
from tests.lab.sysfs import write


def sent(source, target, names):
    stream = io.BytesIO()
    file_stream.send(str(source), file_stream.held_parts(str(target), names), stream)
    return stream.getvalue()


@given(st.lists(st.binary(max_size=300), min_size=1, max_size=3), st.integers(0, 999), st.binary())
def test_a_copy_that_broke_off_anywhere_ends_equal(contents, cut, stale):
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "a"), Path(folder, "b")
        names = [f"file {place}" for place in range(len(contents))]
        for each in (source, target):
            each.mkdir()
        for name, data in zip(names, contents, strict=True):
            (source / name).write_bytes(data)
        (target / names[-1]).write_bytes(stale)
        whole = sent(source, target, names)
        with pytest.raises(OSError):
            file_stream.receive(str(target), names, io.BytesIO(whole[: cut % len(whole)]), print)
        file_stream.receive(str(target), names, io.BytesIO(sent(source, target, names)), print)
        assert [(target / name).read_bytes() for name in names] == contents


def test_what_has_arrived_is_not_sent_again_and_damage_is_noticed(tmp_path):
    write(tmp_path / "a/weights", "x" * 10_000)
    (tmp_path / "b").mkdir()
    (tmp_path / "b/weights").write_text("x" * 9_000)
    rest = sent(tmp_path / "a", tmp_path / "b", ["weights"])
    assert 1_000 < len(rest) < 1_100
    damaged = io.BytesIO(rest.replace(b"xx", b"xy", 1))
    with pytest.raises(OSError, match="differs from the original"):
        file_stream.receive(str(tmp_path / "b"), ["weights"], damaged, print)


def test_only_the_token_gets_the_files(tmp_path):
    write(tmp_path / "a/in/weights", "numbers")
    offer = str(tmp_path / "a"), ["in/weights"], "127.0.0.1", "right"
    port = Remote(LocalShell(), python=[sys.executable]).call(file_stream.offer, *offer)
    with socket.create_connection(("127.0.0.1", port)) as stranger:
        stranger.sendall(b"wrong")
        assert stranger.recv(1) == b""
    file_stream.fetch(str(tmp_path / "b"), ["in/weights"], "127.0.0.1", port, "right")
    assert (tmp_path / "b/in/weights").read_text() == "numbers\n"


def test_a_file_that_was_pruned_meanwhile_is_named(tmp_path):
    with pytest.raises(Failed, match="gone: No such file"):
        machines.copy(machines.HERE, str(tmp_path), {"gone": 1}, machines.HERE, str(tmp_path / "b"))


def test_openssh_reads_odd_paths_and_the_jump_host_as_meant():
    jump = Login(hostname="::1", port=22, user="j", identity_files=("/k/j",))
    login = Login(hostname="127.0.0.2", port=2, user="u", identity_files=("/k/a b",), jump=jump)
    command = ssh_command(login, Path("/my state/100%"), ["true"])
    shown = subprocess.check_output([command[0], "-G", *command[1:]], text=True).splitlines()
    assert {"identityfile /k/a b", "userknownhostsfile /my state/100%", "port 2"} <= set(shown)
    assert any("-W[127.0.0.2]:2" in line and line.endswith("-- ::1") for line in shown)
