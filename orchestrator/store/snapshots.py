"""A run's own copy of the user's files, from which a spare gets the same days later."""

import os
import shutil
from dataclasses import replace

from orchestrator.models.framework import Source
from orchestrator.store.runs import RunStore


def snapshot(
    run: RunStore, purpose: str, source: Source, names: list[str], twin: Source | None
) -> Source:
    """The files of a `twin`, which is an earlier copy, get a second name instead."""
    assert source.local_path
    shutil.rmtree(run.folder / "code" / purpose, ignore_errors=True)
    folder = run.folder / "code" / purpose / source.local_path.name
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if twin and twin.local_path:
            os.link(twin.local_path / name, folder / name)
        else:
            shutil.copy2(source.local_path / name, folder / name)
    return replace(source, local_path=folder)
