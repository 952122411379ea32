"""What takes a host out of service, and what brings it back."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from orchestrator.errors import Unreachable
from orchestrator.hosts.checks import Findings
from orchestrator.models.cluster import ClusterSpec, Fleet, Host
from orchestrator.planning import check_history
from orchestrator.provision import gateways, host_check, inspection
from orchestrator.rccl.verdict import Judgement
from orchestrator.store.host_states import record_faults
from orchestrator.util.parallel import Failures
from orchestrator.util.polling import Wait
from orchestrator.util.text import few

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack

# The one passes by itself, and the other follows from a run's own variables.
_NO_FAULT_OF_THE_HOST = ("gpu-busy", "rdma-choice")
_AGENT_SECONDS, _MAX_OTHERS_ASKED = 45, 3


def note_silent(fleet: Fleet, failures: Failures, *, has_answer: bool) -> None:
    """Only once another host has answered, since the fault may be this machine's."""
    if failures and (has_answer or _another_answers(fleet, failures)):
        record_faults(fleet.name, {name: str(error) for name, error in failures.items()})


def _another_answers(fleet: Fleet, silent: Collection[str]) -> bool:
    others = [host for host in fleet.hosts if host.name not in silent][:_MAX_OTHERS_ASKED]
    with inspection.connected_where_possible(inspection.logins_of(others)) as (found, _):
        return bool(found)


def require_agents(dstack: "Dstack", fleet: Fleet, hosts: Sequence[Host]) -> None:
    """A host can answer over SSH while dstack's shim on it is dead. One that is back needs time."""
    for wait in Wait(_AGENT_SECONDS, interval=1):
        found = gateways.instances_by_host(dstack.instances(fleet.name) or [], fleet.hosts)
        silent = [
            host.name for host in hosts if (each := found.get(host.name)) and each.unreachable
        ]
        if not silent:
            return
        wait.report(f"waiting until dstack reaches {few(silent)}")
    record_faults(fleet.name, dict.fromkeys(silent, "dstack cannot reach its agent there"))
    raise Unreachable(
        f"dstack cannot reach its agent on {few(silent)}", "`clusterctl fleet up` again repairs it"
    )


def note_findings(
    fleet_name: str, findings: Findings, taken: Collection[str], with_fabric: bool
) -> None:
    errors = host_check.errors_in(findings, with_fabric)
    sound = findings.keys() - {name for name, _ in errors}
    # What all hosts have in common is a matter of the set-up, and taking them out would not help.
    faults = {
        name: each.message
        for name, each in reversed(errors)
        if sound and not each.shared and each.check not in _NO_FAULT_OF_THE_HOST
    }
    # No look at one host shows what a fabric check has found.
    back = sound.intersection(taken) - check_history.blamed_hosts(fleet_name)
    record_faults(fleet_name, faults, back)


def note_verdict(cluster: ClusterSpec, judgement: Judgement) -> None:
    if judgement.bad_hosts:
        reason = f"the fabric check blamed it: {judgement.reasons[0]}"
        record_faults(cluster.fleet_name, dict.fromkeys(judgement.bad_hosts, reason))
    elif judgement.verdict == "pass":
        record_faults(cluster.fleet_name, {}, [host.name for host in cluster.hosts])
