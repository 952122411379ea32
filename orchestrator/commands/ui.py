"""The web pages of a run: dstack's metrics, and Ray's dashboard."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.errors import BadInput
from orchestrator.models.run import RunRecord
from orchestrator.provision import dstack_server
from orchestrator.provision.endpoints import open_for_run
from orchestrator.render.tasks import DASHBOARD_PORT
from orchestrator.store.fleets import require_fleet


class Urls(NamedTuple):
    dstack: str | None
    metrics: str | None
    # For a run on a fleet, only while it is forwarded.
    ray_dashboard: str | None


@contextlib.contextmanager
def opened(record: RunRecord, forward_ray: bool) -> Iterator[Urls]:
    base = metrics = None
    if record.spec.fleet and record.cluster.metrics_url:
        # The embedded server may be back on another port since the run began.
        base = dstack_server.credentials_for(require_fleet(record.spec.fleet).server).url.rstrip(
            "/"
        )
        metrics = (
            base + record.cluster.metrics_url[record.cluster.metrics_url.rindex("/projects/") :]
        )
    if forward_ray or (record.spec.is_local and not record.is_over):
        with open_for_run(record, DASHBOARD_PORT) as jobs:
            yield Urls(base, metrics, jobs.url)
    else:
        yield Urls(base, metrics, None)


def dstack_token(record: RunRecord) -> str:
    if record.spec.is_local:
        raise BadInput(f"{record.name} ran on this machine, without dstack", "ui --ray --token")
    return dstack_server.credentials_for(require_fleet(record.spec.fleet).server).token


def ray_token(record: RunRecord) -> str:
    with open_for_run(record) as jobs:
        return jobs.token
