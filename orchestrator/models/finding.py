"""What a check reports."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning"]
_OF_GPU_STATE = ("gpu-busy", "gpu-ecc", "gpu-bad-pages", "gpu-xgmi", "gpu-hung", "gpu-pcie-errors")


@dataclass(frozen=True)
class Finding:
    check: str
    severity: Severity
    message: str
    fix: str
    # The RDMA device or the PCI address that it is about.
    device: str | None = None
    unknown: bool = False
    # The fault lies between this host and another, and may be the other's.
    shared: bool = False

    @property
    def of_fabric(self) -> bool:
        """It bears only on traffic between hosts, and a container can still start."""
        return self.check.startswith("rdma-")

    @property
    def can_be_skipped(self) -> bool:
        """A job can start in spite of it, so --skip-check lets it through."""
        return self.of_fabric or self.check in _OF_GPU_STATE


def unknown(check: str, what: str, how_to_see: str) -> Finding:
    return Finding(check, "warning", f"unknown: {what}", f"look with: {how_to_see}", unknown=True)
