"""What the images of slime and Miles hold, and that code put together on this machine.

As a program, it rewrites each trainer's flags.txt. It needs TRAINER_PARSERS, as the tests do.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from orchestrator.frameworks.common import flags
from orchestrator.models.recipe import load_recipe
from orchestrator.node.prepare.megatron_flags import derive
from tests.frameworks.megatron_models import CONFIGS

PARSERS = os.environ.get("TRAINER_PARSERS", "")
FOLDERS = [Path(folder) for folder in PARSERS.split(":") if folder]
FLAGS_HEADER = """\
# The flags of {trainer}, Megatron-LM, SGLang and sglang-router in the recipe's images, and those of
# earlier recipes, of which users have copies. After a colon: i a whole number, f a number, b true
# or false, ! no value, ? any or none. tests/parsers/images.py adds to this file.
"""


@dataclass(frozen=True)
class Image:
    trainer: str
    gpu: str
    gpu_target: str
    sglang: str
    ray: str
    megatron_repository: str
    megatron_commit: str
    # In the trainer's source.
    megatron_patches: str

    @property
    def recipe(self):
        return f"{self.trainer}-qwen3-4b"

    @property
    def source(self):
        checkout = load_recipe(self.recipe).source
        return exported(checkout.repository, checkout.commit)

    @property
    def megatron(self):
        patches = sorted(self.source.glob(self.megatron_patches))
        assert patches
        return exported(self.megatron_repository, self.megatron_commit, *patches)

    @property
    def python_path(self):
        return [self.source, self.megatron, release("sglang", self.sglang), FOLDERS[-1]]


IMAGES = {
    # docker/Dockerfile.rocm builds SGLang 8ecf6b9d. Its patch for that commit applies to 0.5.0rc1
    # within 5 lines, and to 0.5.0rc0 only within 36.
    "rlsys/slime:latest": Image(
        *("slime", "MI325X", "gfx942", "0.5.0rc1", "2.47.1"),
        *("NVIDIA/Megatron-LM", "48406695c4efcf1026a7ed70bb390793918dd97b"),
        "docker/amd_patch/sglv0.5.0rc0/*megatron*.patch",
    ),
    # Miles's Dockerfiles take that day's branches sglang-miles and miles-main, and any Ray. These
    # are the SGLang that docker/Dockerfile named that day, and the Ray that a user found in August.
    "rocm/sgl-dev:miles-rocm700-mi30x-20260708": Image(
        *("miles", "MI325X", "gfx942", "0.5.14", "2.56.1"),
        *("radixark/Megatron-LM", "79fc0894d0ba57acd10a9c0da507abd1dfef3bdf"),
        "docker/amd_patch/latest/megatron.patch",
    ),
    "rocm/sgl-dev:miles-rocm720-mi35x-20260803": Image(
        *("miles", "MI355X", "gfx950", "0.5.16", "2.56.1"),
        *("radixark/Megatron-LM", "50ac48e87b8a31da7330de4a03d8ae42b985d9d2"),
        "docker/amd_patch/latest/megatron.patch",
    ),
}


def _kept(name, fill):
    """Beside the installed parsers, for the next test."""
    folder = FOLDERS[-1] / "images" / name
    if not folder.is_dir():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            fill(draft)
            draft.rename(folder)
    return folder


def release(name, version):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    return _kept(
        f"{name}-{version}",
        lambda draft: subprocess.run([*pip, f"--target={draft}", f"{name}=={version}"], check=True),
    )


def exported(repository, commit, *patches):
    """That commit, from whichever clone in TRAINER_PARSERS has it."""

    def fill(draft):
        for folder in FOLDERS:
            archive = subprocess.run(["git", "-C", folder, "archive", commit], capture_output=True)
            if archive.returncode == 0:
                subprocess.run(["tar", "-x"], input=archive.stdout, cwd=draft, check=True)
                for patch in patches:
                    subprocess.run(["patch", "-s", "-p1", "-i", patch], cwd=draft, check=True)
                return
        pytest.skip(f"add a clone of {repository} to CHECKOUTS")

    return _kept(commit, fill)


def run(python_path, *words, entries=()):
    return subprocess.run(
        [sys.executable, Path(__file__).with_name("parse.py"), *words],
        input=json.dumps(entries),
        env={**os.environ, "PYTHONPATH": ":".join(map(str, python_path)), "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )


def results(python_path, trainer, action, entries):
    done = run(python_path, trainer, action, entries=entries)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@functools.cache
def flags_of(image):
    config = CONFIGS["qwen3-4B"]
    with tempfile.TemporaryDirectory() as model:
        Path(model, "config.json").write_text(json.dumps(config))
        words = [*flags.to_words(derive(config)), "--hf-checkpoint", model, "--num-rollout=1"]
        words += ["--rollout-batch-size=8", "--global-batch-size=8", "--colocate"]
        (found,) = results(image.python_path, image.trainer, "flags", [[words]])
    assert isinstance(found, dict), found
    return found


def _write_flags(trainer):
    known = dict(flags.known_flags(trainer))
    for image in IMAGES.values():
        for name, kind in (flags_of(image) if image.trainer == trainer else {}).items():
            known[name] = kind if known.get(name, kind) == kind else "?"
    entries = " ".join(f"{name[2:]}:{kind}".rstrip(":") for name, kind in sorted(known.items()))
    lines = textwrap.wrap(entries, 140, break_long_words=False, break_on_hyphens=False)
    file = Path(flags.__file__).parent.parent / trainer / "flags.txt"
    file.write_text(FLAGS_HEADER.format(trainer=trainer) + "\n".join([*lines, ""]))


if __name__ == "__main__":
    _write_flags("slime")
    _write_flags("miles")
