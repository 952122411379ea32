"""Asks the NIC vendor's tool which traffic the rails treat as lossless."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from .limited import output_as_root
from .probe import NIC_DRIVERS, RdmaNic
from .sysfs import children, read


@dataclass
class Qos:
    has_lossless_class: bool
    # The DSCP values that lead to it on every NIC. None where the tool does not say.
    lossless_dscps: list[int] | None = None


def _numbers(text: str) -> set[int]:
    """Reads a list such as "0-25, 27"."""
    spans = re.findall(r"([0-9]{1,2})(?:-([0-9]{1,2}))?", text)
    return {n for first, last in spans for n in range(int(first), int(last or first) + 1)}


def parse_nicctl(text: str) -> Qos | None:
    """`nicctl show qos` has a section for each port."""
    ports = []
    for section in text.split("Classification type")[1:]:
        bitmap = re.search(r"PFC priority bitmap *: *0x([0-9a-fA-F]+)", section)
        no_drop = re.search(r"PFC no-drop priorities *:(.*)", section)
        if not bitmap:
            return None
        paused = {n for n in _numbers(no_drop[1] if no_drop else "") if int(bitmap[1], 16) >> n & 1}
        rows = re.findall(r"^ *DSCP *:([0-9, -]+)==> *priority *: *([0-9])", section, re.MULTILINE)
        dscps = {
            n for listed, priority in rows if int(priority) in paused for n in _numbers(listed)
        }
        ports.append((bool(paused), dscps))
    if not ports:
        return None
    common = set.intersection(*(dscps for _, dscps in ports))
    return Qos(all(is_lossless for is_lossless, _ in ports), sorted(common) or None)


def parse_niccli(text: str) -> Qos | None:
    modes = re.findall(r"^ *[0-9]+ +Enabled +(\w+)", text, re.MULTILINE)
    return Qos("lossless" in map(str.lower, modes)) if modes else None


def read_qos(rails: list[RdmaNic], ask_niccli: bool) -> Qos | None:
    roce = [nic for nic in rails if nic.link_layer == "Ethernet"]
    driver = NIC_DRIVERS[roce[0].pci.vendor] if roce else None
    if driver == "ionic":
        return parse_nicctl(output_as_root("nicctl", "show", "qos") or "")
    if driver != "bnxt_re" or not ask_niccli:
        return None
    # Broadcom warns of wrong answers and timeouts when two run at once. So one rail stands for
    # all, we keep clear of anyone else's, and two of our own exclude each other by a lock.
    if any(read(process / "comm").startswith("niccli") for process in children(Path("/proc"))):
        return None
    niccli = ("niccli", "--pci", roce[0].pci.address, "qos", "--ingress", "--cosq", "--show")
    return parse_niccli(output_as_root("flock", "-n", "/sys/class/infiniband", *niccli) or "")
