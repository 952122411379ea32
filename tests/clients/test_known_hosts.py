"""Host keys, looked up by the real ssh-keygen."""

import subprocess
from pathlib import Path

import paramiko
import pytest

from orchestrator.clients.ssh.known_hosts import HostKeys
from orchestrator.errors import Unreachable
from orchestrator.models.cluster import Login
from tests.lab.sysfs import write

KEY, OTHER = paramiko.ECDSAKey.generate(), paramiko.ECDSAKey.generate()
OWN = Path("own_known_hosts")


def users_file(text):
    keys = {"KEY": KEY, "OTHER": OTHER}
    lines = text.format(**{n: f"{key.get_name()} {key.get_base64()}" for n, key in keys.items()})
    write(Path.home() / ".ssh/known_hosts", lines + "\n")


def verify(key=KEY, port=22):
    login = Login(hostname="gpu-1", user="root", port=port, identity_files=("key",))
    HostKeys(OWN, login).verify(key)


@pytest.mark.parametrize(
    "text",
    [
        "gpu-1 {KEY} a comment",
        "gpu-1 {OTHER}\ngpu-* {KEY}",
        "gpu-*,!gpu-1 {OTHER}",
        "gpu-10 {OTHER}\n[gpu-1]:2222 {OTHER}",
        "@cert-authority gpu-* {OTHER}",
        "@revoked * {OTHER}",
        "# gpu-1 {OTHER}\ngpu-1\n|1|damaged {OTHER}",
    ],
)
def test_a_key_that_nothing_contradicts_is_accepted_and_remembered(text):
    users_file(text)
    verify()
    verify()
    assert OWN.read_text() == f"gpu-1 {KEY.get_name()} {KEY.get_base64()}\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gpu-1 {OTHER}", "has changed"),
        ("gpu-* {OTHER}", "has changed"),
        ("head,gpu-? {OTHER}", "has changed"),
        ("@revoked * {KEY}", "is revoked"),
        ("gpu-1 {KEY}\n@revoked gpu-1 {KEY}", "is revoked"),
    ],
)
def test_another_or_a_revoked_key_is_refused(text, cause):
    users_file(text)
    with pytest.raises(Unreachable, match=cause):
        verify()
    assert not OWN.exists()


def test_a_hashed_name_is_found():
    users_file("[gpu-1]:2222 {OTHER}")
    hashing = ["ssh-keygen", "-H", "-f", Path.home() / ".ssh/known_hosts"]
    subprocess.run(hashing, check=True, capture_output=True)
    with pytest.raises(Unreachable, match="has changed"):
        verify(port=2222)


def test_the_first_key_is_the_only_one():
    verify()
    with pytest.raises(Unreachable, match="has changed"):
        verify(OTHER)
