"""Makes the first release's runs fit to share their fleet.

Their supervisors take the whole fleet for their own, and their secrets are stored only under the
first slot's names, which the next cluster there overwrites.
"""

import contextlib

from orchestrator.clients.processes import end_process
from orchestrator.errors import BadInput
from orchestrator.provision import dstack_server, run_secrets
from orchestrator.runs import supervisor_process
from orchestrator.store.fleets import require_fleet
from orchestrator.store.runs import RunStore, all_runs


def take_up_old_runs(fleet_name: str | None) -> None:
    """Comes before anything else gets hosts. Their jobs go on undisturbed."""
    of_fleet = [each for each in all_runs() if fleet_name and each.spec.fleet == fleet_name]
    for record in (each for each in of_fleet if each.cluster.reserved is None):
        if record.spec.secrets and record.status.state != "succeeded":
            dstack = dstack_server.connect(require_fleet(fleet_name).server)
            with contextlib.suppress(BadInput):
                run_secrets.values(dstack, record)
        run = RunStore(record.name)
        with run.editing() as stored:
            end_process(stored.status.supervisor)
            stored.cluster.reserved, stored.status.supervisor = list(stored.cluster.hosts), None
        supervisor_process.adopt(run)
