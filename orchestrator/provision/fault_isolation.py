"""Decides whether a check's run needs looking into, and joins the findings into a verdict."""

import logging
from dataclasses import dataclass, replace
from functools import cache

from orchestrator.models.cluster import ClusterSpec, Host, names_in_logs
from orchestrator.node.host.health import NicHealth
from orchestrator.node.variables import selects_nic
from orchestrator.provision import host_check, inspection
from orchestrator.provision.allocations import Allocation
from orchestrator.rccl import isolation
from orchestrator.rccl.isolation import Counters, Culprit, Isolation, IsolationOptions
from orchestrator.rccl.parse import parse_output
from orchestrator.rccl.threshold import cluster_threshold
from orchestrator.rccl.trials import HEALTHY_SHARE, HEALTHY_SHARE_OVER_TCP, Measure
from orchestrator.rccl.verdict import Judgement

log = logging.getLogger(__name__)
# Seven rails of eight reach 306 GB/s, against AMD's mark of 304.
_NARROW_PASS = 1.05


@dataclass(frozen=True)
class FaultIsolator:
    allocation: Allocation
    judgement: Judgement
    log_text: str
    earlier_busbw: float | None
    deep: bool
    own_threshold: bool

    @property
    def _share(self) -> float:
        cluster = self.allocation.cluster
        return HEALTHY_SHARE if cluster.uses_rdma or cluster.nodes == 1 else HEALTHY_SHARE_OVER_TCP

    @property
    def _has_dropped(self) -> bool:
        busbw, earlier = self.judgement.busbw, self.earlier_busbw
        return bool(
            self.judgement.verdict == "pass" and busbw and earlier and busbw < self._share * earlier
        )

    @property
    def _is_narrow_first_pass(self) -> bool:
        found, cluster = self.judgement, self.allocation.cluster
        if found.verdict != "pass" or self.earlier_busbw or self.own_threshold:
            return False
        if not (found.busbw and found.threshold and cluster.nodes > 1 and cluster.uses_rdma):
            return False
        clear = max(_NARROW_PASS * found.threshold.busbw, found.threshold.warn_below or 0)
        return found.busbw < clear

    @property
    def _gpudirect_explains(self) -> bool:
        """Where no host has it, it explains no drop and no miss of the user's own threshold."""
        found = self.judgement
        if len(found.gpudirect_off) == self.allocation.cluster.nodes:
            return found.only_slow and not self.own_threshold
        return found.only_slow or self._has_dropped

    def run(self, measure: Measure | None) -> Isolation:
        """`measure` is None when the task's containers are gone."""
        known, cluster = self._known_culprits(), self.allocation.cluster
        failed = self.judgement.verdict == "fail"
        if measure is None or not (
            failed or self._has_dropped or self.deep or self._is_narrow_first_pass
        ):
            return Isolation(known)
        for warning in self.judgement.warnings:
            log.warning("%s", warning)
        if len({each.host for each in known}) == cluster.nodes:
            return Isolation(known)
        if failed or self._has_dropped:
            log.info("the whole fleet's run is not healthy; looking for the cause")
        elif not self.deep:
            log.info("the pass is narrow enough to hide a lost rail; looking closer")
        threshold = self.judgement.threshold if failed else None
        alone = (
            cluster_threshold(replace(cluster, nodes=1))
            if failed and not self.own_threshold
            else None
        )
        case = IsolationOptions(
            rails=_rails(cluster),
            gpus_per_host=cluster.gpus_per_node,
            fleet_failed=failed or self._has_dropped,
            explained=frozenset(each.host for each in known),
            alone_floor=alone.busbw if alone else None,
            pair_floor=threshold.busbw if threshold else None,
            pair_share=self._share,
            every_rail=self.deep or self._is_narrow_first_pass,
        )
        found = isolation.isolate(case, measure, cache(self._counters))
        return replace(found, culprits=[*known, *found.culprits])

    def _known_culprits(self) -> list[Culprit]:
        """Those that the host checks and RCCL's own log name."""
        cluster = self.allocation.cluster
        known = [
            Culprit(name, found.check, f"{name}: {found.message}", found.fix, found.device)
            for name, found in host_check.errors_in(self.allocation.findings)
            if not found.shared
        ]
        if cluster.uses_rdma and cluster.nodes > 1:
            names = names_in_logs(cluster.hosts)
            without_rdma = parse_output(self.log_text).network.hosts_without_rdma
            logged = [isolation.without_rdma(names[host]) for host in without_rdma if host in names]
            if self._gpudirect_explains:
                logged += map(isolation.without_gpudirect, self.judgement.gpudirect_off)
            known += [
                culprit
                for host in cluster.hosts
                for culprit in logged
                if culprit.host == host.name and host.name not in {each.host for each in known}
            ]
        return known

    def _counters(self) -> Counters:
        cluster = self.allocation.cluster
        before = {host.name: host.health.nics for host in cluster.hosts}
        now, _ = inspection.survey(
            self.allocation.connections, cluster.cache_dir, cluster.checkpoint_dir
        )
        return {
            host.name: {
                nic.name: _risen(before[host.name].get(nic.name), host.health.nics[nic.name])
                for nic in host.fabric.rails
            }
            for host in now
        }

    def conclude(self, found: Isolation) -> Judgement:
        judgement = self.judgement
        own = judgement.warnings if judgement.verdict == "pass" else judgement.reasons
        if self._has_dropped:
            own = [
                *own,
                f"{judgement.busbw:g} GB/s clears the threshold, but these hosts have reached "
                f"{self.earlier_busbw:.4g}; --min-busbw accepts less",
            ]
        between = [
            f"{name}: {finding.message}"
            for name, finding in host_check.errors_in(self.allocation.findings)
            if finding.shared
        ]
        if not (found.culprits or between or found.open_questions or self._has_dropped):
            return replace(judgement, bad_hosts=[])
        # The run's own reasons name all the hosts without GPUDirect, in one line.
        faults = [each.message for each in found.culprits if each.fault != "gpudirect"]
        return replace(
            judgement,
            verdict="fail",
            reasons=[*faults, *between, *own, *found.open_questions],
            bad_hosts=list(dict.fromkeys(each.host for each in found.culprits)),
        )


def _rails(cluster: ClusterSpec) -> dict[str, list[str | None]]:
    """Rails are not tried one by one where the user has chosen the NICs."""
    usable = cluster.uses_rdma and "NCCL_IB_HCA" not in cluster.env
    return {host.name: _rails_in_use(host) if usable else [] for host in cluster.hosts}


def _rails_in_use(host: Host) -> list[str | None]:
    """None stands for one that is down, or that the site leaves out."""
    listed = host.fabric.env.get("NCCL_IB_HCA", "")
    return [
        nic.name if nic.active and selects_nic(listed, nic.name) else None
        for nic in host.rails_in_order
    ]


def _risen(before: NicHealth | None, after: NicHealth) -> dict[str, int]:
    earlier = before.error_counters if before else {}
    return {name: count - earlier.get(name, count) for name, count in after.error_counters.items()}
