"""Each host records which fleet has it, so that a second user cannot take it by accident."""

import contextlib
import socket
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Literal

from pydantic import BaseModel, ValidationError

from orchestrator.clients.ssh.connection import Connection, Connections
from orchestrator.errors import BadInput, Problem
from orchestrator.models.cluster import Fleet
from orchestrator.models.run import user_name
from orchestrator.provision.inspection import as_root, exists, write
from orchestrator.store import controller
from orchestrator.store.home import identity
from orchestrator.util import parallel
from orchestrator.util.text import few

MARK_FILE = PurePosixPath("/var/lib/clusterctl/fleet.json")


class Mark(BaseModel, frozen=True):
    version: Literal[1] = 1
    fleet: str
    owner: str
    machine: str
    # Of the CLUSTERCTL_HOME that keeps the fleet. Names of users and machines are not unique.
    home: str
    controller: str | None = None
    # How many hosts the fleet has.
    size: int = 0

    @property
    def way_in(self) -> str:
        if self.controller:
            return f"to use that fleet: clusterctl connect {self.controller}, or USER@ before it"
        return "ask its owner, who can share it with `fleet up --controller HOST`"

    def __str__(self) -> str:
        return f"the fleet {self.fleet} of {self.owner} on {self.machine}"


def read_mark(host: Connection) -> Mark | None:
    done = host.run("sudo", "-n", "cat", str(MARK_FILE))
    if done.status and not exists(host, str(MARK_FILE)):
        return None
    with contextlib.suppress(ValidationError):
        # A shell's start-up files may have printed something first.
        return Mark.model_validate_json(done.stdout.rstrip().rpartition("\n")[2])
    return Mark(fleet=f"in {MARK_FILE}", owner="somebody", machine="some machine", home="")


def foreign_among(marks: Mapping[str, Mark | None]) -> dict[str, Mark]:
    return {name: mark for name, mark in marks.items() if mark and mark.home != identity()}


def read_marks(connections: Connections) -> dict[str, Mark | None]:
    return parallel.on_each(connections, read_mark)


def refuse(foreign: Mapping[str, Mark], by_force: str) -> None:
    BadInput.raise_any(
        Problem(
            f"{mark} has {few([name for name, each in foreign.items() if each == mark])}",
            f"{mark.way_in}; {by_force}",
        )
        for mark in dict.fromkeys(foreign.values())
    )


def write_marks(connections: Connections, fleet: Fleet) -> None:
    mark = Mark(
        fleet=fleet.name,
        owner=user_name(),
        machine=socket.gethostname(),
        home=identity(),
        controller=controller.own_name(),
        size=len(fleet.hosts),
    )
    text = f"{mark.model_dump_json()}\n"
    parallel.on_each(connections, lambda each: write(each, str(MARK_FILE), text))


def remove_mark(host: Connection) -> None:
    as_root(host, "rm", "-f", str(MARK_FILE))


def require_own(connections: Connections, fleet: Fleet) -> None:
    """Before a task starts. The hosts of a fleet of the first release get their marks here."""
    marks = read_marks(connections)
    refuse(foreign_among(marks), "`fleet up --force` takes the hosts back")
    write_marks({name: connections[name] for name, mark in marks.items() if not mark}, fleet)
