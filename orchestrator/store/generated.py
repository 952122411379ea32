"""Writes generated files into the working folder, never over a person's edits."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from orchestrator.errors import BadInput, Problem
from orchestrator.util.files import replace_file
from orchestrator.util.text import decode

# The seal is in the file itself, so it holds in a clone on another machine too.
_SEAL = re.compile(r"^# clusterctl-seal v1 (\w+)\n\Z", re.MULTILINE)


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def sealed(files: Mapping[str, str]) -> dict[str, str]:
    return {path: f"{text}# clusterctl-seal v1 {_checksum(text)}\n" for path, text in files.items()}


def unsealed(text: str) -> str:
    return _SEAL.sub("", text)


def was_edited(path: Path) -> bool:
    if not path.is_file():
        return path.exists()
    text = decode(path.read_bytes())
    seal = _SEAL.search(text)
    return not seal or seal[1] != _checksum(text[: seal.start()])


def refuse_edited(files: Mapping[str, str], force: bool) -> None:
    hint = "move it away, or overwrite it with --force"
    edited = [path for path in files if was_edited(Path(path))]
    if edited and not force:
        raise BadInput.from_problems(
            [Problem(f"{path} has changes that clusterctl did not make", hint) for path in edited]
        )


def write_generated(files: Mapping[str, str], force: bool) -> None:
    refuse_edited(files, force)
    for name, text in sealed(files).items():
        path = Path(name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.is_file() or path.read_bytes() != text.encode():
                replace_file(path, text.encode())
        except OSError as error:
            raise BadInput(
                f"cannot write {path}: {error.strerror}", "work in a folder that you can write to"
            ) from error
