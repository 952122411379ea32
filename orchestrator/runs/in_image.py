"""Calls a function of `node/in_image/` in a run's image, beside whatever is training."""

import contextlib
import logging
import sys
from collections.abc import Iterator, Sequence

from orchestrator.clients.ssh.remote_call import Caller, LocalShell, Remote
from orchestrator.errors import ClusterctlError
from orchestrator.models.cluster import digest, outermost
from orchestrator.runs.machines import Machine

log = logging.getLogger(__name__)
_SILENT_SECONDS = 3600


@contextlib.contextmanager
def container(
    machine: Machine, image: str, purpose: str, folders: Sequence[str], *, online: bool = False
) -> Iterator[Caller]:
    """Each call gets a container with no GPU. A local run has this Python in place of an image.

    `purpose` names the container, so that one that an interrupted command has left is ended.
    """

    def report(message: str) -> None:
        log.info("%s: %s", machine.name, message)

    connection = machine.connection
    if connection is None:
        yield Remote(LocalShell(), python=[sys.executable], on_progress=report)
        return
    name = f"clusterctl-{digest(purpose)}"
    python = [
        *("docker", "run", "--rm", "--interactive", f"--name={name}", "--user=root"),
        f"--network={'host' if online else 'none'}",
        # If the memory runs out, the kernel ends this and not a trainer.
        "--oom-score-adj=1000",
        *(f"--volume={folder}:{folder}" for folder in outermost(set(folders))),
        *("--entrypoint=python3", image),
    ]
    remove = ("sudo", "-n", "docker", "rm", "--force", name)
    connection.run(*remove)
    try:
        yield Remote(
            connection, as_root=True, seconds=_SILENT_SECONDS, on_progress=report, python=python
        )
    except BaseException:
        with contextlib.suppress(ClusterctlError):
            connection.run(*remove)
        raise
