"""What a host downloads when dstack adds it. dstack reports a failure late, or not at all."""

import json
import logging

from orchestrator.clients.ssh.connection import Connection, Connections
from orchestrator.errors import Unreachable
from orchestrator.provision import dstack_server, images
from orchestrator.util import parallel

log = logging.getLogger(__name__)
# The shim counts the GPUs in a container of this image.
_AMD_SMI_IMAGE = "dstackai/amd-smi:latest"
_FIRST_BYTE = (
    *("curl", "--fail", "--silent", "--show-error", "--location", "--max-time", "30"),
    *("--range", "0-0", "--output", "/dev/null", "--config", "-"),
)


def ready_for_dstack(connections: Connections, embedded: bool) -> None:
    """Only of the embedded server is it known where the hosts will be sent for the shim."""
    if embedded and connections:
        from orchestrator.clients.dstack.internal import shim_url

        url = shim_url(dstack_server.embedded_environment().get("DSTACK_SHIM_DOWNLOAD_URL"))
        parallel.on_each(connections, lambda each: _require_download(each, url))
    for problem in images.pull_problems(
        _AMD_SMI_IMAGE, images.fetch(connections, [_AMD_SMI_IMAGE])
    ):
        log.warning("%s. Without it dstack may see no GPU: %s", problem.message, problem.hint)


def _require_download(connection: Connection, url: str) -> None:
    # Not on the command line, because a mirror's address can hold a token.
    config = f"url = {json.dumps(url)}\n".encode()
    done = connection.run("sudo", "-n", *_FIRST_BYTE, feed=lambda stdin: stdin.write(config))
    if done.status:
        raise Unreachable(
            f"cannot download dstack's shim: {done.stderr.strip()}",
            "let the host reach dstack's downloads on S3, or name a mirror in "
            "DSTACK_SHIM_DOWNLOAD_URL and DSTACK_RUNNER_DOWNLOAD_URL; a running embedded server "
            "takes them after `clusterctl fleet down`",
        )
