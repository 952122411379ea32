"""`fleet up` against a dstack that is still deleting a fleet of the same name."""

import contextlib
from types import SimpleNamespace

from orchestrator.clients.dstack.api import Instance
from orchestrator.commands import fleet
from orchestrator.hosts.inventory import HostSpec
from orchestrator.provision import (
    agents,
    downloads,
    dstack_server,
    host_check,
    inspection,
    ownership,
)
from orchestrator.store.fleets import save_fleet
from orchestrator.util import polling
from tests.builders import fleet_of


class Deleting:
    """As dstack does, it takes a fleet that is being deleted as an update, and then deletes it."""

    def __init__(self):
        self.polls_left, self.exists = 3, True

    def is_deleting(self, _):
        return self.polls_left > 0

    def instances(self, _):
        if self.polls_left:
            self.polls_left -= 1
            self.exists = self.polls_left > 0
        status = "terminating" if self.polls_left else "idle"
        return (
            [
                Instance(
                    "gpu-1", status, unreachable=False, gpu_name="MI325X", gpu_count=8, problem=None
                )
            ]
            if self.exists
            else None
        )

    def ssh_hosts(self, _):
        return []

    def apply_fleet(self, _):
        self.exists = True


def test_the_fleet_is_applied_only_once_the_old_one_is_gone(monkeypatch):
    save_fleet(earlier := fleet_of(1))
    logins = inspection.logins_of(earlier.hosts)
    monkeypatch.setattr(polling, "time", SimpleNamespace(monotonic=float, sleep=float))
    monkeypatch.setattr(dstack_server, "connect", lambda _: Deleting())
    monkeypatch.setattr(inspection, "resolve_logins", lambda _: logins)
    monkeypatch.setattr(inspection, "connected", contextlib.nullcontext)
    monkeypatch.setattr(inspection, "survey", lambda *_, **__: (earlier.hosts, {}))
    monkeypatch.setattr(inspection, "is_shared", lambda *_: False)
    monkeypatch.setattr(ownership, "read_mark", lambda _: None)
    monkeypatch.setattr(ownership, "write_marks", lambda *_: None)
    monkeypatch.setattr(agents, "repair", lambda _: [])
    monkeypatch.setattr(host_check, "examine", lambda *_: {})
    monkeypatch.setattr(downloads, "ready_for_dstack", lambda *_, **__: None)
    request = fleet.FleetRequest(fleet.read_inventory(["gpu-1"], None, HostSpec("")))
    assert fleet.up(request).dstack_gpu_name == "MI325X"
