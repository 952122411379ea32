"""The pull's decisions, with a scripted `docker`. The test cluster has the real one."""

import itertools
import json
import os
import pwd
import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.node import peers, startup
from orchestrator.node.host import docker_images, docker_pull
from orchestrator.node.host.docker_pull import PullProgress


def drawn(*lines):
    """As Docker redraws a layer's line on a terminal."""
    return "".join(f"\x1b[2A\x1b[2K\r{line} \r\x1b[2B" for line in lines)


PULL = "1: Pulling from team/trainer\r\n" + drawn(
    "0123456789ab: Already exists",
    "aaaaaaaaaaaa: Pulling fs layer",
    "bbbbbbbbbbbb: Waiting",
    "aaaaaaaaaaaa: Downloading [=>       ]  540.7kB/2.5GB",
    "bbbbbbbbbbbb: Downloading  700MB/9.1GB",
    "aaaaaaaaaaaa: Download complete",
    "aaaaaaaaaaaa: Extracting [====>    ]  1.1GB/2.5GB",
)


@given(st.lists(st.integers(0, len(PULL))))
def test_progress_is_the_same_however_the_output_is_cut(cuts):
    progress, edges = PullProgress(), [0, *sorted(cuts), len(PULL)]
    for start, end in itertools.pairwise(edges):
        progress.feed(PULL[start:end])
    assert str(progress) == "3.2 GB received, 1 of 3 layers unpacked"
    assert progress.last_message == "1: Pulling from team/trainer"


@pytest.fixture
def docker(tmp_path, monkeypatch):
    """Takes the body of a shell script, and returns the file that lists the calls."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("SUDO_USER", raising=False)

    def script(body):
        (tmp_path / "docker").write_text(f'#!/bin/sh\necho "$*" >>{tmp_path}/calls\n{body}')
        (tmp_path / "docker").chmod(0o755)
        return tmp_path / "calls"

    return script


def test_a_pull_that_stands_still_is_ended(docker, monkeypatch):
    docker(f"exec {sys.executable} -c 'import signal; signal.pause()'")
    monkeypatch.setattr(docker_pull, "STALL_SECONDS", 0.2)
    assert docker_pull.pull("team/trainer:1").startswith("the pull stood still")


@pytest.mark.parametrize("line", ["Downloading  700MB/9.1GB", "Extracting $((3600 + n)) s"])
def test_a_pull_that_only_redraws_its_line_is_ended(docker, monkeypatch, line):
    docker(f'for n in $(seq 1000); do printf "aaaaaaaaaaaa: {line}\\r"; sleep 0.02; done')
    monkeypatch.setattr(docker_pull, "STALL_SECONDS", 0.2)
    assert docker_pull.pull("team/trainer:1").startswith("the pull stood still")


@pytest.mark.parametrize("state", ["Downloading {}MB/9.1GB", "Extracting {} s"])
def test_a_slow_pull_counts_as_moving(state):
    progress = PullProgress()
    progress.feed(drawn(*(f"aaaaaaaaaaaa: {state.format(n)}" for n in (700, 700, 701))))
    assert progress.moves == 2


@pytest.fixture
def alice(tmp_path, monkeypatch):
    """The SSH user, with a `docker login`. Returns the file that lists `setpriv`'s options."""
    (tmp_path / ".docker").mkdir()
    (tmp_path / ".docker/config.json").write_text("{}")
    script = f'#!/bin/sh\necho "$1 $2 $3" >{tmp_path}/became\nshift 3\nexec "$@"'
    (tmp_path / "setpriv").write_text(script)
    (tmp_path / "setpriv").chmod(0o755)
    user = SimpleNamespace(pw_uid=1001, pw_gid=1002, pw_dir=str(tmp_path))
    monkeypatch.setenv("SUDO_USER", "alice")
    monkeypatch.setattr(pwd, "getpwnam", {"alice": user}.get)
    socket = SimpleNamespace(exists=lambda: True, stat=lambda: SimpleNamespace(st_gid=999))
    monkeypatch.setattr(docker_pull, "_SOCKET", socket)
    monkeypatch.setattr(os, "getgrouplist", lambda *_: [1002])
    return tmp_path / "became"


def test_the_users_login_is_tried_as_that_user_on_roots_docker(docker, alice, tmp_path):
    calls = docker(f'[ "$HOME" = {tmp_path} ]')
    assert docker_pull.pull("team/trainer:1") == ""
    assert calls.read_text() == "--context=default pull team/trainer:1\n"
    assert alice.read_text() == "--reuid=1001 --regid=1002 --groups=999,1002\n"


def test_roots_login_is_tried_next(docker, alice):
    docker('[ "$1" = pull ] || { echo unauthorized; exit 1; }')
    assert docker_pull.pull("team/trainer:1") == ""


def test_roots_refusal_does_not_hide_why_the_users_pull_failed(docker, alice):
    docker('[ "$1" = pull ] && echo unauthorized || echo no space left on device; exit 1')
    assert docker_pull.pull("team/trainer:1") == "no space left on device; as root: unauthorized"


def test_the_proxies_of_an_install_stay_out_of_the_image(docker):
    own = ["PATH=/bin", "no_proxy=a,b", "ftp_proxy=c"]
    added = ["PATH=/bin", "no_proxy=site", "ftp_proxy=c", "HTTP_PROXY=http://me:word@proxy"]
    calls = docker(
        f"""case "$*" in
        "image inspect sha256:x") echo '{json.dumps([{"Config": {"Env": own}}])}' ;;
        "container inspect"*) echo '{json.dumps([{"Config": {"Env": added}}])}' ;;
        "image inspect"*) exit 1 ;;
        "run --rm"*) echo sshd ;;
        esac"""
    )
    assert docker_images.prepare("sha256:x", "alias", {"sshd": ["openssh-server"]}) == ""
    assert 'commit --change=ENV no_proxy="a,b" --change=ENV HTTP_PROXY="" ' in calls.read_text()


def test_an_image_built_on_the_host_is_never_pulled_over(docker):
    calls = docker("""echo '[{"Id": "sha256:own", "RepoDigests": []}]'""")
    assert docker_images.fetch(["trainer:latest"], refresh=True).id == "sha256:own"
    assert "pull" not in calls.read_text()


def test_without_its_registry_the_hosts_copy_of_latest_is_used(docker):
    docker(
        '[ "$1" = pull ] && echo no route to host && exit 1\n'
        """echo '[{"Id": "sha256:old", "RepoDigests": ["trainer@sha256:1"]}]'"""
    )
    found = docker_images.fetch(["trainer:latest"], refresh=True)
    assert (found.id, found.problem) == ("sha256:old", "no route to host")


@pytest.mark.parametrize(
    ("files", "present"),
    [
        ([], 0),
        (["dri/renderD128", "dri/renderD129"], 0),
        (["kfd", "dri/renderD128", "dri/card1"], 1),
    ],
)
def test_a_container_with_too_few_gpus_says_so(tmp_path, monkeypatch, files, present):
    monkeypatch.setenv("DSTACK_GPUS_PER_NODE", "2")
    (tmp_path / "dri").mkdir()
    for name in files:
        (tmp_path / name).touch()
    with pytest.raises(SystemExit, match=f"this container has {present} of the 2 GPUs"):
        startup.require_gpus(tmp_path)


def test_an_images_own_ssh_settings_do_not_change_the_peers_port(tmp_path):
    (config := tmp_path / "config").write_text("Host *\n  Port 2222\nHost peer\n  Port 10022\n")
    settings = subprocess.check_output([*peers.SSH, "-F", config, "-G", "peer"], text=True)
    assert "port 10022" in settings.splitlines()
