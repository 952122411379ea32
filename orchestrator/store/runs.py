"""Run records and logs. `RunStore` owns every path of a run."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from orchestrator.errors import BadInput, choices_hint
from orchestrator.models.run import RunRecord, user_name
from orchestrator.models.run_status import EndState
from orchestrator.store.home import (
    home,
    load_record,
    locked,
    make_private_folder,
    readable,
    refusing_damage,
    save_record,
)
from orchestrator.store.run_format import RunFile

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


@dataclass(frozen=True)
class RunStore:
    name: str

    @cached_property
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
    def launch_error_file(self) -> Path:
        return self.folder / "launch-error.json"

    @property
    def findings_file(self) -> Path:
        return self.folder / "findings.json"

    def stacks_file(self, attempt: int) -> Path:
        return self.folder / f"stacks-of-attempt-{attempt}.txt"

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

    @cached_property
    def _record_file(self) -> Path:
        return self.folder / "run.json"

    def check_unused(self) -> None:
        """A run that ended before its first attempt has nothing to keep, so its name is free."""
        if not _NAME.fullmatch(self.name):
            raise BadInput(
                f"'{self.name}' cannot name a run", "use up to 64 letters, digits and -_."
            )
        if self.exists() and ((record := self.read()).has_started or not record.is_over):
            raise BadInput(f"there is a run named {self.name} already", "choose another --name")

    def exists(self) -> bool:
        return bool(_NAME.fullmatch(self.name)) and self._record_file.exists()

    def create(self, record: RunRecord) -> None:
        with locked(self._record_file):
            self.check_unused()
            for left_over in (self.messages_file, self.launch_error_file, self.webhook_file):
                left_over.unlink(missing_ok=True)
            save_record(self._record_file, RunFile.of(record))

    def read(self) -> RunRecord:
        stored = load_record(self._record_file, RunFile)
        if stored is None:
            raise BadInput(f"the record of {self.name} is gone", "clusterctl runs")
        with refusing_damage(self._record_file):
            return stored.record()

    @contextlib.contextmanager
    def editing(self) -> Iterator[RunRecord]:
        """No other writer comes between the reading and the saving."""
        with locked(self._record_file):
            record = self.read()
            yield record
            save_record(self._record_file, RunFile.of(record))

    def finish(self, state: EndState, reason: str | None = None) -> None:
        with self.editing() as record:
            record.status.finish(state, reason)


def admission_lock() -> contextlib.AbstractContextManager[None]:
    """Held from seeing that a name is free, or a run unneeded, until acting on that."""
    return locked(home() / "local-submit")


def queue_lock() -> contextlib.AbstractContextManager[None]:
    """Held from seeing that hosts are free until they are on record as taken."""
    return locked(home() / "queue")


def write_log_at(path: Path, offset: int, data: bytes) -> None:
    """Writing by position makes a repeated piece, and a second writer, harmless."""
    make_private_folder(path.parent)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.seek(offset)
        file.write(data)


def run_names() -> list[str]:
    return [path.parent.name for path in (home() / "runs").glob("*/run.json")]


def all_runs() -> list[RunRecord]:
    """Oldest first, without those that cannot be read."""
    records = readable(RunStore(name).read for name in run_names())
    return sorted(records, key=lambda record: record.created)


def find_run(name: str | None) -> RunStore:
    """With no name, this user's newest run, or else anybody's."""
    if name is not None and RunStore(name).exists():
        return RunStore(name)
    records = sorted(all_runs(), key=lambda record: record.spec.owner == user_name())
    names = [record.name for record in records]
    if name is None and (unreadable := sorted(set(run_names()) - set(names))):
        raise BadInput(
            f"cannot tell which run is the newest, since {unreadable[0]} cannot be read",
            "name the run; `clusterctl runs` lists them",
        )
    if not names:
        raise BadInput("there are no runs yet", "clusterctl submit ppo-gsm8k")
    if name is not None:
        raise BadInput(f"there is no run '{name}'", choices_hint(name, names[-10:]))
    return RunStore(names[-1])
