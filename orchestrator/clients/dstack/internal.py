"""Every use of dstack's private modules, each with its reason."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import pydantic
from dstack._internal.core.errors import DstackError, ResourceNotExistsError, SSHError
from dstack._internal.core.models.configurations import parse_apply_configuration
from dstack._internal.core.models.instances import SSHConnectionParams
from dstack._internal.core.services.ssh.tunnel import IPSocket, SocketPair, SSHTunnel
from dstack._internal.utils.path import FileContent, FilePath
from dstack._internal.utils.ssh import resolve_ssh_key

from orchestrator.errors import Unreachable
from orchestrator.models.cluster import Login
from orchestrator.node.peers import JOB_SSH_PORT

# dstack.api exports only ClientError, which is not the base of all that the client raises.
__all__ = ["DstackError", "ResourceNotExistsError", "forward_port", "key_pair", "refusals"]


def refusals(config: dict[str, Any]) -> list[tuple[tuple[str | int, ...], str]]:
    """What dstack's own parser objects to, and where. Only its CLI has a parser for any file."""
    try:
        parse_apply_configuration(config)
    except DstackError as error:
        cause = error.args[0] if error.args else None
        if not isinstance(cause, pydantic.ValidationError):
            return [((), str(error))]
        return [(each["loc"], each["msg"]) for each in cause.errors(include_input=False)]
    except (TypeError, ValueError, AttributeError) as error:  # some of its validators trust types
        return [((), str(error))]
    return []


def limit_requests(api: Any, seconds: float) -> None:
    """dstack's client waits for an answer for ever, and has no setting for that."""
    api._s.request = functools.partial(api._s.request, timeout=seconds)


def shim_url(template: str | None) -> str:
    """Where a server with this DSTACK_SHIM_DOWNLOAD_URL sends its hosts. No API says it."""
    from dstack._internal import settings
    from dstack._internal.core.backends.base.compute import get_dstack_shim_download_url

    settings.DSTACK_SHIM_DOWNLOAD_URL = template
    return str(get_dstack_shim_download_url("amd64"))


def key_pair(identity_file: str) -> dict[str, str]:
    """The API wants a fleet's keys as text, in the form that only dstack's CLI prepares."""
    public, _, private, _ = resolve_ssh_key(Path(identity_file).expanduser())
    return {"public": public, "private": private or ""}


@contextlib.contextmanager
def forward_port(host: Login, user_key: str, remote_port: int, local_port: int) -> Iterator[None]:
    """dstack's port forward into a job's container, by the route that `dstack attach` takes.

    The public `Run.attach` edits ~/.ssh/config, cannot be given a jump host's key, and shares one
    tunnel between processes, so that the first command to end would cut off the others.
    """
    hops = [
        (
            SSHConnectionParams(hostname=hop.hostname, username=hop.user, port=hop.port),
            FilePath(hop.identity_files[0]),
        )
        for hop in filter(None, (host.jump, host))
    ]
    tunnel = SSHTunnel(
        destination="root@localhost",
        port=JOB_SSH_PORT,
        identity=FileContent(user_key),
        ssh_proxies=hops,
        forwarded_sockets=[
            SocketPair(IPSocket("127.0.0.1", local_port), IPSocket("127.0.0.1", remote_port))
        ],
        options={
            # Every container makes a new host key.
            "StrictHostKeyChecking": "no",
            "UserKnownHostsFile": "/dev/null",
            "IdentitiesOnly": "yes",
            "ExitOnForwardFailure": "yes",
            # Ray's client has no time limits; a dead link has to end the tunnel to be noticed.
            "ServerAliveInterval": "5",
            "ServerAliveCountMax": "4",
        },
        batch_mode=True,
    )
    try:
        tunnel.open()
    except SSHError as error:
        raise Unreachable(
            f"cannot forward port {remote_port} from {host}: {str(error).strip()[-300:]}",
            "clusterctl fleet status",
        ) from error
    try:
        yield
    finally:
        tunnel.close()


def _serve(port: int) -> None:
    """The embedded server. `dstack server` would call home for updates and log the admin token."""
    import uvicorn
    from dstack._internal.server.main import app

    # isort: split
    from dstack._internal.server.background.pipeline_tasks import jobs_running

    # dstack ends a job that it cannot reach for two minutes, and has no setting for that. This
    # server goes offline with the user's laptop, and clusterctl notices lost hosts by itself.
    jobs_running.JOB_DISCONNECTED_RETRY_TIMEOUT = timedelta(days=30)
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="error")


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
