"""What in the hosts' facts would stop a job, slow it, or send it over TCP."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from orchestrator.hosts.checks import consistency, gpu_state, gpus, nics, settings, system
from orchestrator.models.cluster import Host
from orchestrator.models.finding import Finding
from orchestrator.node.variables import selects_nic

__all__ = ["Finding", "Findings", "examine"]

Findings = dict[str, list[Finding]]


def examine(
    hosts: Sequence[Host], env: Mapping[str, str], more: Iterable[tuple[str, Finding]] = ()
) -> Findings:
    """Each host's findings, errors first. `env` holds the user's own settings."""
    found = {
        host.name: [
            *system.check(host),
            *gpus.check(host),
            *gpu_state.check(host),
            *nics.check(host),
            *settings.check(host, env),
        ]
        for host in hosts
    }
    for name, finding in (*consistency.check(hosts, env), *more):
        found[name].append(finding)
    # The user has taken the choice of NICs into their own hands, or none will be used.
    all_moot = "NCCL_IB_HCA" in env or not any(host.fabric.uses_rdma(env) for host in hosts)
    for host in hosts:
        unused = _left_out_by_site(host)
        found[host.name] = [
            replace(finding, severity="warning")
            if finding.of_fabric and (all_moot or finding.device in unused)
            else finding
            for finding in found[host.name]
        ]
    return {
        name: sorted(findings, key=lambda finding: (finding.severity, finding.unknown))
        for name, findings in found.items()
    }


def _left_out_by_site(host: Host) -> set[str]:
    listed = host.facts.site.env.get("NCCL_IB_HCA")
    rails = host.fabric.rails
    return {nic.name for nic in rails if listed and not selects_nic(listed.value, nic.name)}
