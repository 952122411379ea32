"""A run's own copy of its secrets, in dstack's store, where `fleet down` deletes them.

A task's file refers to the fleet's names, which each new cluster overwrites. Without its copy, a
resumed run would train with the tokens of whichever run came last.
"""

import os
from typing import TYPE_CHECKING

from orchestrator.models.cluster import digest
from orchestrator.models.run import RunRecord
from orchestrator.planning.training_task import secrets_from_shell
from orchestrator.render.tasks import secret_name

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack


def _own_name(record: RunRecord, variable: str) -> str:
    run = digest([record.name, record.created.isoformat()])
    return secret_name(str(record.spec.fleet), f"run_{run}_{variable}")


def values(dstack: "Dstack", record: RunRecord) -> dict[str, str]:
    """The first call takes them from this process, which has the environment of `submit`."""
    found = {}
    for variable in record.spec.secrets:
        value = dstack.secret(_own_name(record, variable))
        if value is None:
            if record.has_started:  # the last release kept no copy
                value = dstack.secret(secret_name(str(record.spec.fleet), variable))
            value = value or secrets_from_shell([variable])[variable]
            dstack.set_secret(_own_name(record, variable), value)
        found[variable] = value
    return found


def renew(dstack: "Dstack", record: RunRecord) -> None:
    """Takes those that this shell has, since a token may have expired. Raises if one is lost."""
    for variable in record.spec.secrets:
        if value := os.environ.get(variable):
            dstack.set_secret(_own_name(record, variable), value)
    values(dstack, record)
