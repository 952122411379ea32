"""The rails' error counters, before and after a check: a link can lose packets and still pass."""

import logging
from dataclasses import replace

from orchestrator.clients.ssh.remote_call import Remote
from orchestrator.models.cluster import Host
from orchestrator.node.host import runtime
from orchestrator.provision.allocations import Allocation
from orchestrator.rccl.isolation import Counters
from orchestrator.rccl.verdict import Judgement
from orchestrator.util import parallel

log = logging.getLogger(__name__)
_MAX_COUNTERS_NAMED = 3


def read(allocation: Allocation) -> Counters:
    """A host that does not answer is left out."""
    cluster = allocation.cluster
    if cluster.nodes == 1 or not cluster.uses_rdma:
        return {}

    def of_host(host: Host) -> dict[str, dict[str, int]]:
        netdevs = {nic.name: nic.netdev for nic in host.fabric.live_rails}
        return Remote(allocation.connections[host.name]).call(runtime.error_counters, netdevs)

    found, failures = parallel.try_each({host.name: host for host in cluster.hosts}, of_host)
    for name, error in failures.items():
        log.info("note: unknown: the error counters of %s: %s", name, error)
    return found


def describe_rises(before: Counters, after: Counters) -> list[str]:
    """A line for each host on which any rose."""
    lines = []
    for host, rails in after.items():
        rises = [
            (count - before.get(host, {}).get(rail, {}).get(name, count), rail, name)
            for rail, counters in rails.items()
            for name, count in counters.items()
        ]
        risen = sorted((each for each in rises if each[0] > 0), reverse=True)
        named = [f"{rail} {name} +{rise}" for rise, rail, name in risen[:_MAX_COUNTERS_NAMED]]
        more = f", and {len(risen) - len(named)} more" if len(risen) > len(named) else ""
        if named:
            lines.append(
                f"{host}: error counters rose during the check: {', '.join(named)}{more}; "
                "if they keep rising, check those cables and the lossless class"
            )
    return lines


def with_rises(judgement: Judgement, allocation: Allocation, before: Counters) -> Judgement:
    """Rises are warnings, since congestion alone moves some of these counters."""
    if judgement.verdict != "pass":
        return judgement
    lines = describe_rises(before, read(allocation))
    return replace(
        judgement, reasons=[*judgement.reasons, *lines], warnings=[*judgement.warnings, *lines]
    )
