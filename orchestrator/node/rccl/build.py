"""Provides mpirun and all_reduce_perf in a container. The build is cached on the host."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from ..container import say, stop
from ..git import checkout_commands

_REPOSITORY = "https://github.com/ROCm/rccl-tests.git"
_MPI_HOME = "/usr/lib/x86_64-linux-gnu/openmpi"
# The host's provider links against libibverbs, and Mellanox NICs use the image's provider.
RUN_PACKAGES = ("openmpi-bin", "libibverbs1", "ibverbs-providers")
_BUILD_PACKAGES = ("libopenmpi-dev", "git", "make", "g++", "ca-certificates")


def _run(*argv: str, cwd: str | None = None) -> None:
    done = subprocess.run(
        argv,
        cwd=cwd,
        # The Makefile calls hipify-perl by its bare name.
        env={
            **os.environ,
            "DEBIAN_FRONTEND": "noninteractive",
            "PATH": f"{os.environ['PATH']}:/opt/rocm/bin",
        },
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        print(done.stdout[-4000:], flush=True)
        raise stop(
            f"`{' '.join(argv)}` failed. On hosts without internet access, name an image "
            "that has rccl-tests built in, and the path of all_reduce_perf in it."
        )


def _install(packages: tuple[str, ...]) -> None:
    say(f"installing {' '.join(packages)}")
    _run("apt-get", "update")
    _run("apt-get", "install", "--yes", "--no-install-recommends", *packages)


def find_mpirun() -> str:
    if not shutil.which("mpirun"):
        _install(RUN_PACKAGES)
    return shutil.which("mpirun") or "mpirun"


def find_prebuilt(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise stop(f"this image has no program {name}; give the path of all_reduce_perf in it")
    return path


def build_once(cache: Path, commit: str, gpu_target: str) -> str:
    binary = cache / f"{commit[:12]}-{gpu_target}" / "all_reduce_perf"
    if binary.exists():
        say(f"using the cached {binary}")
        return str(binary)
    if not (Path(_MPI_HOME, "include").is_dir() and shutil.which("git") and shutil.which("make")):
        _install(RUN_PACKAGES + _BUILD_PACKAGES)
    say(f"building rccl-tests {commit[:7]} for {gpu_target}; later checks reuse the build")
    binary.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=binary.parent) as source:
        for command in checkout_commands(_REPOSITORY, commit):
            _run(*command, cwd=source)
        jobs = f"-j{min(os.cpu_count() or 1, 32)}"
        _run(
            "make", jobs, "MPI=1", f"MPI_HOME={_MPI_HOME}", f"GPU_TARGETS={gpu_target}", cwd=source
        )
        # A rename is atomic, so an interrupted build leaves nothing that looks finished.
        Path(source, "build/all_reduce_perf").replace(binary)
    return str(binary)
