import json
import sys

from orchestrator.node.spmd import jobs

# With no way to tell the nodes apart, the first to start fails and the other ignores its input.
PART = """\
import os, sys, time
try:
    os.mkdir(sys.argv[1] + "/first")
except FileExistsError:
    while os.path.exists(sys.argv[1] + "/first"):
        time.sleep(0.05)
raise SystemExit(7)
"""


def test_a_process_that_cannot_be_killed_does_not_keep_a_failed_job_running(tmp_path, monkeypatch):
    addresses = ["10.0.0.1", "10.0.0.2"]
    (holder := tmp_path / "holder").write_text(json.dumps({"addresses": addresses, "address": ""}))
    (tmp_path / "command").write_text('"train"\n')
    monkeypatch.setattr(jobs, "HOLDER", holder)
    monkeypatch.setattr(jobs, "SSH", [sys.executable, "-c", PART, str(tmp_path)])
    monkeypatch.setattr(jobs, "_AFTERMATH_SECONDS", 0)
    monkeypatch.setattr(jobs, "_EXIT_SECONDS", 0.5)
    try:
        jobs.coordinate(tmp_path)
    finally:
        (tmp_path / "first").rmdir()
    state, message = json.loads((tmp_path / "result").read_text())
    failed, stuck = sorted(addresses, key=message.index)
    assert state == "failed"
    assert message.endswith(f"exit code 7 on {failed}; its processes did not exit on {stuck}")
