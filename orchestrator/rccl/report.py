"""All that one fabric check found, for the terminal, JSON and the HTML page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from orchestrator.diagnosis.causes import Diagnosis
from orchestrator.models.cluster import Host
from orchestrator.models.finding import Finding
from orchestrator.rccl.isolation import Isolation
from orchestrator.rccl.verdict import Judgement


@dataclass(frozen=True)
class CheckReport:
    judgement: Judgement
    # The fleet's name, or the saved log's.
    subject: str
    diagnoses: Sequence[Diagnosis] = ()
    isolation: Isolation = field(default_factory=Isolation)
    # The rest is known only of a fleet.
    time: datetime | None = None
    hosts: Sequence[Host] = ()
    findings: Mapping[str, Sequence[Finding]] = field(default_factory=dict)
    earlier_busbw: float | None = None
    log_file: Path | None = None
