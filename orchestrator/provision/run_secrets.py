"""A run's own copy of its secrets, in dstack's store.

A task's file refers to its slot's names, which each new cluster overwrites. And a run that has
waited is started by a process that never saw its user's shell.
"""

import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestrator.errors import BadInput, ClusterctlError
from orchestrator.models.cluster import digest
from orchestrator.models.run import RunRecord, user_name
from orchestrator.models.slot import secrets_prefix
from orchestrator.planning.training_task import secrets_from_shell
from orchestrator.provision import dstack_server
from orchestrator.store.fleets import load_fleet, require_fleet

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack

log = logging.getLogger(__name__)


def _own_name(record: RunRecord, variable: str) -> str:
    run = digest([record.name, record.created.isoformat()])
    return f"{secrets_prefix(str(record.spec.fleet))}run_{run}_{variable}"


def values(dstack: "Dstack", record: RunRecord) -> dict[str, str]:
    """The first call takes them from this process, which has the environment of `submit`."""
    found = {}
    for variable in record.spec.secrets:
        value = dstack.secret(_own_name(record, variable))
        if value is None:
            if record.has_started and record.cluster.reserved is None:
                value = dstack.secret(record.slot.secret(variable))  # the first release had no copy
            value = value or _from_shell(record, variable)
            dstack.set_secret(_own_name(record, variable), value)
        found[variable] = value
    return found


def store(records: Sequence[RunRecord]) -> None:
    """For runs of one fleet that have to wait."""
    if needy := [each for each in records if each.spec.secrets]:
        dstack = dstack_server.connect(require_fleet(needy[0].spec.fleet).server)
        for record in needy:
            renew(dstack, record)


def _from_shell(record: RunRecord, variable: str) -> str:
    if record.spec.owner != user_name():
        raise BadInput(
            f"{variable} of {record.name} is not stored, and this is not its owner's shell",
            f"{record.spec.owner} can export it, and submit or resume the run",
        )
    return secrets_from_shell([variable])[variable]


def renew(dstack: "Dstack", record: RunRecord) -> None:
    """Takes those that this shell has, since a token may have expired. Raises if one is lost."""
    for variable in record.spec.secrets:
        if record.spec.owner == user_name() and (value := os.environ.get(variable)):
            dstack.set_secret(_own_name(record, variable), value)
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
