"""Adds Python packages to an image's own, in a folder of the host's cache."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from ..prepare.cache import make_once

# Built for the image's GPUs, or the same on every node of a cluster. PyPI's would break the job.
PROTECTED = (
    *("torch", "torchaudio", "torchvision", "triton", "pytorch-triton-rocm", "triton-rocm"),
    *("flash-attn", "ray", "sglang", "vllm"),
)


@dataclass
class Outcome:
    pins: list[str] = field(default_factory=list)
    problem: str | None = None


class _PipFailed(Exception):
    pass


def _pip(env: dict[str, str], *arguments: str) -> None:
    done = subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-input", *arguments],
        env={**os.environ, "PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_NO_COLOR": "1", **env},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise _PipFailed(done.stdout[max(done.stdout.find("ERROR"), 0) :].strip()[:1500])


def _installed(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _pin(package: dict[str, Any]) -> str:
    name, origin = package["metadata"]["name"], package["download_info"]
    if not package.get("is_direct"):
        return f"{name}=={package['metadata']['version']}"
    url = origin["url"]
    if "vcs_info" in origin:
        url = f"{origin['vcs_info']['vcs']}+{url}@{origin['vcs_info']['commit_id']}"
    inner = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    return f"{name} @ {url}{inner}"


def resolve(requirements: list[str], env: dict[str, str]) -> Outcome:
    """What the image lacks. With --target alone, pip would bring every dependency, torch too."""
    kept = {name: version for name in PROTECTED if (version := _installed(name))}
    with tempfile.TemporaryDirectory() as scratch:
        limits, report = Path(scratch, "constraints.txt"), Path(scratch, "report.json")
        limits.write_text("".join(f"{name}=={version}\n" for name, version in kept.items()))
        try:
            _pip(env, "--dry-run", f"--report={report}", f"--constraint={limits}", *requirements)
        except _PipFailed as error:
            return Outcome(problem=str(error))
        packages = json.loads(report.read_text())["install"]
    for package in packages:
        name = package["metadata"]["name"].lower().replace("_", "-")
        if name in kept:
            return Outcome(problem=f"they would replace the image's {name} {kept[name]}")
    return Outcome(sorted(_pin(package) for package in packages))


def install(pins: list[str], folder: str, link: str, env: dict[str, str]) -> Outcome:
    """`link` is the path that the job was given."""

    def fill(draft: Path) -> None:
        if pins:
            _pip(env, "--no-deps", f"--target={draft}", *pins)

    try:
        make_once(Path(folder), fill)
    except _PipFailed as error:
        return Outcome(problem=str(error))
    draft = Path(link).with_name(f".{os.urandom(4).hex()}")
    draft.parent.mkdir(parents=True, exist_ok=True)
    draft.symlink_to(folder)
    draft.replace(link)
    return Outcome(pins)
