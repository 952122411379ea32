"""`fleet up --force` on hosts that another machine had, with the runs that it left there."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence

from orchestrator.clients.ssh.connection import Connection, Connections
from orchestrator.commands import resume
from orchestrator.errors import ClusterctlError
from orchestrator.models.run import RunRecord
from orchestrator.models.slot import is_own_container
from orchestrator.provision import containers, host_records, inspection
from orchestrator.provision.ownership import Mark
from orchestrator.store.runs import RunStore, admission_lock, all_runs
from orchestrator.util import parallel

log = logging.getLogger(__name__)
_TO_RESUME = "the machine that supervised it was replaced"
_MAY_GO_ON = "its fleet has enough other hosts, on which its old controller may restart it"


def begin(connections: Connections, marks: Mapping[str, Mark], fleet_name: str) -> None:
    """Stores the runs that the marked hosts have on record, as stopped."""
    found = host_records.read({name: connections[name] for name in marks})
    homes = Counter(mark.home for mark in marks.values())
    left = max((mark.size - homes[mark.home] for mark in marks.values()), default=0)
    _store_runs(fleet_name, found, left)
    _end_containers(connections, marks)


def _end_containers(connections: Connections, marks: Mapping[str, Mark]) -> None:
    """A new dstack server cannot adopt them, and no two trainers may write one checkpoint."""
    found = containers.running({name: connections[name] for name in marks})

    def end(pair: tuple[str, Connection]) -> None:
        host, connection = pair
        for name in found[host].values():
            if is_own_container(marks[host].fleet, name):
                log.info("stopping %s on %s", name, host)
                inspection.as_root(connection, "docker", "rm", "--force", name)

    parallel.on_each({host: (host, connections[host]) for host in found}, end)


def _store_runs(fleet_name: str, records: Sequence[RunRecord], hosts_left: int) -> None:
    with admission_lock():
        for record in records:
            run = RunStore(record.name)
            if run.exists() and run.read().created != record.created:
                log.warning("the hosts' run %s is left out, since its name is taken", run.name)
            if run.exists():
                continue
            record.spec = record.spec.model_copy(update={"fleet": fleet_name})
            may_go_on_there = hosts_left >= record.spec.nodes and not record.is_over
            if may_go_on_there:
                log.warning("%s is not resumed: %s", run.name, _MAY_GO_ON)
            record.status.finish("stopped", _MAY_GO_ON if may_go_on_there else _TO_RESUME)
            record.leave_machine()
            record.progress.total_steps = (
                record.progress.total_steps or record.spec.launch.total_steps
            )
            for attempt in record.status.history:
                attempt.log_offset = 0  # the log was on that machine
            run.create(record)
            log.info("found the run %s of %s on the hosts", run.name, record.spec.owner)


def resume_runs(fleet_name: str, secrets: Mapping[str, str]) -> None:
    """Those that were under way. One that cannot go on keeps no other from it."""
    due = [r for r in all_runs() if (r.spec.fleet, r.status.reason) == (fleet_name, _TO_RESUME)]
    for run in (RunStore(each.name) for each in due):
        try:
            resume.resume(run, resume.Changes(secrets=secrets, force=True))
            log.info("resumed %s", run.name)
        except ClusterctlError as error:
            log.warning("%s is not resumed: %s; %s", run.name, error, error.hint)
            with run.editing() as record:
                record.status.reason = f"{_TO_RESUME}, and {error}"
