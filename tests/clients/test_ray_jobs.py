"""The client of Ray's Jobs API against real Ray heads, with and without a token."""

import contextlib
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from orchestrator.clients.jobs.ray import RayJobs
from orchestrator.clients.local_ray import LocalFiles
from orchestrator.clients.processes import end_tree, free_port
from orchestrator.errors import Unreachable
from orchestrator.models.framework import Launch
from tests.lab.cluster import wait_for

pytestmark = pytest.mark.slow

TOKEN = "a" * 64
# The Ray in slime's image, which predates tokens. Its command line breaks with a newer click.
OLD_RAY = ("ray==2.47.1", "click==8.2.1")


@dataclass
class Head:
    """Also stands for its files. `LocalFiles` alone could not tell three heads apart."""

    port: int
    logs: str
    read = LocalFiles(os.getpid()).read

    def ray_log_folder(self):
        return self.logs


@contextlib.contextmanager
def ray_head(**variables):
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder:
        # Without this file in its home folder, the dashboard calls cloud metadata addresses.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}\n")
        command = [
            *(sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block"),
            *("--node-ip-address=127.0.0.1", "--dashboard-host=127.0.0.1"),
            *(f"--port={free_port()}", f"--dashboard-port={port}"),
            f"--ray-client-server-port={free_port()}",
            f"--dashboard-agent-listen-port={free_port()}",
            *("--min-worker-port=0", "--max-worker-port=0"),
            *("--num-cpus=1", "--num-gpus=0", "--object-store-memory=80000000"),
            *(f"--temp-dir={folder}", "--disable-usage-stats"),
        ]
        # The last keeps Ray on loopback, and from looking up the route to a public DNS server.
        env = {"PATH": os.defpath, "HOME": folder, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        head = subprocess.Popen(command, env=env | variables, cwd=folder)

        def is_up():
            assert head.poll() is None, "Ray did not start"
            with contextlib.suppress(Unreachable):
                return RayJobs(port, TOKEN).nodes()

        try:
            wait_for(is_up, "Ray", 300)
            yield Head(port, f"{folder}/session_latest/logs")
        finally:
            end_tree(head.pid)


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    old = tmp_path_factory.mktemp("old-ray")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", old, *OLD_RAY], check=True)
    with (
        ray_head(PYTHONPATH=str(old)) as before_tokens,
        ray_head(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=TOKEN) as with_token,
        ray_head(RAY_AUTH_MODE="disabled") as tokens_off,
    ):
        yield {"before tokens": before_tokens, "with a token": with_token, "tokens off": tokens_off}


def leave_another_clusters_settings(monkeypatch):
    (Path.home() / ".ray").mkdir()
    (Path.home() / ".ray/auth_token").write_text("b" * 64)
    (Path.home() / ".netrc").write_text("default login someone password something\n")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "http_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")


@pytest.mark.parametrize("cluster", ["before tokens", "with a token", "tokens off"])
def test_a_job_is_submitted_followed_and_stopped(heads, cluster):
    jobs = RayJobs(heads[cluster].port, TOKEN, heads[cluster])
    assert jobs.wants_token == (cluster == "with a token")
    assert jobs.job("greeting") is None
    launch = Launch([], [], job_env={"WORD": "grüß"}, working_dir="/usr")
    assert jobs.log("greeting") == b""
    # Ray's own API for logs fails on the second line. Both are one write, since Ray flushes a line
    # of its own after the job has started.
    script = r'env printf "%s from %s\n\377 is no UTF-8\n" "$WORD" "$PWD"; exec sleep 600'
    jobs.submit("greeting", ["sh", "-c", script], launch)
    lines, copied = "grüß from /usr\n".encode() + b"\xff is no UTF-8\n", bytearray()

    def has_both_lines():
        copied.extend(jobs.log("greeting", len(copied)))
        return lines in copied

    wait_for(has_both_lines, "the job's output", 120)
    assert jobs.log("greeting").startswith(copied)
    assert jobs.log("greeting", copied.index(b"\xff")).startswith(b"\xff is no")
    assert "greeting" in jobs.active_jobs()
    with pytest.raises(Unreachable, match="already exists"):
        jobs.submit("greeting", ["true"])
    jobs.stop("greeting")
    wait_for(lambda: jobs.job("greeting").status == "stopped", "the job's stop", 120)


@pytest.mark.parametrize("cluster", ["before tokens", "with a token"])
def test_a_job_that_fails_after_an_invalid_byte_is_seen_to_end(heads, cluster):
    """Ray quotes the end of such a job's log in its status."""
    jobs = RayJobs(heads[cluster].port, TOKEN, heads[cluster])
    jobs.submit("garbled", ["sh", "-c", r'printf "\377\n"; exit 3'])
    wait_for(lambda: jobs.job("garbled").is_over, "the job's end", 120)
    assert jobs.job("garbled").status == "failed"
    assert b"\xff\n" in jobs.log("garbled")


def test_one_process_uses_all_of_them_whatever_was_set_up_for_another_cluster(heads, monkeypatch):
    leave_another_clusters_settings(monkeypatch)
    clients = [RayJobs(head.port, TOKEN) for head in heads.values()]
    for jobs in clients:
        jobs.submit("together", ["true"])
    wait_for(lambda: all(jobs.job("together").is_over for jobs in clients), "the jobs' end", 120)
    assert [jobs.job("together").status for jobs in clients] == ["succeeded"] * 3
    assert os.environ["RAY_AUTH_MODE"] == "token"


def test_a_wrong_token_is_named_and_not_shown(heads):
    with pytest.raises(Unreachable, match="refuses the token") as refusal:
        RayJobs(heads["with a token"].port, "c" * 64).job("any")
    assert "cccc" not in str(refusal.value)
