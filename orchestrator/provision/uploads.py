"""Gets a job's files onto the hosts."""

import logging
import secrets
from collections.abc import Sequence
from pathlib import PurePosixPath

from orchestrator.clients.ssh.connection import Connection, Connections
from orchestrator.errors import BadInput, Failed
from orchestrator.models.framework import Source
from orchestrator.planning.sources import files_in, fingerprint
from orchestrator.provision import inspection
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


def upload(connections: Connections, source: Source) -> None:
    if source.local_path is None:
        return
    target = PurePosixPath(source.location)
    folder = str(target.parent)
    lacking = _lacking(connections, folder)
    if not lacking:
        return
    # A spare host gets its copy days after the submit.
    if (
        not source.local_path.exists()
        or fingerprint(source.local_path, source.members) != source.version
    ):
        raise Failed(
            f"{source} has changed since the run began, and {', '.join(lacking)} needs it",
            "put it back",
        )
    files = {
        str(PurePosixPath(target.name, n)): f
        for n, f in files_in(source.local_path, source.members).items()
    }
    megabytes = sum(file.stat().st_size for file in files.values()) / 1e6
    named = ", ".join(source.members) if 0 < len(source.members) < 5 else source.local_path.name
    log.info("copying %s (%.1f MB) to %s", named, megabytes, ", ".join(lacking))

    def copy(connection: Connection) -> None:
        # The folder gets its name last, so that a broken copy is never taken for a whole one.
        draft = f"{folder}.{secrets.token_hex(4)}.draft"
        inspection.as_root(connection, "mkdir", "-p", draft)
        done = connection.unpack(files, draft)
        if done.status == 0:
            done = connection.run("sudo", "-n", "mv", "-T", draft, folder)
        inspection.as_root(connection, "rm", "-rf", draft)
        # On a shared cache another host may have been first.
        if not inspection.exists(connection, folder):
            raise Failed(f"copying {source} failed: {done.stderr.strip()}", "is the disk full?")

    parallel.on_each(lacking, copy)
