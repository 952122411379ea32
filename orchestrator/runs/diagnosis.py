"""The cause of a failure, from a file or from a run's logs."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from orchestrator.diagnosis.causes import Diagnosis, diagnose
from orchestrator.errors import BadInput
from orchestrator.models.cluster import names_in_logs
from orchestrator.store.fleets import all_fleets
from orchestrator.store.home import load_record, save_record
from orchestrator.store.runs import RunStore
from orchestrator.util.text import blocks_of_file, blocks_of_text

# A failure's cause is at a log's end, since whatever later steps outlived is none.
_END_BYTES = 16 * 2**20


class _Findings(BaseModel):
    version: Literal[1] = 1
    ended: datetime | None
    found: list[Diagnosis]


def _blocks(path: Path, offset: int = 0) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        yield from blocks_of_file(file)


def of_last_attempt(run: RunStore, reason: str, only_the_end: bool = False) -> list[Diagnosis]:
    """From the trainer's log, or those of the steps before it. Only the last attempt counts."""
    record = run.read()
    offset = record.status.history[-1].log_offset if record.status.history else 0
    if run.log_file.exists() and (size := run.log_file.stat().st_size) > offset:
        offset = max(offset, size - _END_BYTES) if only_the_end else offset
        logs, lines_before = [_blocks(run.log_file, offset)], _count_lines(run.log_file, offset)
    else:
        earlier = (run.image_log_file, run.prepare_log_file)
        logs, lines_before = [_blocks(file) for file in earlier if file.exists()], 0
    found = diagnose(itertools.chain(*logs, blocks_of_text(f"\n{reason}")))
    hosts = [
        host for fleet in all_fleets() if fleet.name == record.spec.fleet for host in fleet.hosts
    ]
    names = names_in_logs(hosts)
    return [replace(each.with_host_names(names), line=each.line + lines_before) for each in found]


def _count_lines(path: Path, end: int) -> int:
    with path.open("rb") as file:
        return sum(file.read(min(2**20, end - at)).count(b"\n") for at in range(0, end, 2**20))


def of_run(run: RunStore) -> list[Diagnosis]:
    record = run.read()
    found = of_last_attempt(run, record.status.reason or "")
    if record.status.state in ("succeeded", "stopped"):
        return [each for each in found if each.rank in ("fallback", "warning")]
    return found


def of_failed_run(run: RunStore) -> list[Diagnosis]:
    """Worked out once for each end of the run, so that `status` need not read its log."""
    status = run.read().status
    with contextlib.suppress(BadInput):
        stored = load_record(run.findings_file, _Findings)
        if stored and stored.ended == status.ended:
            return stored.found
    found = of_last_attempt(run, status.reason or "", only_the_end=True)
    with contextlib.suppress(OSError):
        save_record(run.findings_file, _Findings(ended=status.ended, found=found))
    return found
