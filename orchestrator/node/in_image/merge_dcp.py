"""Writes the model in a checkpoint of VeOmni's as a Hugging Face folder, in bfloat16.

usage: python3 -c THIS_TEXT CHECKPOINT ASSETS OUTPUT

VeOmni's own script for this is not in its package, and imports GPU kernels.
"""

from __future__ import annotations

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

_PREFIX = "model."
# Of one file, which is read as float32.
_MAX_WEIGHTS = 10**9
_WEIGHT_FILES = ("*.safetensors", "*.bin", "*.pt", "*.pth", "*.index.json")


def _groups(tensors: dict[str, Any]) -> list[list[str]]:
    groups: list[list[str]] = [[]]
    room = _MAX_WEIGHTS
    for key in sorted(tensors):
        if groups[-1] and tensors[key].size.numel() > room:
            groups.append([])
            room = _MAX_WEIGHTS
        groups[-1].append(key)
        room -= tensors[key].size.numel()
    return groups


def merge(checkpoint: Path, assets: Path, output: Path) -> None:
    listed = dcp.FileSystemReader(checkpoint).read_metadata().state_dict_metadata
    tensors = {key: each for key, each in listed.items() if key.startswith(_PREFIX)}
    # The assets may be those of the base model's folder.
    shutil.copytree(assets, output, ignore=shutil.ignore_patterns(".*", "*.md", *_WEIGHT_FILES))
    groups, files, size = _groups(tensors), {}, 0
    for number, keys in enumerate(groups, 1):
        read = {
            key: torch.empty(tensors[key].size, dtype=tensors[key].properties.dtype) for key in keys
        }
        dcp.load(read, checkpoint_id=checkpoint, no_dist=True)
        weights = {}
        for key in keys:
            each = read.pop(key)
            weights[key[len(_PREFIX) :]] = each.bfloat16() if each.is_floating_point() else each
        name = f"model-{number:05}-of-{len(groups):05}.safetensors"
        save_file(weights, output / name, metadata={"format": "pt"})
        files.update(dict.fromkeys(weights, name))
        size += sum(each.nbytes for each in weights.values())
    index = {"metadata": {"total_size": size}, "weight_map": files}
    (output / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
    # It names the type that the weights were trained in.
    config = json.loads((output / "config.json").read_text())
    for part in (config, *(each for each in config.values() if isinstance(each, dict))):
        part.update({key: "bfloat16" for key in ("dtype", "torch_dtype") if key in part})
    (output / "config.json").write_text(json.dumps(config, indent=2))


if __name__ == "__main__":
    merge(*map(Path, sys.argv[1:]))
