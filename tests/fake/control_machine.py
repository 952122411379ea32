"""The user's machine: its clock, threads, locks, signals and processes, all in virtual time."""

import datetime
import errno
import functools
import importlib
import os
import pkgutil
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import filelock
import psutil

import orchestrator
from orchestrator.store.runs import RunStore
from tests.fake.clock import Killed

# Above the largest that Linux hands out, so that none is ever a real process's.
FIRST_PID = 2**22 + 1
BOOT = datetime.datetime(2030, 1, 1, tzinfo=datetime.timezone.utc)
SERVER_START_SECONDS = 10


class Overlay:
    """A module with some of its names replaced."""

    def __init__(self, module, **replaced):
        self.__dict__.update(replaced, module=module)

    def __getattr__(self, name):
        return getattr(self.module, name)

    def __or__(self, other):
        """For a class, which an inner function's annotations may name."""
        return self.module | other


@functools.cache
def product_modules():
    """Those that run on the user's machine."""
    elsewhere = ("orchestrator.node", "orchestrator.plugin", "orchestrator.__main__")
    elsewhere += ("orchestrator.controller.__main__",)
    found = pkgutil.walk_packages(orchestrator.__path__, "orchestrator.")
    return [importlib.import_module(m.name) for m in found if not m.name.startswith(elsewhere)]


def replace_in_product(monkeypatch, overlays):
    """`overlays` maps a module or class to what takes its place, wherever it is imported."""
    by_id = {id(real): fake for real, fake in overlays.items()}
    for module in product_modules():
        for name, value in list(vars(module).items()):
            if id(value) in by_id:
                monkeypatch.setattr(module, name, by_id[id(value)])


class ControlMachine:
    def __init__(self, clock):
        self.clock, self.processes = clock, []
        self.online, self.disk_is_full = True, False
        # By how much the wall clock has been set forward.
        self.clock_offset = self._readings = 0
        # A supervisor dies instead of making this write.
        self.writes_until_a_kill = None

    def overlays(self):
        clock = self.clock
        return {
            time: Overlay(time, sleep=clock.sleep, monotonic=lambda: clock.now, time=self.time),
            datetime.datetime: Overlay(datetime.datetime, now=self._now),
            threading: Overlay(
                threading,
                Thread=functools.partial(Thread, clock),
                Event=functools.partial(Event, clock),
                main_thread=lambda: SimpleNamespace(ident=clock.process.main),
            ),
            signal: Overlay(
                signal,
                signal=lambda number, act: clock.process.signal_handlers.update({number: act}),
                pthread_kill=lambda task, number: task.signals.append(number),
            ),
            filelock: Overlay(filelock, FileLock=functools.partial(FileLock, clock, {})),
            os: Overlay(os, getpid=lambda: self.pid_of(clock.process), fsync=self._fsync),
            shutil: Overlay(shutil, disk_usage=self._disk_usage),
            subprocess: Overlay(subprocess, Popen=self._popen),
            psutil: Overlay(
                psutil,
                Process=self._find_process,
                boot_time=lambda: 0,
                wait_procs=lambda *_, **__: None,
            ),
        }

    def _fsync(self, _):
        if self.writes_until_a_kill and "supervis" in " ".join(self.clock.process.argv):
            self.writes_until_a_kill -= 1
            if not self.writes_until_a_kill:
                self.clock.process.alive = False
        if not self.clock.process.alive:  # so that its `finally` blocks store nothing
            raise Killed
        if self.disk_is_full:
            raise OSError(errno.ENOSPC, "No space left on device")

    def _disk_usage(self, _):
        return SimpleNamespace(free=0 if self.disk_is_full else 10**12)

    def time(self):
        return BOOT.timestamp() + self.clock.now + self.clock_offset

    def _now(self, zone=None):
        """No two readings are equal, as on a real clock, which names a check's file."""
        self._readings += 1
        return datetime.datetime.fromtimestamp(self.time() + self._readings / 10**6, zone)

    def start(self, argv, function, folder=None):
        process = self.clock.start_process(argv, function, folder or Path.cwd())
        process.signal_handlers[signal.SIGINT] = signal.default_int_handler
        self.processes.append(process)
        return process

    def running(self, *words):
        """The live processes whose command line has all of these."""
        alive = [each for each in self.processes if each.alive]
        return [each for each in alive if all(word in " ".join(each.argv) for word in words)]

    def pid_of(self, process):
        return FIRST_PID + self.processes.index(process)

    def embedded_server_answers(self):
        servers = self.running("dstack")
        return any(self.clock.now >= each.started + SERVER_START_SECONDS for each in servers)

    def _popen(self, argv, *, cwd, **_):
        assert argv[:2] == [sys.executable, "-m"], argv
        if "dstack" in argv[2]:
            program = functools.partial(self.clock.wait, None)
        else:
            program = functools.partial(self._supervise, argv[2], argv[3])
        return SimpleNamespace(pid=self.pid_of(self.start(argv, program, cwd)))

    def _supervise(self, package, name):
        self.clock.sleep(1)  # its imports
        importlib.import_module(f"{package}.__main__").main(RunStore(name))

    def _find_process(self, pid):
        process = dict(enumerate(self.processes, FIRST_PID)).get(pid)
        if process is None or not process.alive:
            raise psutil.NoSuchProcess(pid)

        def end():
            process.alive = False

        return SimpleNamespace(
            pid=pid,
            create_time=lambda: process.started,
            status=lambda: psutil.STATUS_RUNNING,
            environ=lambda: dict(os.environ),
            children=lambda recursive: [],
            terminate=end,
            kill=end,
        )


class Thread:
    def __init__(self, clock, target, args=(), daemon=False):
        assert daemon, "a process ends here with its main thread, whatever else is running"
        self._clock, self._work, self._task = clock, functools.partial(target, *args), None

    def start(self):
        self._task = self._clock.start_thread(self._work)

    def is_alive(self):
        return self._task is not None and not self._task.done

    def join(self, timeout=None):
        self._clock.wait(lambda: self._task.done, timeout)


class Event:
    def __init__(self, clock):
        self._clock, self._is_set = clock, False

    def set(self):
        self._is_set = True

    def is_set(self):
        return self._is_set

    def wait(self, timeout=None):
        return self._clock.wait(self.is_set, timeout)


class FileLock:
    """Among this machine's processes, which all live in this one."""

    def __init__(self, clock, holders, path):
        self._clock, self._holders, self._path = clock, holders, str(path)

    @property
    def is_locked(self):
        return self._holders.get(self._path) is self

    def acquire(self, timeout=None):
        while self._holders.setdefault(self._path, self) is not self:
            if timeout == 0:
                raise filelock.Timeout(self._path)
            self._clock.sleep(0.5)

    def release(self):
        if self.is_locked:
            del self._holders[self._path]
