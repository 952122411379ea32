"""Puts this very clusterctl on a host, in an environment of its own, and starts its service."""

import logging
import os
import sys
import sysconfig
import tempfile
from pathlib import Path

from orchestrator.clients.ssh.connection import Connection
from orchestrator.clients.ssh.remote_call import Remote
from orchestrator.controller import bundle, release
from orchestrator.errors import Failed
from orchestrator.node.host import controller_setup as setup
from orchestrator.provision import inspection
from orchestrator.store import controller
from orchestrator.util.text import format_bytes

log = logging.getLogger(__name__)
_INSTALL_SECONDS = 1800
# Where the hosts get dstack's agent.
_PASSED_ON = ("DSTACK_SHIM_", "DSTACK_RUNNER_")


def install(host: Connection, name: str) -> None:
    """Processes of an earlier release keep their own environment."""
    inspection.as_root(host, "true")
    remote = Remote(host, as_root=True, seconds=_INSTALL_SECONDS)
    if lacking := remote.call(setup.lacking_programs):
        raise Failed(
            f"a controller needs {', '.join(lacking)}, which {name} lacks",
            "install systemd, OpenSSH's client and git there",
        )
    folder = str(controller.ROOT / "releases" / release.version())
    if not remote.call(setup.is_installed, folder):
        _install_release(host, remote, name, folder)
    inspection.as_root(host, "install", "--directory", "--mode=700", str(controller.HOME))
    login = host.login
    variables = {key: value for key, value in os.environ.items() if key.startswith(_PASSED_ON)}
    variables |= {
        "HOME": str(controller.HOME),
        "CLUSTERCTL_HOME": str(controller.HOME),
        controller.NAME_VARIABLE: str(login).partition("@")[2].removesuffix(":22"),
    }
    script, key = str(controller.PYTHON), str(controller.KEY_FILE)
    if problem := remote.call(setup.activate, folder, script, key, variables):
        raise Failed(f"on {name}, {problem}", f"see `sudo journalctl -u {setup.UNIT}` there")


def _install_release(host: Connection, remote: Remote, name: str, folder: str) -> None:
    major, minor = sys.version_info[:2]
    python = remote.call(setup.find_python, f"python{major}.{minor}")
    if python is None:
        raise Failed(f"a controller needs Python 3.10 or later, and {name} has none", "install it")
    log.info("installing clusterctl %s on %s", release.version(), name)
    inspection.as_root(host, "mkdir", "-p", folder)
    with tempfile.TemporaryDirectory() as here:
        wheel = bundle.build_wheel(Path(here))
        _copy(host, {wheel.name: wheel}, folder)
    if problem := remote.call(setup.install_with_pip, folder, python.program, wheel.name):
        if python.kind != f"{major} {minor} {sysconfig.get_platform()}":
            raise Failed(
                f"pip cannot install clusterctl's dependencies on {name}: {problem}",
                "install python3-venv there, and give root's pip an index; or run this with the "
                "same Python release and platform as that host's, to have them copied",
            )
        files = bundle.dependency_files()
        size = format_bytes(sum(file.stat().st_size for file in files.values()))
        log.info("pip failed there (%s); copying this machine's packages, %s", problem, size)
        _copy(
            host, files, remote.call(setup.install_wheel_alone, folder, python.program, wheel.name)
        )
    if problem := remote.call(setup.finish_install, folder):
        raise Failed(f"clusterctl does not start on {name}: {problem}", f"see {folder} there")


def _copy(host: Connection, files: dict[str, Path], folder: str) -> None:
    if (done := host.unpack(files, folder)).status:
        raise Failed(f"copying to {folder} failed: {done.stderr.strip()}", "is that disk full?")
