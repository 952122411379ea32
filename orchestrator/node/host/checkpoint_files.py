"""Lists, copies and removes what is in one run's checkpoint folder, and nothing outside it."""

from __future__ import annotations

import base64
import os
import secrets
import shutil
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

_SET_ASIDE = ".set-aside-"


@dataclass
class Listing:
    # By folder and path within it: whether the file was written to its end.
    folders: dict[str, dict[str, bool]] = field(default_factory=dict)
    # The small text files beside the folders, by which trainers track their newest checkpoint.
    trackers: dict[str, str] = field(default_factory=dict)


def _is_whole(file: Path) -> bool:
    """torch.save writes a zip archive, whose index comes last."""
    try:
        return zipfile.is_zipfile(file) if file.suffix in (".pt", ".pth") else file.is_file()
    except OSError:
        return False


def list_checkpoints(run_folder: str) -> Listing:
    listing = Listing()
    root = Path(run_folder)
    for entry in sorted(root.iterdir()) if root.exists() else []:
        if entry.name.startswith(".") or entry.is_symlink():
            continue
        if entry.is_dir():
            files = (Path(folder, name) for folder, _, names in os.walk(entry) for name in names)
            listing.folders[entry.name] = {str(f.relative_to(entry)): _is_whole(f) for f in files}
        elif entry.suffix == ".txt":
            listing.trackers[entry.name] = entry.read_text(errors="replace")[:100].strip()
    return listing


def _inside(run_folder: str, name: str) -> Path:
    root = Path(run_folder).resolve()
    path = (root / name).resolve()
    if root not in path.parents or (root / name).is_symlink():
        raise PermissionError(f"{name} is not inside {run_folder}")
    return path


def read_file(run_folder: str, name: str) -> str:
    return base64.b64encode(_inside(run_folder, name).read_bytes()).decode()


def write_file(run_folder: str, name: str, content: str) -> None:
    path = _inside(run_folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(4)}")
    draft.write_bytes(base64.b64decode(content))
    draft.replace(path)


def set_aside(run_folder: str, names: list[str]) -> None:
    """A rename is atomic, so no half-removed folder is ever taken for a checkpoint."""
    for name in names:
        path = _inside(run_folder, name)
        if path.is_dir():
            path.rename(path.with_name(f"{_SET_ASIDE}{name}-{secrets.token_hex(4)}"))


def remove(run_folder: str, names: list[str]) -> None:
    """Also removes what was set aside earlier. Links are removed, and never followed."""
    set_aside(run_folder, names)
    for folder in Path(run_folder).glob(f"{_SET_ASIDE}*"):
        if not folder.is_symlink():
            shutil.rmtree(folder)
