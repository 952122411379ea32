"""Virtual time for code that has threads and processes.

One thread runs at a time, until it waits. Time passes only when all of them wait, so a run of
hours takes as long as its work, and always interleaves in the same way. The threads are
greenlets, which start and switch far faster than the system's.
"""

import io
import logging
import math
import os
import sys
from pathlib import Path

from greenlet import getcurrent, greenlet

# A wait that outlasts this has no end in sight. The longest of the product's is six hours.
MAX_SECONDS = 8 * 3600
# A process keeps these as it got them: who its user is, and a secret.
OWN_VARIABLES = ("LOGNAME", "HF_TOKEN")
LOGGER = logging.getLogger("orchestrator")


class Killed(BaseException):
    """Unwinds a thread of a process that has ended. Unlike SIGKILL, it runs `finally` blocks."""


class Process:
    """What the threads of one process share, and other processes do not."""

    def __init__(self, argv, started, folder):
        self.argv, self.started, self.folder = list(argv), started, folder
        self.stdout, self.stderr = io.StringIO(), io.StringIO()
        self.log_handlers, self.signal_handlers = [], {}
        self.alive, self.result, self.main = True, None, None
        # As by SIGSTOP.
        self.paused_until = 0
        self.variables = list(map(os.environ.get, OWN_VARIABLES))

    def leave(self):
        self.folder, self.log_handlers = Path.cwd(), LOGGER.handlers
        self.stdout, self.stderr = sys.stdout, sys.stderr
        # Only the test changes its own.
        if self.argv == ["pytest"]:
            self.variables = list(map(os.environ.get, OWN_VARIABLES))

    def enter(self, before):
        if self.variables != before.variables:
            for name, value in zip(OWN_VARIABLES, self.variables, strict=True):
                os.environ.pop(name, None)
                os.environ.update({} if value is None else {name: value})
        os.chdir(self.folder)
        LOGGER.handlers = self.log_handlers
        sys.stdout, sys.stderr = self.stdout, self.stderr


class Task:
    def __init__(self, process, thread):
        self.process, self.thread, self.done = process, thread, False
        self.ready, self.deadline, self.signals = None, 0, []


class Clock:
    def __init__(self):
        self.now, self.errors = 0.0, []
        # When set, every wait lasts to a multiple of this, so that long runs take fewer turns.
        self.tick, self.max_seconds = 0, MAX_SECONDS
        self._test = self._current = Task(Process(["pytest"], 0, Path.cwd()), getcurrent())
        self._tasks = [self._test]

    @property
    def process(self):
        return self._current.process

    def sleep(self, seconds):
        self.wait(None, seconds)

    def wait(self, ready, seconds=None):
        """Whether `ready` became true in time. It is asked often, and must not wait itself."""
        task = self._current
        deadline = math.inf if seconds is None else self.now + seconds
        if self.tick and seconds:
            deadline = math.ceil(deadline / self.tick) * self.tick
        while True:
            if not task.process.alive:
                raise Killed
            if task is self._test and self.now > self.max_seconds:
                raise TimeoutError(f"still waiting after {self.max_seconds} virtual seconds")
            if task.signals:
                number = task.signals.pop(0)
                task.process.signal_handlers[number](number, None)
            elif ready and ready():
                return True
            elif self.now >= deadline:
                return False
            else:
                task.ready, task.deadline = ready, deadline
                self._hand_over().switch()

    def start_thread(self, function, process=None):
        def run(*_):
            try:
                if task.process.alive:
                    function()
            except (Killed, SystemExit):
                pass
            except BaseException as error:
                self.errors.append(error)
            task.done = True
            if task is task.process.main:
                task.process.alive = False
            self._tasks.remove(task)
            # A greenlet that ends gives the turn to its parent.
            following = self._hand_over()
            task.thread.parent = following

        task = Task(process or self.process, greenlet(run, self._test.thread))
        self._tasks.append(task)
        return task

    def start_process(self, argv, function, folder):
        process = Process(argv, self.now, folder)

        def main():
            process.result = function()

        process.main = self.start_thread(main, process)
        return process

    def end_all(self):
        """Every thread but the test's must belong to a process that `start_process` made."""
        for task in self._tasks:
            task.process.alive = task is self._test
        self.now = min(self.now, self.max_seconds)
        self.wait(lambda: len(self._tasks) == 1)

    def _can_run(self, task):
        if task.process.alive and task.process.paused_until > self.now:
            return False
        if task.deadline <= self.now or task.signals or not task.process.alive:
            return True
        return bool(task.ready and task.ready())

    def _next(self):
        if self.now > self.max_seconds:
            return self._test
        task = next(filter(self._can_run, self._tasks), None)
        if task:
            return task
        wakings = (self._waking(each) for each in self._tasks)
        self.now = min(self.max_seconds + 1, *wakings)
        return self._next()

    def _waking(self, task):
        paused_until = task.process.paused_until
        return paused_until if paused_until > self.now else task.deadline

    def _hand_over(self):
        before, self._current = self.process, self._next()
        if self.process is not before:
            before.leave()
            self.process.enter(before)
        return self._current.thread
