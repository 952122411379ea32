"""Gets a job's files onto the hosts."""

import functools
import logging
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from orchestrator.clients.ssh.connection import Connections
from orchestrator.errors import BadInput, Failed
from orchestrator.models.framework import Source
from orchestrator.node.host import run_folder
from orchestrator.planning.sources import files_in, fingerprint
from orchestrator.provision import inspection
from orchestrator.runs import machines
from orchestrator.runs.machines import Machine, Machines
from orchestrator.util import parallel

log = logging.getLogger(__name__)


def _lacking(connections: Connections, path: str) -> Connections:
    present = parallel.on_each(connections, lambda each: inspection.exists(each, path))
    return {name: connections[name] for name, there in present.items() if not there}


def require_on_hosts(connections: Connections, paths: Sequence[str]) -> None:
    for path in paths:
        if missing := _lacking(connections, path):
            raise BadInput(
                f"{path} is neither on this machine nor on {', '.join(missing)}",
                "give a path that every host has, a path here to copy, or a hub name",
            )


def upload(hosts: Machines, source: Source) -> None:
    if source.local_path is None:
        return
    connections = {name: each.connection for name, each in hosts.items() if each.connection}
    target = PurePosixPath(source.location)
    lacking = _lacking(connections, str(target.parent))
    if not lacking:
        return
    # A spare host gets its copy days after the submit.
    if _is_unchanged(source.local_path, source):
        fill = _from_here(source.local_path, source, list(lacking))
    elif holders := [hosts[name] for name in connections if name not in lacking]:
        fill = functools.partial(_from_host, holders[0], str(target.parent))
    else:
        raise Failed(
            f"{source} has changed since the run began, and {', '.join(lacking)} needs it",
            "put it back",
        )
    parallel.on_each({name: hosts[name] for name in lacking}, lambda m: _place(m, source, fill))


def _is_unchanged(path: Path, source: Source) -> bool:
    return path.exists() and (source.is_copy or fingerprint(path, source.members) == source.version)


def _from_here(path: Path, source: Source, names: Sequence[str]) -> Callable[[Machine, str], None]:
    top = PurePosixPath(source.location).name
    files = {str(PurePosixPath(top, n)): f for n, f in files_in(path, source.members).items()}
    megabytes = sum(file.stat().st_size for file in files.values()) / 1e6
    named = ", ".join(source.members) if 0 < len(source.members) < 5 else path.name
    log.info("copying %s (%.1f MB) to %s", named, megabytes, ", ".join(names))

    def fill(host: Machine, folder: str) -> None:
        assert host.connection
        if (done := host.connection.unpack(files, folder)).status:
            raise Failed(f"copying {source} failed: {done.stderr.strip()}", "is the disk full?")

    return fill


def _from_host(holder: Machine, old: str, host: Machine, folder: str) -> None:
    files = holder.disk().call(run_folder.list_files, old)
    machines.copy(holder, old, {name: each.size for name, each in files.items()}, host, folder)


def _place(host: Machine, source: Source, fill: Callable[[Machine, str], None]) -> None:
    """The folder gets its name last, so that a broken copy is never taken for a whole one."""
    connection, folder = host.connection, str(PurePosixPath(source.location).parent)
    assert connection
    draft = f"{folder}.{secrets.token_hex(4)}.draft"
    inspection.as_root(connection, "mkdir", "-p", draft)
    try:
        fill(host, draft)
        inspection.as_root(connection, "mv", "-T", draft, folder)
    except Failed:
        # On a shared cache another host may have been first.
        if not inspection.exists(connection, folder):
            raise
    finally:
        inspection.as_root(connection, "rm", "-rf", draft)
