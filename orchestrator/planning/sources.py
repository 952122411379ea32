"""What --model and --data name, and where each will be on the hosts."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.models.cluster import digest
from orchestrator.models.framework import HUB_NAME, Source
from orchestrator.models.validation import host_path

_ON_HOSTS = "host:"
_AS_FOR_SCP = re.compile(r"[^/:]+:(/(?!/).*)")
_FILE_NAME = re.compile(r".*\.(jsonl?|parquet|csv|tsv|txt)")
# Reading weights through on every submit would take minutes; their size and time have to do.
_MAX_HASHED_BYTES = 64 * 2**20
_MAX_CODE_BYTES = 10**9


def resolve(text: str, flag: str, run_name: str, cache_dir: str | None) -> Source:
    """A path on this machine, else an absolute path on the hosts, else a hub name.

    `cache_dir` is the hosts' cache, and None for a run on this machine.
    """
    path = Path(text).expanduser()
    if text and not text.startswith(_ON_HOSTS) and path.exists():
        path = path.resolve()
        source = Source("path", str(path), fingerprint(path), local_path=path)
        if cache_dir is None:
            return source
        name = re.sub(r"[^\w.-]", "_", path.name, flags=re.ASCII)
        return replace(source, location=f"{cache_dir}/uploads/{source.version}/{name}")
    if cache_dir and text.startswith(("/", _ON_HOSTS)):
        # Nothing tells whether such a file has changed, so each run reads it anew.
        return Source("path", host_path(text.removeprefix(_ON_HOSTS), flag), run_name)
    if HUB_NAME.fullmatch(text) and not _FILE_NAME.fullmatch(text):
        return Source("hub", text, text)
    hint = "give a path that exists, or a hub name"
    if remote := _AS_FOR_SCP.fullmatch(text):
        hint = (
            f"for a path that every host has, write {_ON_HOSTS}{remote[1]}, with the word host"
            if cache_dir
            else "--local reads only this machine, so copy it here"
        )
    raise BadInput(f"{flag}: there is no '{text}'", hint)


def resolve_model(text: str, run_name: str, cache_dir: str | None) -> Source:
    source = resolve(text, "--model", run_name, cache_dir)
    if source.local_path and not (source.local_path / "config.json").is_file():
        raise BadInput(f"--model: {text} has no config.json", "give a Hugging Face model's folder")
    return source


def resolve_code(folder: str, cache_dir: str | None) -> Source:
    """A checkout often holds its user's checkpoints too, which every host would be sent."""
    size = 0
    for name, file in files_in(Path(folder)).items():
        if (size := size + file.stat().st_size) > _MAX_CODE_BYTES:
            raise BadInput(
                f"source: {folder} holds over 1 GB, counting up to {name}",
                "move its data and checkpoints out of it",
            )
    return resolve(folder, "source", "", cache_dir)


def resolve_files(folder: Path, members: Sequence[str], cache_dir: str | None) -> Source:
    """A recipe's own files, which keep their places beside each other."""
    version = fingerprint(folder, members)
    location = f"{cache_dir}/uploads/{version}/files" if cache_dir else str(folder)
    return Source("path", location, version, folder, tuple(members))


def files_in(path: Path, members: Sequence[str] = ()) -> dict[str, Path]:
    """By name within the folder. Hidden ones, such as .git, are left out."""
    if path.is_file():
        return {"": path}
    tops = [path / member for member in members] or [path]
    files = (file for top in tops for file in (top, *sorted(top.rglob("*"))) if file.is_file())
    found = {file.relative_to(path): file for file in files}
    return {
        str(name): file
        for name, file in found.items()
        if file in tops or not any(part.startswith((".", "__pycache__")) for part in name.parts)
    }


def fingerprint(path: Path, members: Sequence[str] = ()) -> str:
    def mark(file: Path) -> object:
        facts = file.stat()
        if facts.st_size > _MAX_HASHED_BYTES:
            return facts.st_size, facts.st_mtime_ns
        return hashlib.sha256(file.read_bytes()).hexdigest()

    try:
        return digest(
            [path.name, {name: mark(file) for name, file in files_in(path, members).items()}]
        )
    except OSError as error:
        raise BadInput(f"cannot read {error.filename}: {error.strerror}", "check it") from error
