"""The key by which a controller logs in to the hosts, in their users' authorized_keys."""

import logging
from collections.abc import Sequence
from pathlib import Path

from orchestrator.clients.ssh.connection import Connections
from orchestrator.clients.ssh.remote_call import Remote
from orchestrator.errors import ClusterctlError
from orchestrator.models.cluster import Host, Login
from orchestrator.node.host import controller_setup
from orchestrator.provision import inspection
from orchestrator.store import controller
from orchestrator.store.fleets import all_fleets
from orchestrator.util import parallel

log = logging.getLogger(__name__)


def public_key() -> str:
    return Path(f"{controller.KEY_FILE}.pub").read_text().strip()


def edit(connections: Connections, add: str, remove: str) -> None:
    parallel.on_each(
        connections, lambda each: Remote(each).call(controller_setup.edit_keys, add, remove)
    )


def _jumps_of(hosts: Sequence[Host]) -> dict[str, Login]:
    logins = inspection.logins_of(hosts).values()
    return {str(each.jump): each.jump for each in logins if each.jump}


def revoke(hosts: Sequence[Host]) -> None:
    """Also on the jump hosts that no other host is behind."""
    if not (controller.own_name() and hosts):
        return
    leaving = {host.address for host in hosts}
    staying = [h for fleet in all_fleets() for h in fleet.hosts if h.address not in leaving]
    jumps = {
        name: each for name, each in _jumps_of(hosts).items() if name not in _jumps_of(staying)
    }
    try:
        logins, key = inspection.logins_of(hosts) | jumps, public_key()
        with (
            inspection.connected_where_possible(logins) as (connections, failures),
            inspection.connected_where_possible(inspection.logins_of(staying)) as (others, _),
        ):
            try:
                edit(connections, add="", remove=key)
            finally:
                edit(others, add=key, remove="")  # they may share the file
        parallel.raise_together(failures)
    except ClusterctlError as error:
        line = f"the line that ends in {controller_setup.KEY_COMMENT}"
        log.warning("%s; delete %s from ~/.ssh/authorized_keys there", error, line)
