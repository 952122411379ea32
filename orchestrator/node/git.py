"""Checks out one commit of a repository."""

from __future__ import annotations

import subprocess
from pathlib import Path


def checkout_commands(repository: str, commit: str) -> list[list[str]]:
    fetch = ["git", "fetch", "--depth", "1", repository, commit]
    return [["git", "init"], fetch, ["git", "checkout", "--detach", "FETCH_HEAD"]]


def check_out(repository: str, commit: str, folder: Path) -> None:
    for command in checkout_commands(repository, commit):
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if done.returncode:
            raise OSError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
