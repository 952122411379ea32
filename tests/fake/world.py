"""A user's machine and a fleet, on which the real commands and supervisors run in virtual time."""

import contextlib
import functools
import json
import os
import pickle
import signal
from pathlib import Path

import requests

from orchestrator.cli.main import run
from orchestrator.clients.dstack import api, servers
from orchestrator.clients.ssh import connection, tunnel
from orchestrator.node.checkpoints import transfer
from orchestrator.node.host import checkpoint_files
from orchestrator.store import fleets
from orchestrator.store.home import home
from orchestrator.store.runs import RunStore
from tests.conftest import Result
from tests.fake import hosts, ray_dashboard
from tests.fake.clock import LOGGER, Clock
from tests.fake.control_machine import ControlMachine, Overlay, replace_in_product
from tests.fake.dstack_server import FakeDstack, Server
from tests.fake.jobs import Script
from tests.lab.sysfs import write


def _remembering(read):
    """Every process polls a run's record, and parsing it anew would take most of a test's time."""
    known = {}

    def remembered(run):
        try:
            with open(f"{run.folder}/run.json", "rb", buffering=0) as file:  # noqa: PTH123
                data = file.read()
        except OSError:
            return read(run)
        if known.get(run.name, [None])[0] != data:
            known[run.name] = data, pickle.dumps(read(run))
        return pickle.loads(known[run.name][1])

    return remembered


def _remembering_fleets(load):
    """A fleet's hosts are never changed once it is stored, so its readers can share them."""
    known = {}

    def remembered(path, model):
        if not path.exists():
            return None
        if (data := path.read_bytes()) not in known:
            known[data] = load(path, model)
        return known[data].model_copy()

    return remembered


class World:
    def __init__(self, folder, gpus, count):
        self.folder, self.gpus, self.clock = folder, gpus, Clock()
        self.control = ControlMachine(self.clock)
        self.hosts = {
            f"gpu-{n}": hosts.Host(self, f"gpu-{n}", f"10.231.0.{10 + n}")
            for n in range(1, count + 1)
        }
        self.dstack, self.script = Server(self), Script()
        # Every job that any cluster was given, oldest first.
        self.jobs, self.tunnels, self.missing_images = [], {}, set()
        # Of jobs' logs.
        self.bytes_read = 0
        self.reading_host = self.hosts["gpu-1"]
        # It is told of each trainer's start, saves and end.
        self.observer, self.copies_under_way = None, 0
        # What an image has, what its pip would choose now, and each call that ran in one.
        self.image_paths, self.newest_version, self.ran_in_image = [], "1.0", []
        self.merger_problem = None
        self.webhook_status, self.posted = 204, []
        self._fleet = self.clock.start_process(["fleet"], lambda: self.clock.wait(None), folder)

    def install(self, monkeypatch):
        session = functools.partial(ray_dashboard.Session, self)
        network = {requests: Overlay(requests, Session=session, post=self._post)}
        replace_in_product(
            monkeypatch, self.control.overlays() | network | {home: functools.cache(home)}
        )
        monkeypatch.setattr(connection, "_log_in", functools.partial(hosts.log_in, self))
        monkeypatch.setattr(tunnel, "forward_port", functools.partial(hosts.forward_port, self))
        monkeypatch.setattr(api, "Dstack", functools.partial(FakeDstack, self))
        answers = self.control.embedded_server_answers
        monkeypatch.setattr(servers, "answers", lambda *_, **__: answers())
        monkeypatch.setattr(RunStore, "read", _remembering(RunStore.read))
        monkeypatch.setattr(fleets, "load_record", _remembering_fleets(fleets.load_record))
        # The fake disks are this machine's. They are not synced, and `Host` names their mounts.
        unmounted = Overlay(os.path, ismount=bool)
        monkeypatch.setattr(checkpoint_files, "os", Overlay(os, path=unmounted))
        monkeypatch.setattr(transfer, "os", Overlay(os, fsync=lambda _: None))
        monkeypatch.setattr(checkpoint_files, "is_whole", functools.partial(hosts.is_whole, self))
        for name in ("propagate", "level"):
            monkeypatch.setattr(LOGGER, name, getattr(LOGGER, name))
        aliases = [f"Host {h.name}\n  HostName {h.address}\n" for h in self.hosts.values()]
        write(Path.home() / ".ssh/config", "".join(aliases))

    def close(self):
        self.clock.end_all()
        if self.clock.errors:
            raise self.clock.errors[0]
        # A supervisor survives an unexpected exception, so only its output tells of one.
        for process in self.control.processes:
            assert process.argv[0] == "clusterctl" or not process.stderr.getvalue()

    def _post(self, url, json, **_):
        self.posted.append(json)
        reply = requests.Response()
        reply.status_code = self.webhook_status
        return reply

    def host_at(self, address):
        return next(host for host in self.hosts.values() if host.address == address)

    def host_behind(self, hostname, port):
        return next(host for host in self.hosts.values() if (hostname, port) in host.reached_at)

    def in_background(self, function):
        """For what goes on in the fleet, whatever becomes of the command that began it."""
        self.clock.start_thread(function, self._fleet)

    def start(self, *words):
        argv = [str(word) for word in words]
        return self.control.start(["clusterctl", *argv], lambda: run(argv))

    def finish(self, process, expect=0):
        self.clock.wait(lambda: not process.alive)
        if self.clock.errors:
            raise self.clock.errors[0]
        result = Result(process.result, process.stdout.getvalue(), process.stderr.getvalue())
        assert result.status == expect, f"{process.argv}\n{result.out}\n{result.err}"
        return result

    def clusterctl(self, *words, expect=0):
        return self.finish(self.start(*words), expect)

    def interrupt(self, process):
        process.main.signals.append(signal.SIGINT)
        return self.finish(process, expect=128 + signal.SIGINT)

    def kill(self, *words):
        (process,) = self.control.running(*words)
        process.alive = False

    def record(self, name):
        """Read from the file, since any command would adopt the run."""
        return json.loads((home() / "runs" / name / "run.json").read_text())

    def until(self, condition, seconds=900):
        deadline = self.clock.now + seconds
        while not condition():
            assert self.clock.now < deadline, f"not within {seconds} virtual seconds"
            self.clock.sleep(0.5)

    def wait_until(self, name, **wanted):
        self.until(lambda: self.record(name).items() >= wanted.items())

    def tasks_started(self):
        return [each.config["name"] for each in self.dstack.runs]

    def containers(self):
        return [each for host in self.hosts.values() for each in host.containers]


@contextlib.contextmanager
def open_world(folder, monkeypatch, gpus=2, hosts=3):
    folder.mkdir()
    world = World(folder, gpus, hosts)
    world.install(monkeypatch)
    try:
        yield world
    finally:
        world.close()
