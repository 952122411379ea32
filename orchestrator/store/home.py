"""Where state lives, and how a record is read and written."""

import contextlib
import functools
import json
import logging
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import filelock
import platformdirs
import pydantic

from orchestrator.errors import BadInput
from orchestrator.util.files import replace_file

_Record = TypeVar("_Record", bound=pydantic.BaseModel)
log = logging.getLogger(__name__)


def home() -> Path:
    chosen = os.environ.get("CLUSTERCTL_HOME")
    return (
        Path(chosen).expanduser().resolve() if chosen else platformdirs.user_data_path("clusterctl")
    )


def make_private_folder(folder: Path) -> Path:
    """Logs, tokens and dstack's database, which holds SSH keys, are for this user alone."""
    for part in (*reversed(folder.parents), folder):
        if not part.is_dir():
            part.mkdir(mode=0o700, exist_ok=True)
    return folder


def write_whole(path: Path, text: str) -> None:
    """Only the owner can read it."""
    make_private_folder(path.parent)
    replace_file(path, text.encode(), mode=0o600)


def identity() -> str:
    """Tells this home from every other. It moves with the folder."""
    path = home() / "identity"
    with locked(path):
        if not path.exists():
            write_whole(path, secrets.token_hex(16))
        return path.read_text().strip()


def save_record(path: Path, record: pydantic.BaseModel) -> None:
    write_whole(path, record.model_dump_json(indent=1))


@contextlib.contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise BadInput(f"{path} is damaged", "restore it, or move it away") from error


def load_record(path: Path, model: type[_Record]) -> _Record | None:
    with contextlib.suppress(FileNotFoundError), refusing_damage(path):
        data = json.loads(path.read_text())
        version = data.get("version") if isinstance(data, dict) else None
        if isinstance(version, int) and version > model.model_fields["version"].default:
            raise BadInput(f"{path} was written by a newer clusterctl", "upgrade clusterctl")
        return model.model_validate(data)
    return None


def readable(readers: Iterable[Callable[[], _Record | None]]) -> list[_Record]:
    """One record that cannot be read must not disable the others."""
    records = []
    for read in readers:
        try:
            if record := read():
                records.append(record)
        except (BadInput, OSError) as error:
            _warn_once(str(error))
    return records


@functools.cache
def _warn_once(problem: str) -> None:
    log.warning("%s; skipping it", problem)


@contextlib.contextmanager
def sole_holder(lock_file: Path) -> Iterator[bool]:
    """Whether this process got the lock. It does not wait, and the lock dies with the process."""
    lock = filelock.FileLock(lock_file)
    with contextlib.suppress(filelock.Timeout):
        lock.acquire(timeout=0)
    try:
        yield lock.is_locked
    finally:
        lock.release()


@contextlib.contextmanager
def locked(path: Path, waiting_for: str | None = None) -> Iterator[None]:
    lock = filelock.FileLock(make_private_folder(path.parent) / f".{path.name}.lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        if waiting_for:
            log.info("waiting for %s", waiting_for)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
