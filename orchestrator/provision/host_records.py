"""A copy of each run's record on its hosts, for whoever takes over from a machine that is lost."""

import contextlib
from collections.abc import Sequence

from orchestrator.clients.ssh.connection import Connection, Connections
from orchestrator.errors import ClusterctlError
from orchestrator.models.run import RunRecord
from orchestrator.provision import inspection
from orchestrator.provision.ownership import MARK_FILE
from orchestrator.store import controller
from orchestrator.store.run_format import RunFile
from orchestrator.store.run_hosts import known_hosts_of
from orchestrator.util import parallel

_FOLDER = MARK_FILE.with_name("runs")


def _file(record: RunRecord) -> str:
    return f"{_FOLDER}/{record.name}.json"


def _text(record: RunRecord) -> str:
    return f"{RunFile.of(record).model_dump_json()}\n"


def save(record: RunRecord) -> None:
    """Any one host is enough, so those that fail are passed over."""
    if not (controller.own_name() and record.has_started):
        return
    known, text = known_hosts_of(record), _text(record)
    logins = {name: known[name].login for name in record.cluster.hosts if name in known}
    with inspection.connected_where_possible(logins) as (connections, _):
        parallel.try_each(connections, lambda each: inspection.write(each, _file(record), text))


def save_all(connections: Connections, records: Sequence[RunRecord]) -> None:
    """For the runs that a controller has from before its fleet came up."""

    def write(host: str) -> None:
        for record in (each for each in records if host in each.cluster.hosts):
            inspection.write(connections[host], _file(record), _text(record))

    if controller.own_name():
        parallel.try_each({host: host for host in connections}, write)


def remove(host: Connection, record: RunRecord | None = None) -> None:
    """With no record, all."""
    inspection.as_root(host, "rm", *(("-f", _file(record)) if record else ("-rf", str(_FOLDER))))


def _read(host: Connection) -> Sequence[RunRecord]:
    found = []
    listing = ("find", str(_FOLDER), "-name", "*.json", "-exec", "cat", "{}", "+")
    for line in host.run("sudo", "-n", *listing).stdout.split("\n"):
        with contextlib.suppress(ValueError, ClusterctlError):
            found.append(RunFile.model_validate_json(line).record())
    return found


def read(connections: Connections) -> list[RunRecord]:
    """Of each run, the copy that has got furthest."""
    copies = [each for own in parallel.on_each(connections, _read).values() for each in own]
    copies.sort(key=lambda each: (each.created, len(each.status.events), each.attempts))
    return list({each.name: each for each in copies}.values())
