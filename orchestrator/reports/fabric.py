"""The fabric check as a page to send to the provider."""

import math

from orchestrator.rccl.report import CheckReport
from orchestrator.rccl.verdict import format_size
from orchestrator.reports import render_page
from orchestrator.reports.chart import line_chart


def check_page(report: CheckReport) -> str:
    rows = [row for row in report.judgement.rows if row.size_bytes]
    threshold = report.judgement.threshold
    sizes = sorted({row.size_bytes for row in rows})
    curve = line_chart(
        "Bus bandwidth in GB/s, by message size",
        {
            "out of place": [
                (math.log2(r.size_bytes), r.out_of_place.busbw) for r in rows if r.out_of_place
            ],
            "in place": [(math.log2(r.size_bytes), r.in_place.busbw) for r in rows if r.in_place],
        },
        x_labels={math.log2(size): format_size(size) for size in sizes[:: -(len(sizes) // 12 + 1)]},
        level=(threshold.busbw, f"threshold {threshold.busbw:g}") if threshold else None,
        from_zero=True,
    )
    return render_page(
        "fabric.html",
        report=report,
        curve=curve,
        rail_count=max((len(host.fabric.rails) for host in report.hosts), default=0),
        bad_parts={(each.host, each.device) for each in report.isolation.culprits},
    )
