"""`dump_stacks` against real py-spy and real processes."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from orchestrator.node.host import stacks
from orchestrator.node.host.live_environment import read_variables
from orchestrator.node.host.stacks import dump_stacks, working_stack
from tests.lab.cluster import wait_for
from tests.lab.sysfs import write

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="reading processes needs root on Linux"
)
# A process reports and waits on one line, so its stack is settled once it has been heard from.
PRELUDE = """\
import os
def all_reduce(): os.write(1, b"%d\\n" % os.getpid()), os.read(0, 1)
def load_batch(): os.write(1, b"%d\\n" % os.getpid()), os.read(0, 1)
def start(work, **variables):
    if os.fork() == 0:
        os.environ.update(variables)
        work()
        os._exit(0)
def with_loader():
    start(load_batch)
    all_reduce()
"""


@pytest.fixture
def job():
    """Starts a script, and returns its pid once this many of its descendants are waiting."""
    started = []

    def start(script, waiting, python=sys.executable, **env):
        process = subprocess.Popen(
            [python, "-S", "-c", f"{PRELUDE}{script}\nos.read(0, 1)"],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        started.append(process)
        return process.pid, [int(process.stdout.readline()) for _ in range(waiting)]

    yield start
    for process in started:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_for(lambda: state_of(pid) == "T", "the stop")


def summary(found):
    return {
        (each.rank, each.state, each.stack[0].split()[0] if each.stack else None)
        for each in found.processes
    }


def py_spy_that(monkeypatch, script):
    write(file := Path("py-spy").resolve(), f"#!/bin/sh\n{script}\n")
    file.chmod(0o755)
    monkeypatch.setattr(stacks.shutil, "which", lambda *_, **__: str(file))


def test_each_rank_once_and_no_one_elses_process(job):
    job("start(all_reduce, RANK='7')", 1)
    root, pids = job("start(with_loader, RANK='0'); start(load_batch, RANK='1')", 3)
    found = dump_stacks([], root)
    assert summary(found) == {(0, "", "all_reduce"), (1, "", "load_batch")}
    assert len(found.processes) == 2
    assert "T" not in map(state_of, pids)


def test_stopped_processes_are_shown_and_stay_stopped(job):
    root, pids = job("start(with_loader, RANK='0')", 2)
    for pid in pids:
        stop(pid)
    assert summary(dump_stacks([], root)) == {(0, "stopped", "all_reduce"), (None, "stopped", None)}
    assert [state_of(pid) for pid in pids] == ["T", "T"]


def test_a_launcher_that_has_a_rank_of_its_own_is_none(job):
    workers = "start(all_reduce, RANK='0', TORCHELASTIC_RUN_ID='a'), load_batch()"
    root, _ = job(f"start(lambda: ({workers}), RANK='0')", 2)
    assert summary(dump_stacks([], root)) == {(0, "", "all_reduce")}


def test_worker_groups_each_have_their_rank_0(job):
    root, _ = job("for port in '12': start(all_reduce, RANK='0', MASTER_PORT=port)", 2)
    assert {each.world for each in dump_stacks([], root).processes} == {"1", "2"}


def test_the_main_process_stands_for_a_node_without_ranks(job):
    root, _ = job("start(with_loader)", 2, NODE_RANK="3")
    found = dump_stacks([], root)
    assert summary(found) == {(3, "", "all_reduce")}
    assert found.processes[0].is_main


# Debian's Python has its own copy of `environ`, and most other builds use the C library's.
@pytest.mark.parametrize("python", [sys.executable, "/usr/bin/python3"], ids=["own", "system"])
def test_variables_are_read_as_they_are_now(job, python):
    if not Path(python).exists():
        pytest.skip(f"there is no {python}")
    _, [pid] = job("start(all_reduce, RANK='5')", 1, python, RANK="0", HF_TOKEN="secret")
    assert read_variables(pid, {"RANK"}) == {"RANK": "5"}


def test_without_py_spy_the_states_are_still_read(job, monkeypatch):
    monkeypatch.setattr(stacks.shutil, "which", lambda *_, **__: None)
    root, [pid] = job("start(all_reduce, RANK='0')", 1)
    stop(pid)
    found = dump_stacks([], root)
    assert (found.lacks_py_spy, summary(found)) == (True, {(0, "stopped", None)})


def test_a_refusal_of_py_spy_is_passed_on(job, monkeypatch):
    py_spy_that(monkeypatch, "echo Permission Denied >&2; exit 1")
    root, _ = job("start(all_reduce, RANK='0')", 1)
    assert dump_stacks([], root).processes[0].problem == "py-spy failed: Permission Denied"


def test_a_py_spy_that_hangs_is_given_up(job, monkeypatch):
    py_spy_that(monkeypatch, "exec sleep 600")
    monkeypatch.setattr(stacks, "_PY_SPY_SECONDS", 0.1)
    root, _ = job("start(all_reduce, RANK='0')", 1)
    assert "no answer" in dump_stacks([], root).processes[0].problem


@pytest.mark.slow
@pytest.mark.parametrize("is_readable", [True, False])
def test_a_process_that_is_stuck_in_the_kernel(job, monkeypatch, is_readable):
    # The parent of a vfork waits uninterruptibly, and this child never gets past its open().
    os.mkfifo("never")
    spawn = "os.posix_spawn('/bin/true', ['true'], {}, file_actions=[(0, 9, 'never', 0, 0)])"
    script = f"def ioctl(): print(os.getpid(), flush=True), {spawn}\nstart(ioctl, RANK='0')"
    root, [pid] = job(script, 1)
    wait_for(lambda: len(stacks.family_of(root)) == 2 and state_of(pid) == "D", "the wait")
    with contextlib.ExitStack() as cleanup:
        if not is_readable:
            cleanup.callback((released := threading.Event()).set)
            monkeypatch.setattr(stacks, "read_variables", lambda *_: released.wait() and {})
            monkeypatch.setattr(stacks, "_PROC_SECONDS", 0.2)
        found = dump_stacks([], root)
    assert summary(found) == {(0, "stuck", "ioctl") if is_readable else (None, "stuck", None)}


@pytest.mark.parametrize(
    ("names", "init"), [("a-rccl-0-0-ff a-ray-2-ray-0-0-ff", "1"), ("a-ray-0-0-ff", "0")]
)
def test_no_other_container_is_read_nor_one_that_has_ended(monkeypatch, names, init):
    monkeypatch.setattr(stacks, "_docker", lambda action, *_: names if action == "ps" else init)
    assert "the run has no container" in dump_stacks(["a-ray", "a-job"]).problem


def test_an_actors_working_thread_counts_and_background_threads_do_not():
    def thread(name, *files):
        frames = [{"name": "f", "filename": f, "short_filename": None, "line": 1} for f in files]
        return {"thread_name": name, "frames": frames}

    idle = [thread("monitor", "tqdm.py"), thread("MainThread", "worker.py")]
    call = thread("AsyncIO Thread", "verl.py", "/lib/ray/util/tracing/tracing_helper.py")
    assert working_stack(idle) == ["f (worker.py:1)"]
    assert working_stack([call, *idle])[0] == "f (verl.py:1)"
