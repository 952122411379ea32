"""Run records and logs. `RunStore` owns every path of a run."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput, choices_hint
from orchestrator.models.run import Event, RunRecord, State, now
from orchestrator.store.home import home, load_record, locked, make_private_folder, save_record

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


@dataclass(frozen=True)
class RunStore:
    name: str

    @property
    def folder(self) -> Path:
        return home() / "runs" / self.name

    @property
    def log_file(self) -> Path:
        return self.folder / "train.log"

    @property
    def prepare_log_file(self) -> Path:
        return self.folder / "prepare.log"

    @property
    def image_log_file(self) -> Path:
        return self.folder / "image-check.log"

    @property
    def messages_file(self) -> Path:
        """What the supervisor has to say to whoever follows the run."""
        return self.folder / "messages.jsonl"

    @property
    def supervisor_log_file(self) -> Path:
        return self.folder / "supervisor.log"

    @property
    def supervisor_lock_file(self) -> Path:
        return self.folder / ".supervisor.lock"

    @property
    def webhook_file(self) -> Path:
        return self.folder / "webhook"

    @property
    def ray_log_file(self) -> Path:
        return self.folder / "ray.log"

    @property
    def token_file(self) -> Path:
        return self.folder / "ray-token"

    @property
    def local_checkpoint_dir(self) -> Path:
        return self.folder / "checkpoints"

    @property
    def _record_file(self) -> Path:
        return self.folder / "run.json"

    def check_unused(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise BadInput(
                f"'{self.name}' cannot name a run", "use up to 64 letters, digits and -_."
            )
        if self._record_file.exists():
            raise BadInput(f"there is a run named {self.name} already", "choose another --name")

    def create(self, record: RunRecord) -> None:
        with locked(self._record_file):
            self.check_unused()
            save_record(self._record_file, record)

    def read(self) -> RunRecord:
        record = load_record(self._record_file, RunRecord)
        if record is None:
            raise BadInput(f"the record of {self.name} is gone", "clusterctl runs")
        return record

    @contextlib.contextmanager
    def editing(self) -> Iterator[RunRecord]:
        """No other writer comes between the reading and the saving."""
        with locked(self._record_file):
            record = self.read()
            yield record
            save_record(self._record_file, record)

    def update(self, **changes: Any) -> RunRecord:
        """An ended run stays as it ended, whoever writes last."""
        with self.editing() as record:
            for name, value in () if record.is_over else changes.items():
                setattr(record, name, value)
        return record

    def finish(self, state: State, reason: str | None = None) -> RunRecord:
        with self.editing() as record:
            if not record.is_over:
                record.state, record.reason, record.ended = state, reason, now()
                record.events.append(Event(kind=state, message=reason or f"the run has {state}"))
                for attempt in record.history:
                    attempt.ended = attempt.ended or record.ended
        return record


def write_log_at(path: Path, offset: int, data: bytes) -> None:
    """Writing by position makes Ray's replays from the start, and a second writer, harmless."""
    make_private_folder(path.parent)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.seek(offset)
        file.write(data)


def run_names() -> list[str]:
    return [path.parent.name for path in (home() / "runs").glob("*/run.json")]


def all_runs() -> list[RunRecord]:
    """Oldest first."""
    return sorted(
        (RunStore(name).read() for name in run_names()), key=lambda record: record.created
    )


def find_run(name: str | None) -> RunStore:
    """With no name, the newest run."""
    names = [record.name for record in all_runs()]
    if not names:
        raise BadInput("there are no runs yet", "clusterctl submit ppo-gsm8k")
    if name is not None and name not in names:
        raise BadInput(f"there is no run '{name}'", choices_hint(name, names[-10:]))
    return RunStore(name or names[-1])
