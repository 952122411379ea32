"""The machines that hold a run's files: calling them, and copying files between them."""

import contextlib
import logging
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.clients.ssh.connection import Connection, Connections, connect_all
from orchestrator.clients.ssh.remote_call import Caller, Here, Remote, script_for
from orchestrator.errors import BadInput, Failed
from orchestrator.models.cluster import Host
from orchestrator.models.run import RunRecord
from orchestrator.node.host import file_stream
from orchestrator.runs.checkpoints import Disks
from orchestrator.store import controller
from orchestrator.store.fleets import known_hosts_file, load_fleet
from orchestrator.store.run_hosts import HostAccess, known_hosts_of
from orchestrator.util import parallel
from orchestrator.util.text import format_bytes

log = logging.getLogger(__name__)
_SILENT_SECONDS = 900
_AGAIN = "run the command again, which continues the copy"


class KeyRevoked(BadInput):
    pass


@dataclass(frozen=True)
class Machine:
    name: str
    # Both are None for this machine.
    connection: Connection | None = None
    address: str | None = None

    def disk(self, on_progress: Callable[[str], None] = lambda _: None) -> Caller:
        if self.connection is None:
            return Here()
        return Remote(
            self.connection, as_root=True, seconds=_SILENT_SECONDS, on_progress=on_progress
        )


HERE = Machine("this machine")
Machines = Mapping[str, Machine]


def of_hosts(hosts: Sequence[Host], connections: Connections) -> Machines:
    return {each.name: Machine(each.name, connections[each.name], each.address) for each in hosts}


def disks_of(machines: Machines) -> Disks:
    return {name: each.disk() for name, each in machines.items()}


@contextlib.contextmanager
def of_run(
    record: RunRecord, also: Sequence[str] = (), known: Mapping[str, HostAccess] | None = None
) -> Iterator[Machines]:
    """Those of all its attempts that answer, with a warning of the others."""
    if record.spec.is_local:
        yield {HERE.name: HERE}
        return
    if controller.own_name() and record.hosts_used and not load_fleet(str(record.spec.fleet)):
        raise KeyRevoked(
            f"{record.spec.fleet} is down, so the controller has no key for its hosts",
            f"clusterctl fleet up {' '.join(record.hosts_used)} --name {record.spec.fleet}",
        )
    known, used = known or known_hosts_of(record), record.hosts_used
    logins = {name: known[name].login for name in (*used, *also) if name in known}
    if used and not set(used) & set(logins):
        raise BadInput(
            f"the hosts of {record.name} are not in the fleet {record.spec.fleet} any more",
            f"clusterctl fleet up {' '.join(used)} --name {record.spec.fleet}",
        )
    with connect_all(logins, known_hosts_file()) as (found, failures):
        if not found or set(also) & set(failures):
            parallel.raise_together(failures)
        if absent := [name for name in used if name not in found]:
            log.warning("%s cannot be read, so what it holds is left out", ", ".join(absent))
        yield {name: Machine(name, each, known[name].address) for name, each in found.items()}


def copy(
    source: Machine, old_folder: str, sizes: Mapping[str, int], target: Machine, new_folder: str
) -> None:
    """`sizes` has the files by path. What an earlier copy has brought is not sent again."""
    names, total = list(sizes), format_bytes(sum(sizes.values()))
    if not names:
        return
    way = f"from {source.name} to {target.name}"
    log.info("copying %s %s", total, way)

    def report(done: int | str) -> None:
        log.info("copied %s of %s %s", format_bytes(int(done)), total, way)

    try:
        if target.connection is None:
            _copy_here(source, old_folder, names, new_folder, report)
        else:
            address, token = str(source.address), secrets.token_hex()
            port = source.disk().call(file_stream.offer, old_folder, names, address, token)
            target.disk(report).call(file_stream.fetch, new_folder, names, address, port, token)
    except (OSError, Failed) as error:
        raise Failed(f"copying {way} broke off: {error}", _AGAIN) from error


def _copy_here(
    source: Machine, old: str, names: list[str], new: str, report: Callable[[int], None]
) -> None:
    Path(new).mkdir(parents=True, exist_ok=True)
    parts = file_stream.held_parts(new, names)
    python = [sys.executable, "-I", "-"]
    if source.connection:
        remote = ["sudo", "-n", "python3", "-"]
        python = source.connection.openssh(remote, known_hosts_file())
    with tempfile.TemporaryFile() as script, tempfile.TemporaryFile() as errors:
        script.write(script_for(file_stream.send_over_ssh, [old, parts]))
        script.seek(0)
        with subprocess.Popen(
            python, stdin=script, stdout=subprocess.PIPE, stderr=errors, pipesize=2**20
        ) as ssh:
            assert ssh.stdout
            try:
                # A login may print something of its own first.
                for line in ssh.stdout:
                    if line.endswith(file_stream.START_MARKER):
                        break
                file_stream.receive(new, names, ssh.stdout, report)
            except OSError as error:
                errors.seek(0)
                said = errors.read().decode(errors="replace").strip().splitlines()[-1:]
                raise OSError("; ".join([str(error), *said])) from error
            finally:
                ssh.kill()
