"""Every fabric check of a fleet, with its log. They outlive `fleet down`."""

import functools
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from orchestrator.store.home import home, load_record, readable, save_record

_MAX_READ = 200


class CheckRecord(BaseModel):
    version: Literal[1] = 1
    fleet: str
    time: datetime
    # What was measured: each host's fingerprint, the user's fabric settings, and their own build.
    hosts: dict[str, str]
    env: dict[str, str]
    program: str = ""
    verdict: Literal["pass", "fail", "inconclusive", "unfinished"] = "unfinished"
    busbw: float | None = None
    reasons: list[str] = []
    bad_hosts: list[str] = []
    # Set for one that a controller keeps.
    log_elsewhere: Path | None = Field(default=None, exclude=True)

    @property
    def log_file(self) -> Path:
        return self.log_elsewhere or _folder(self.fleet) / f"{self.time:%Y%m%dT%H%M%S-%f}.log"


def _folder(fleet_name: str) -> Path:
    return home() / "checks" / fleet_name


def save_check(check: CheckRecord) -> None:
    save_record(check.log_file.with_suffix(".json"), check)


def recent_checks(fleet_name: str) -> list[CheckRecord]:
    """Newest first, without those that cannot be read."""
    paths = sorted(_folder(fleet_name).glob("*.json"), reverse=True)[:_MAX_READ]
    return readable(functools.partial(load_record, path, CheckRecord) for path in paths)


def count_checks_after(check: CheckRecord) -> int:
    """Also those that cannot be read."""
    own = check.log_file.with_suffix(".json")
    return sum(path > own for path in _folder(check.fleet).glob("*.json"))
