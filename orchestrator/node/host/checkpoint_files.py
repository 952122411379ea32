"""Lists, writes and removes what is in one run's checkpoint folder, and nothing outside it."""

from __future__ import annotations

import base64
import contextlib
import errno
import os
import secrets
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator

from .checkpoint_manifest import Manifest
from .samples import OUTPUTS, ROLLOUTS
from .samples import trim_samples as trim_samples
from .shard_files import DCP_METADATA, is_whole, shards_named_by

# Every file of clusterctl's own in the folder starts so.
OWN_PREFIX = ".clusterctl"
MANIFEST, DRAFT_PREFIX = f"{OWN_PREFIX}.json", f"{OWN_PREFIX}-draft-"
OWNER, _SET_ASIDE = f"{OWN_PREFIX}-owner", ".set-aside-"


@dataclass
class Listing:
    # By folder and path within it: whether the file was written to its end.
    folders: dict[str, dict[str, bool]] = field(default_factory=dict)
    # The small text files beside the folders, by which trainers track their newest checkpoint.
    trackers: dict[str, str] = field(default_factory=dict)
    # By folder and path: a file's time and size, and the least size that metadata asks for.
    times: dict[str, dict[str, float]] = field(default_factory=dict)
    sizes: dict[str, dict[str, int]] = field(default_factory=dict)
    needed_sizes: dict[str, dict[str, int]] = field(default_factory=dict)
    # By folder: the text of its manifest, and an error that kept a part of it from being read.
    manifests: dict[str, str] = field(default_factory=dict)
    read_errors: dict[str, str] = field(default_factory=dict)
    # The folders that a link beside them points into.
    linked: list[str] = field(default_factory=list)
    # The hidden folders, each with the name that it had.
    set_aside: dict[str, str] = field(default_factory=dict)
    exists: bool = True
    owner: str | None = None
    mount_point: str = ""
    free_bytes: int = 0
    has_rollouts: bool = False
    # Outputs, or files beside the folders.
    has_other_files: bool = False


def list_checkpoints(run_folder: str) -> Listing:
    root = Path(run_folder).resolve()
    present = [each for each in (root, *root.parents) if each.exists()]
    listing = Listing(
        exists=root in present,
        mount_point=str(next(each for each in present if os.path.ismount(each))),
        free_bytes=shutil.disk_usage(present[0]).free,
    )
    for entry in sorted(root.iterdir()) if listing.exists else []:
        with contextlib.suppress(FileNotFoundError):  # the trainer and the pruning go on meanwhile
            _list_entry(listing, entry)
    return listing


def _list_entry(listing: Listing, entry: Path) -> None:
    if entry.is_symlink():
        with contextlib.suppress(ValueError):
            listing.linked += Path(os.path.realpath(entry)).relative_to(entry.parent).parts[:1]
    elif entry.name == OWNER:
        listing.owner = entry.read_text(errors="replace")[:200]
    elif entry.name.startswith(_SET_ASIDE):
        listing.set_aside[entry.name] = entry.name[len(_SET_ASIDE) :].rpartition("-")[0]
    elif entry.name.startswith("."):
        return
    elif entry.name == OUTPUTS:
        listing.has_rollouts = (entry.parent / ROLLOUTS).is_dir()
        listing.has_other_files = True
    elif entry.is_dir():
        _list_folder(listing, entry)
    elif entry.suffix == ".txt":
        listing.trackers[entry.name] = entry.read_text(errors="replace")[:100].strip()
    else:
        listing.has_other_files = True


def _files_in(folder: Path) -> Iterator[Path]:
    with os.scandir(folder) as entries:
        for entry in list(entries):
            if entry.is_dir(follow_symlinks=False):
                yield from _files_in(Path(entry.path))
            elif entry.is_file():
                yield Path(entry.path)


@contextlib.contextmanager
def _noting_errors(listing: Listing, folder: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        pass
    except OSError as error:
        listing.read_errors[folder.name] = f"{error.filename or folder}: {error.strerror}"


def _list_folder(listing: Listing, folder: Path) -> None:
    for part in (listing.folders, listing.times, listing.sizes):
        part[folder.name] = {}
    with _noting_errors(listing, folder):
        for file in _files_in(folder):
            with _noting_errors(listing, folder):
                _list_file(listing, folder, file)


def _list_file(listing: Listing, folder: Path, file: Path) -> None:
    path = file.relative_to(folder)
    if str(path) == MANIFEST:
        listing.manifests[folder.name] = file.read_text(errors="replace")
    if file.name.startswith(OWN_PREFIX):
        return
    listing.folders[folder.name][str(path)] = False
    stat = file.stat()
    listing.times[folder.name][str(path)] = stat.st_mtime
    listing.sizes[folder.name][str(path)] = stat.st_size
    whole = is_whole(file, stat.st_size)
    if whole and file.name == DCP_METADATA:
        named = {str(path.parent / name): least for name, least in shards_named_by(file).items()}
        listing.needed_sizes.setdefault(folder.name, {}).update(named)
    listing.folders[folder.name][str(path)] = whole


def inside(run_folder: str | Path, name: str) -> Path:
    root = Path(run_folder).resolve()
    path = (root / name).resolve()
    if root not in path.parents or (root / name).is_symlink():
        raise PermissionError(errno.EACCES, f"{name} is not inside {run_folder}")
    return path


def claim(run_folder: str, subfolder: str, owner: str) -> str:
    """Makes the folder, so that its absence means something. Returns its mount point."""
    folder = Path(run_folder, subfolder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    for each in (Path(run_folder), folder):
        (each / OWNER).write_text(owner)
    return str(next(each for each in (folder, *folder.parents) if os.path.ismount(each)))


def reserve(run_folder: str, folder: str | None, runs: list[str]) -> None:
    """A checkpoint that a link points at is not pruned. With no folder, removes the links."""
    for link in (Path(run_folder, f"{OWN_PREFIX}-for-{run}") for run in runs):
        link.unlink(missing_ok=True)
        if folder and link.parent.is_dir():
            with contextlib.suppress(FileExistsError):  # by another host, on a shared disk
                link.symlink_to(folder)


def read_file(run_folder: str, name: str) -> str:
    return base64.b64encode(inside(run_folder, name).read_bytes()).decode()


def write_file(run_folder: str, name: str, content: str) -> None:
    path = inside(run_folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{DRAFT_PREFIX}{secrets.token_hex(4)}")
    draft.write_bytes(base64.b64decode(content))
    draft.replace(path)


def remove_files(run_folder: str, names: list[str]) -> None:
    for name in names:
        inside(run_folder, name).unlink(missing_ok=True)


def set_aside(run_folder: str, names: list[str]) -> None:
    for name in names:
        path = inside(run_folder, name)
        if path.is_dir():
            path.rename(path.with_name(f"{_SET_ASIDE}{name}-{secrets.token_hex(4)}"))


def remove(run_folder: str, names: list[str]) -> None:
    """Of a folder with a manifest, only what that lists. Links are never followed."""
    for name in names:
        folder = inside(run_folder, name)
        if not (folder / MANIFEST).exists():
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(folder)
            continue
        manifest = Manifest.parse((folder / MANIFEST).read_text(errors="replace"))
        for file in list(_files_in(folder)):
            is_listed = manifest is None or str(file.relative_to(folder)) in manifest.writers
            if is_listed or file.name.startswith(DRAFT_PREFIX):
                file.unlink(missing_ok=True)
        _remove_if_empty(folder)


def _remove_if_empty(folder: Path) -> None:
    """The manifest stays with a user's files, so that they are never taken for the trainer's."""
    for inner, _, _ in os.walk(folder, topdown=False):
        if inner == str(folder) and [each.name for each in folder.iterdir()] == [MANIFEST]:
            (folder / MANIFEST).unlink()
        with contextlib.suppress(OSError):
            Path(inner).rmdir()
