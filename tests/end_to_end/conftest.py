import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from orchestrator.node.host.checkpoint_files import MANIFEST
from tests.conftest import Result
from tests.lab.cluster import Lab, wait_for, why_not


class UsersLab(Lab):
    def clusterctl(self, *argv, expect=0, env=None):
        done = self.run("clusterctl", *argv, env=env)
        assert done.returncode == expect, f"{argv}\n{done.stdout}\n{done.stderr}"
        assert "Traceback" not in done.stderr, done.stderr
        return Result(done.returncode, done.stdout, done.stderr)

    def start_clusterctl(self, *argv, env=None):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A test run in the background would hand down an ignored SIGINT.
        command = ["env", "--default-signal=INT", "clusterctl", *argv]
        return self.start(*command, env=env, start_new_session=True, **pipes)

    def run_with_plain_dstack(self, name):
        """The task's log, once it has succeeded. dstack cannot attach to one that ends at once."""

        def dstack(*argv):
            done = self.run("dstack", *argv)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        def ending():
            status = json.loads(dstack("run", "get", name, "--json"))["status"]
            return status if status in ("done", "failed", "terminated") else time.sleep(2)

        dstack("apply", "--yes", "--detach", "-f", f"tasks/{name}.dstack.yml")
        status, log = wait_for(ending, f"{name} to end", 600), dstack("logs", name)
        assert status == "done", log
        return log

    def record(self, name):
        """Read from the file, since any command would adopt the run."""
        return json.loads((self.home / f".local/share/clusterctl/runs/{name}/run.json").read_text())

    def wait_until(self, name, seconds=240, **wanted):
        def is_there():
            record = self.record(name)
            if record.items() >= wanted.items():
                return True
            assert record["state"] not in ("succeeded", "failed", "stopped"), record["events"]
            return time.sleep(0.1)

        wait_for(is_there, f"{name} to have {wanted}", seconds)

    def held(self, host, run, pattern):
        """What matches in the run's folder on that host's own disk."""
        folder = self.host_folder(host) / "checkpoints" / run
        return sorted(str(path.relative_to(folder)) for path in folder.glob(pattern))

    def writers(self, host, checkpoint):
        """By file, the hosts on which the trainer wrote it. Any other has a copy."""
        manifest = self.host_folder(host) / "checkpoints" / checkpoint / MANIFEST
        return json.loads(manifest.read_text())["writers"]

    def running(self, *words):
        return [line for line in self.processes() if any(word in line for word in words)]


@contextlib.contextmanager
def open_lab(machines, folders=()):
    if reason := why_not():
        (pytest.fail if os.environ.get("REQUIRE_LAB") else pytest.skip)(reason)
    # pytest's own folders have paths too long for the Unix sockets of ssh and Ray.
    folder = Path(tempfile.mkdtemp(prefix="lab"))
    try:
        with UsersLab(folder, machines, folders) as lab:
            yield lab
    finally:
        if not os.environ.get("KEEP_LAB"):
            shutil.rmtree(folder)
