"""Picks out of RCCL's debug log the few lines that show the transport and what went wrong."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Iterable, Sequence

# Lines with the same match say the same. Each kind has its own limit, so that none can crowd out
# another.
_KINDS = (
    re.compile(r"NCCL WARN.*"),
    re.compile(r"via NET/[^/]+/\d+|Using network.*|Failed to open libibverbs"),
    re.compile(r"GDRDMA not enabled|Disabled for HCA \d+|(?<= )\(distance \d+ >"),
    re.compile(r"NET/IB : (?!GPU Direct RDMA).*"),
)
_MAX_LINES_OF_A_KIND = 40
_HOST = re.compile(r"(?<![\w.-])[\w.-]+(?=:\d+:\d+ \[\d+\])")


def distinct_evidence(lines: Iterable[str]) -> list[str]:
    """One line for each warning, network, NIC and reason, out of thousands of channel lines."""
    found: list[dict[tuple[str, bool], str]] = [{} for _ in _KINDS]
    for line in lines:
        for kind, kept in zip(_KINDS, found):
            match = kind.search(line)
            if match:
                kept.setdefault((match[0], "/GDRDMA" in line), line.strip())
                break
    # The warnings come last, where a reader of the log's end sees them.
    return [line for kept in reversed(found) for line in list(kept.values())[:_MAX_LINES_OF_A_KIND]]


def with_host_name(evidence: str, name: str) -> str:
    return _HOST.sub(name, evidence)


def told_apart(evidence: Sequence[str], addresses: Sequence[str]) -> list[str]:
    """Each node's evidence. Where hosts share a name, their addresses take its place."""
    names = [name for text in evidence for name in set(_HOST.findall(text))]
    if len(set(names)) == len(names):
        return list(evidence)
    return [with_host_name(text, address) for text, address in zip(evidence, addresses)]


def evidence_in(files: Iterable[Path]) -> str:
    logs = (path.read_text(errors="replace") for path in sorted(files))
    return "\n".join(distinct_evidence(line for log in logs for line in log.splitlines()))
