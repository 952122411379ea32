"""Holds a run to one revision of each hub model, on every node and across resumes.

The revisions are recorded beside the run's checkpoints, so they last as long as it can be resumed.
The trainer gets a link to that revision's folder in the hub's cache, and so never asks the hub.
"""

from __future__ import annotations

import json
import secrets
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

from ..container import say
from . import hub

RECORD = "model-revisions.json"


@dataclass
class Holdings:
    """What one node has, by the model's name."""

    pinned: dict[str, str]
    cached: dict[str, list[str]]


def holdings(names: Sequence[str], run_folder: str) -> Holdings:
    record = Path(run_folder, RECORD)
    pinned = json.loads(record.read_text()) if record.exists() else {}
    return Holdings(pinned, {name: hub.cached_revisions(name) for name in names})


def choose_revision(name: str, nodes: Sequence[Holdings]) -> str:
    """The run's own; for a new run the hub's newest, or without the hub what most nodes have."""
    for node in nodes:
        if name in node.pinned:
            return node.pinned[name]
    try:
        return hub.newest_revision(name)
    except hub.HubError:
        cached = Counter(revision for node in nodes for revision in node.cached[name])
        if not cached:
            raise
    revision = cached.most_common(1)[0][0]
    say(f"the hub did not give {name}, so this run takes the cached revision {revision}")
    return revision


def pin(revisions: dict[str, str], links: dict[str, str], run_folder: str) -> None:
    """Downloads what this node lacks. Nodes may share these folders, so each change is atomic."""
    for name, revision in revisions.items():
        snapshot = _snapshot(name, revision, is_in_use=Path(links[name]).exists())
        draft = _draft_of(Path(links[name]))
        draft.symlink_to(snapshot)
        draft.replace(links[name])
    record = Path(run_folder, RECORD)
    draft = _draft_of(record)
    draft.write_text(json.dumps(revisions, indent=2) + "\n")
    draft.replace(record)


def _snapshot(name: str, revision: str, is_in_use: bool) -> Path:
    """Only the hub knows whether a download got its tokenizer too, so a run asks it once."""
    cached = hub.cached_snapshot(name, revision)
    if cached and is_in_use:
        return cached
    try:
        return hub.download_model(name, revision)
    except hub.HubError:
        if cached is None:
            raise
        return cached


def _draft_of(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{secrets.token_hex(4)}")
