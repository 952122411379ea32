"""Finds a run's ranks on this host, and reads their Python stacks with py-spy.

No process is paused or signalled, so nothing is left stopped however this call ends.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import sys
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

from .limited import run, run_together
from .live_environment import read_variables
from .process_tree import Entry, family_of, held_threads, innermost_pid, kernel_function

_DOCKER_SECONDS, _PROC_SECONDS, _PY_SPY_SECONDS, _HELD_SECONDS = 4, 4, 10, 1
# A stack that changes while it is read can make py-spy fail.
_TRIES = 3
_TORCHRUN, _RAY_DRIVER = "TORCHELASTIC_RUN_ID", "RAY_JOB_CONFIG_JSON_ENV_VAR"
_VARIABLES = {
    *("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "NODE_RANK", "NNODES", "PATH"),
    *(_TORCHRUN, _RAY_DRIVER),
}
# These have a job's variables and do none of its work. The last is an earlier release's name.
_OWN_PROGRAMS = re.compile(r"-m clusterctl_node\.(spmd|cpu\.fork_server|verl_cpu_python)")
# Ray wraps every method of an actor in this file's functions.
_RAY_CALL = "ray/util/tracing/tracing_helper.py"


@dataclass
class Process:
    pid: int
    name: str = ""
    # None for a process that is reported only for its state.
    rank: int | None = None
    # It has no RANK, and is the job's first process here. `rank` is then its node's.
    is_main: bool = False
    # MASTER_ADDR:MASTER_PORT, which tells apart the worker groups of one job.
    world: str = ""
    world_size: int = 0
    state: Literal["", "stopped", "stuck"] = ""
    kernel_function: str = ""
    # Innermost frame first. Empty if it could not be read, and `problem` then says why.
    stack: list[str] = field(default_factory=list)
    problem: str = ""


@dataclass
class HostStacks:
    processes: list[Process] = field(default_factory=list)
    lacks_py_spy: bool = False
    problem: str = ""


@dataclass
class _Python:
    pid: int
    command: str
    variables: dict[str, str]


def dump_stacks(tasks: list[str], root_pid: int | None = None) -> HostStacks:
    """Reads the container of one of these dstack tasks, or else what `root_pid` has started."""
    if not Path("/proc/self/stat").exists():
        return HostStacks(problem="stacks can be read only on Linux")
    if root_pid is not None:
        return _dump(root_pid, container=None)
    try:
        container, init = _find_container(tasks)
    except LookupError as error:
        return HostStacks(problem=str(error))
    return _dump(init, container)


def _docker(*argv: str) -> str:
    done = run("docker", *argv, seconds=_DOCKER_SECONDS)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip()
        raise LookupError(f"`docker {argv[0]}` failed: {cause}; see `clusterctl doctor`")
    return done.stdout.decode()


def _find_container(tasks: list[str]) -> tuple[str, int]:
    """dstack names a container after its task, the job's and replica's numbers, and a hash."""
    names = _docker("ps", "--filter=label=ai.dstack.shim.is-task=true", "--format={{.Names}}")
    # Docker lists the newest first, and an older one is only slow to exit.
    for name in names.split():
        if name.rsplit("-", 3)[0] in tasks:
            init = int(_docker("inspect", "--format={{.State.Pid}}", name))
            if init:  # 0 once it has ended, and every process of the host descends from that
                return name, init
    raise LookupError("the run has no container there; see `clusterctl status`")


def _dump(root: int, container: str | None) -> HostStacks:
    family = family_of(root)
    # A process that is stuck with its memory map locked blocks whoever reads its memory.
    answers = run_together({str(e.pid): partial(_identify, e.pid) for e in family}, _PROC_SECONDS)
    pythons = [python for python in (answers.get(str(e.pid)) for e in family) if python]
    ranks = _ranks(pythons) or _main_process(pythons)
    found = HostStacks(list(ranks.values()))
    if ranks:
        path = next(each.variables.get("PATH", "") for each in pythons if each.pid in ranks)
        found.lacks_py_spy = not _read_stacks(found.processes, container, path)
    suspects = [
        Process(entry.pid)
        for entry in family
        if entry.pid not in ranks and (entry.state in "DTtZ" or str(entry.pid) not in answers)
    ]
    _note_states([*found.processes, *suspects], {entry.pid: entry for entry in family})
    found.processes += [each for each in suspects if each.state]
    return found


def _identify(pid: int) -> _Python | None:
    process = Path(f"/proc/{pid}")
    with contextlib.suppress(OSError):
        if "python" in Path(os.readlink(process / "exe")).name:
            command = (process / "cmdline").read_text(errors="replace").replace("\0", " ")
            if not _OWN_PROGRAMS.search(command):
                return _Python(pid, command, read_variables(pid, _VARIABLES))
    return None


def _number(python: _Python, variable: str) -> int | None:
    value = python.variables.get(variable, "")
    return int(value) if value.isdecimal() else None


def _ranks(pythons: list[_Python]) -> dict[int, Process]:
    """By pid. The oldest process with a RANK is that rank; the others are its helpers."""
    # Some scripts give torchrun itself the node's number as RANK.
    workers = [each for each in pythons if _TORCHRUN in each.variables] or pythons
    ranks: dict[tuple[str, int], Process] = {}
    for each in workers:
        rank = _number(each, "RANK")
        if rank is not None:
            master = (each.variables.get(name) for name in ("MASTER_ADDR", "MASTER_PORT"))
            world, size = ":".join(filter(None, master)), _number(each, "WORLD_SIZE") or 0
            process = Process(each.pid, rank=rank, world=world, world_size=size)
            ranks.setdefault((world, rank), process)
    return {each.pid: each for each in ranks.values()}


def _main_process(pythons: list[_Python]) -> dict[int, Process]:
    for each in pythons:
        is_of_job = "NODE_RANK" in each.variables or _RAY_DRIVER in each.variables
        if is_of_job and not each.command.startswith("ray::"):
            node, nodes = _number(each, "NODE_RANK") or 0, _number(each, "NNODES") or 0
            return {each.pid: Process(each.pid, rank=node, is_main=True, world_size=nodes)}
    return {}


def _read_stacks(processes: list[Process], container: str | None, path: str) -> bool:
    """False if there is no py-spy. The image's own comes first, as it knows the image's Python."""
    in_image = container and _py_spy_in_image(processes, path)
    own_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    on_host = shutil.which("py-spy", path=own_path)
    if container and in_image:
        # It comes with the image, so it gets the container's rights and not the host's.
        program = ["docker", "exec", container, in_image]
    elif on_host:
        program = [on_host]
    else:
        return False
    deadline = time.monotonic() + _PY_SPY_SECONDS
    reads = {
        str(each.pid): partial(_read_stack, program, each.pid, bool(in_image), deadline)
        for each in processes
    }
    answers = run_together(reads, _PY_SPY_SECONDS + 1)
    for each in processes:
        each.stack, each.problem = answers.get(str(each.pid), ([], "py-spy gave no answer"))
    return True


def _py_spy_in_image(processes: list[Process], path: str) -> str | None:
    for process in processes:
        for folder in path.split(os.pathsep):
            if folder.startswith("/") and os.path.lexists(
                f"/proc/{process.pid}/root{folder}/py-spy"
            ):
                return f"{folder}/py-spy"
    return None


def _read_stack(
    program: list[str], pid: int, in_container: bool, deadline: float
) -> tuple[list[str], str]:
    """The stack, or else why there is none."""
    try:
        target = innermost_pid(pid) if in_container else pid
    except OSError:
        return [], "it has ended"
    problem = "py-spy gave no answer"
    for _ in range(_TRIES):
        left = round(deadline - time.monotonic(), 1)
        if left <= 0:
            break
        done = run(*program, "dump", "--nonblocking", "--json", f"--pid={target}", seconds=left)
        with contextlib.suppress(ValueError, LookupError, TypeError):
            return working_stack(json.loads(done.stdout)), ""
        lines = (done.stderr or done.stdout).decode(errors="replace").strip().splitlines()
        problem = f"py-spy failed: {lines[0][:200] if lines else 'it found no Python frame'}"
    return [], problem


def working_stack(threads: list[dict[str, Any]]) -> list[str]:
    """The frames of the threads that do the rank's work, from py-spy's JSON.

    The other threads differ among healthy ranks: only rank 0 has a progress bar's, for one. An
    async or threaded Ray actor works outside its main thread, which always looks the same.
    """
    threads = [each for each in threads if each["frames"]]
    calls = [t for t in threads if any(f["filename"].endswith(_RAY_CALL) for f in t["frames"])]
    # py-spy lists the oldest thread last, and does not always find the names.
    main = [each for each in threads if each["thread_name"] == "MainThread"] or [threads[-1]]
    stacks = {
        tuple(
            f"{frame['name']} ({frame['short_filename'] or frame['filename']}:{frame['line']})"
            for frame in thread["frames"]
        )
        for thread in calls or main
    }
    return [frame for stack in sorted(stacks) for frame in stack]


def _note_states(processes: list[Process], entries: dict[int, Entry]) -> None:
    """Every read from a disk is an uninterruptible wait, so only one that lasts counts."""
    before = {each.pid: held_threads(each.pid) for each in processes}
    if any(before.values()):
        time.sleep(_HELD_SECONDS)
    for each in processes:
        each.name = entries[each.pid].name
        held = sorted(before[each.pid] and before[each.pid] & held_threads(each.pid))
        if entries[each.pid].state == "T" or any(thread[1] == "t" for thread in held):
            each.state = "stopped"
        elif held:
            each.state, each.kernel_function = "stuck", kernel_function(held[0][0])
