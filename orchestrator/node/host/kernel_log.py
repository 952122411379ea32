"""Finds recent trouble with GPUs and rails in the kernel's log."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from .limited import output_as_root
from .sysfs import leading_number, read

RECENT_SECONDS = 24 * 3600
# Links go down and up while the network is being configured.
_BOOT_SECONDS = 300
_LINK_DOWN = "a rail's link going down"
_KINDS = {
    "a GPU reset": re.compile(r"GPU reset begin"),
    "a GPU hang": re.compile(r"GPU hang|Queue preemption failed", re.IGNORECASE),
    "a fatal GPU error": re.compile(r"amdgpu.*Fatal error"),
    "a GPU page fault": re.compile(r"no-retry page fault"),
    # The driver also reports counts of 0, and the PCI core lists masks by this word.
    "an uncorrectable error": re.compile(
        r"\b[1-9][0-9]* (new )?uncorrectable|[:\]] uncorrectable .*error|severity=Uncorrect",
        re.IGNORECASE,
    ),
    _LINK_DOWN: re.compile(r"Link (is )?down", re.IGNORECASE),
}


@dataclass
class KernelEvent:
    kind: str
    count: int
    # Of the last one.
    age_seconds: float
    line: str


def parse_kernel_log(text: str, uptime: float, rail_netdevs: list[str]) -> list[KernelEvent]:
    events: dict[str, KernelEvent] = {}
    for stamp, line in re.findall(r"^\[ *([0-9]{1,12}\.[0-9]+)\] (.{1,300})", text, re.MULTILINE):
        age = max(uptime - float(stamp), 0)
        if age > RECENT_SECONDS:
            continue
        kind = next((kind for kind, pattern in _KINDS.items() if pattern.search(line)), None)
        if kind == _LINK_DOWN:
            is_rail = set(re.split(r"[\s:]+", line)) & set(filter(None, rail_netdevs))
            if not is_rail or float(stamp) < _BOOT_SECONDS:
                continue
        if kind:
            count = events[kind].count if kind in events else 0
            events[kind] = KernelEvent(kind, count + 1, age, "".join(filter(str.isprintable, line)))
    return list(events.values())


def read_kernel_log(rail_netdevs: list[str]) -> list[KernelEvent] | None:
    text, uptime = output_as_root("dmesg"), leading_number(read(Path("/proc/uptime")))
    if text is None or uptime is None:
        return None
    # Without time stamps, an old message cannot be told from a new one.
    if text.strip() and not re.search(r"^\[ *[0-9]+\.", text, re.MULTILINE):
        return None
    return parse_kernel_log(text, uptime, rail_netdevs)
