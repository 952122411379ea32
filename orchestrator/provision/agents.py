"""dstack's agent on the hosts, its shim, which dstack installs once and never looks after."""

import logging
from collections.abc import Sequence

from orchestrator.clients.ssh.connection import Connection, Connections
from orchestrator.errors import ClusterctlError
from orchestrator.models.cluster import Host
from orchestrator.provision import controller_key, host_records, inspection, ownership
from orchestrator.util import parallel
from orchestrator.util.text import few

log = logging.getLogger(__name__)
_UNIT = "dstack-shim"
_FILES = (f"/usr/local/bin/{_UNIT}", f"/etc/systemd/system/{_UNIT}.service")


def repair(connections: Connections) -> list[str]:
    """Starts those that are stopped. Returns the hosts on which dstack has to install it anew."""

    def is_installed(host: Connection) -> bool:
        return all(inspection.exists(host, path) for path in _FILES)

    def start_if_stopped(host: Connection) -> bool:
        if not host.run("sudo", "-n", "systemctl", "--quiet", "is-active", _UNIT).status:
            return False
        inspection.as_root(host, "systemctl", "--quiet", "enable", _UNIT)
        inspection.as_root(host, "systemctl", "restart", _UNIT)
        return True

    installed = parallel.on_each(connections, is_installed)
    whole = {name: each for name, each in connections.items() if installed[name]}
    if started := [n for n, did in parallel.on_each(whole, start_if_stopped).items() if did]:
        log.info("dstack's agent was stopped on %s, and runs again", few(started))
    return [name for name in connections if name not in whole]


def let_go(hosts: Sequence[Host]) -> None:
    """dstack leaves its shim running as a service. A host that another fleet has keeps it."""
    command = ("systemctl", "--quiet", "disable", "--now", _UNIT)

    def stop(host: Host) -> None:
        try:
            with inspection.connected(inspection.logins_of([host])) as connections:
                if foreign := ownership.foreign_among(ownership.read_marks(connections)):
                    log.info("%s stays in %s", host.name, foreign[host.name])
                    return
                parallel.on_each(connections, host_records.remove)
                parallel.on_each(connections, ownership.remove_mark)
                parallel.on_each(connections, lambda each: inspection.as_root(each, *command))
        except ClusterctlError as error:
            log.warning("%s; to stop dstack's agent there: sudo %s", error, " ".join(command))

    parallel.on_each({host.name: host for host in hosts}, stop)
    controller_key.revoke(hosts)
