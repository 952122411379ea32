"""`stacks`: what every rank of a run is doing now."""

from orchestrator.errors import BadInput
from orchestrator.models.run import RunRecord
from orchestrator.models.stacks import Stacks
from orchestrator.provision import inspection
from orchestrator.runs import checkpoints
from orchestrator.runs.stacks import collect
from orchestrator.store.fleets import require_fleet
from orchestrator.util import parallel


def stacks(record: RunRecord) -> Stacks:
    # In both cases, the containers on its hosts may be another run's.
    if record.is_over:
        command = "report" if record.status.state == "succeeded" else "diagnose"
        raise BadInput(
            f"{record.name} has {record.status.state}, so it has no ranks to read",
            f"clusterctl {command} {record.name}",
        )
    if record.cluster.id is None:
        raise BadInput(
            f"{record.name} is {record.status.state}, and has no cluster yet",
            f"clusterctl status {record.name} --follow",
        )
    if record.spec.is_local:
        return collect(record, checkpoints.THIS_MACHINE)
    fleet = require_fleet(record.spec.fleet)
    hosts = [host for host in fleet.hosts if host.name in record.cluster.hosts]
    with inspection.connected_where_possible(inspection.logins_of(hosts)) as (
        connections,
        failures,
    ):
        if not connections:
            parallel.raise_together(failures)
        return collect(record, checkpoints.disks_of(connections), failures)
