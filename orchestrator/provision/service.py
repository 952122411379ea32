"""What takes a host out of service, and what brings it back."""

from collections.abc import Collection

from orchestrator.hosts.checks import Findings
from orchestrator.provision import host_check
from orchestrator.rccl.verdict import Judgement
from orchestrator.store.host_states import record_faults
from orchestrator.util.parallel import Failures

# The one passes by itself, and the other follows from a run's own variables.
_NO_FAULT_OF_THE_HOST = ("gpu-busy", "rdma-choice")


def note_silent(fleet_name: str, failures: Failures) -> None:
    """Only once another host has answered, since the fault may be this machine's."""
    if failures:
        record_faults(fleet_name, {name: str(error) for name, error in failures.items()})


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
    record_faults(fleet_name, faults, sound.intersection(taken))


def note_verdict(fleet_name: str, judgement: Judgement) -> None:
    if judgement.bad_hosts:
        reason = f"the fabric check blamed it: {judgement.reasons[0]}"
        record_faults(fleet_name, dict.fromkeys(judgement.bad_hosts, reason))
