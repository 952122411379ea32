"""The test hosts' processes, which all descend from this one."""

import contextlib

import psutil


def titled(*prefixes):
    """Each with its title, as in `raylet` or `ray::TaskRunner.run`."""
    return descendants(psutil.Process(), prefixes)


def descendants(parent, prefixes=("",)):
    found = {}
    for process in parent.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            words = process.cmdline()
            if words and (title := words[0].rpartition("/")[2]).startswith(prefixes):
                found[process] = title
    return found


def file_limits(processes):
    """The title, and the soft and hard limit on open files, of each that still runs."""
    limits = []
    for process, title in processes.items():
        with contextlib.suppress(psutil.NoSuchProcess):
            limits.append((title, process.rlimit(psutil.RLIMIT_NOFILE)))
    return limits


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
