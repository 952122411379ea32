"""A run's own copy of its secrets, in dstack's store.

A task's file refers to its slot's names, which each new cluster overwrites. And a supervisor may
be started by a process that never saw its user's shell.
"""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from orchestrator.errors import BadInput, ClusterctlError
from orchestrator.models.cluster import digest
from orchestrator.models.run import RunRecord, user_name
from orchestrator.models.slot import secrets_prefix
from orchestrator.provision import dstack_server
from orchestrator.store.fleets import load_fleet, require_fleet

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack

log = logging.getLogger(__name__)


def _own_name(record: RunRecord, variable: str) -> str:
    run = digest([record.name, record.created.isoformat()])
    return f"{secrets_prefix(str(record.spec.fleet))}run_{run}_{variable}"


def values(dstack: "Dstack", record: RunRecord) -> dict[str, str]:
    found = {}
    for variable in record.spec.secrets:
        value = dstack.secret(_own_name(record, variable))
        # The first release kept no copy.
        is_old = value is None and record.cluster.reserved is None
        if is_old and (value := dstack.secret(record.slot.secret(variable))):
            dstack.set_secret(_own_name(record, variable), value)
        if value is None:
            raise BadInput(
                f"the secret {variable} of {record.name} is no longer stored",
                f"export {variable}, as {record.spec.owner}, and resume the run",
            )
        found[variable] = value
    return found


def store(records: Sequence[RunRecord], from_shell: Mapping[str, str]) -> None:
    """Takes those that their owner's shell has, since a token may have expired.

    Raises if one is neither there nor stored.
    """
    needy = [each for each in records if each.spec.secrets]
    if not needy:
        return
    dstack = dstack_server.connect(require_fleet(needy[0].spec.fleet).server)
    for record in needy:
        is_own = record.spec.owner == user_name()
        given = {name: from_shell[name] for name in record.spec.secrets if name in from_shell}
        for variable, value in given.items() if is_own else ():
            dstack.set_secret(_own_name(record, variable), value)
        if not is_own or len(given) < len(record.spec.secrets):
            values(dstack, record)


def forget(records: Sequence[RunRecord]) -> None:
    """Where the server does not answer, they stay until `fleet down`."""
    for fleet_name in {each.spec.fleet for each in records if each.spec.secrets}:
        names = {_own_name(each, variable) for each in records for variable in each.spec.secrets}
        try:
            if fleet := load_fleet(str(fleet_name)):
                dstack_server.connect(fleet.server).delete_secrets(names.__contains__)
        except ClusterctlError as error:
            log.warning("the run's secrets stay in dstack until `fleet down`: %s", error)
