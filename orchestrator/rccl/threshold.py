"""The bus bandwidth that a healthy fabric must reach, and where that number comes from."""

from dataclasses import dataclass, replace

from orchestrator.models.cluster import ClusterSpec
from orchestrator.models.gpus import GpuModel
from orchestrator.node.host.fabric import cluster_interface

# AMD accepts two MI300X hosts at 304 GB/s on 8 x 400 Gb/s, whose line rate is 400 GB/s.
_AMD_LINE_RATE = 400.0
_AMD_LOWER_MARK = 304
_SHARE_OF_LINE_RATE = _AMD_LOWER_MARK / _AMD_LINE_RATE
# No published mark exists for TCP; this only tells a working link from a broken one.
_TCP_SHARE_OF_LINE_RATE = 0.1


@dataclass(frozen=True)
class Threshold:
    busbw: float
    source: str
    # A figure under this passes with a warning.
    warn_below: float | None = None


def given_threshold(busbw: float) -> Threshold:
    return Threshold(busbw, "given with --min-busbw")


def log_threshold(gpu: GpuModel, ranks: int | None, nodes: int | None) -> Threshold | None:
    """A log shows no link rates, so this assumes AMD's design: a 400 Gb/s NIC for each GPU."""
    if not gpu.busbw_marks:
        return None
    gpus_per_node = max(ranks // nodes, 1) if ranks and nodes else min(gpu.busbw_marks)
    mark = _amd_mark(gpu, gpus_per_node)
    if nodes == 1:
        return mark
    found = _with_rails(mark, gpus_per_node, 400)
    return replace(found, source=f"{found.source} (assumed: a log does not show the links)")


def cluster_threshold(cluster: ClusterSpec) -> Threshold | None:
    mark = _amd_mark(cluster.gpu, cluster.gpus_per_node)
    if cluster.nodes == 1:
        return mark
    if not cluster.uses_rdma:
        limit = _tcp_limit(cluster)
        return mark if mark and limit and mark.busbw < limit.busbw else limit
    # The best host and the best link set the bar: a dead or slow rail must not lower it.
    rails = [host.fabric.rails for host in cluster.hosts]
    rate = max((nic.rate_gbps for nics in rails for nic in nics), default=0)
    if not rate:
        return mark
    return _with_rails(mark, max(host.fabric.rail_count for host in cluster.hosts), rate)


def _amd_mark(gpu: GpuModel, gpus_per_node: int) -> Threshold | None:
    if gpus_per_node in gpu.busbw_marks:
        return _published_mark(gpu, gpus_per_node)
    meshed = min(gpu.busbw_marks, default=0)
    if not 1 < gpus_per_node < meshed:
        return None
    # Each GPU has its own xGMI link to each of the others.
    mark, links, all_links = _published_mark(gpu, meshed), gpus_per_node - 1, meshed - 1
    return Threshold(
        round(mark.busbw * links / all_links, 1),
        f"{mark.source} ({mark.busbw:g}), scaled to {links} of {all_links} xGMI links",
        mark.warn_below and round(mark.warn_below * links / all_links, 1),
    )


def _published_mark(gpu: GpuModel, gpus_per_node: int) -> Threshold:
    mark = gpu.busbw_marks[gpus_per_node]
    if mark <= _AMD_LOWER_MARK:
        return Threshold(mark, f"AMD's acceptance mark for {gpu.name}")
    # AMD's guide has 304 on the pages of MI350X and MI355X, and 350 on those of its tests.
    # Working clusters measure between the two.
    return Threshold(_AMD_LOWER_MARK, f"the lower of AMD's acceptance marks for {gpu.name}", mark)


def _with_rails(mark: Threshold | None, count: int, rate_gbps: float) -> Threshold:
    line_rate = count * rate_gbps / 8
    share = round(line_rate * _SHARE_OF_LINE_RATE, 1)
    if mark and (line_rate >= _AMD_LINE_RATE or mark.busbw <= share):
        return replace(mark, source=f"{mark.source}, with {count} x {rate_gbps:g} Gb/s links")
    return Threshold(
        share,
        f"{_SHARE_OF_LINE_RATE:.0%} of the line rate of {count} x {rate_gbps:g} Gb/s, "
        "the share in AMD's mark for MI300X",
    )


def _tcp_limit(cluster: ClusterSpec) -> Threshold | None:
    interfaces = [cluster_interface(host.facts, host.address) for host in cluster.hosts]
    gbps = max((each.speed_mbps or 0 for each in interfaces if each), default=0) / 1000
    if not gbps:
        return None
    return Threshold(
        round(gbps / 8 * _TCP_SHARE_OF_LINE_RATE, 2),
        f"{_TCP_SHARE_OF_LINE_RATE:.0%} of the {gbps:g} Gb/s link, clusterctl's own floor for TCP",
    )
