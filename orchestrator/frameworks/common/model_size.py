"""A model's number of parameters, as far as it can be told without loading it."""

import re

from orchestrator.models.framework import Source


def count_parameters(model: Source | None) -> int | None:
    """From the weights' files at two bytes each, else from a name such as Qwen2.5-7B."""
    if model is None:
        return None
    files = list(model.local_path.glob("*.safetensors")) if model.local_path else []
    if files:
        return sum(file.stat().st_size for file in files) // 2
    name = model.location.rpartition("/")[2]
    size = re.search(r"(?<![^-_])(?:(\d{1,3})x)?(\d{1,4}(?:\.\d+)?)([BM])(?![^-_])", name, re.I)
    if size is None:
        return None
    return round(int(size[1] or 1) * float(size[2]) * (1e9 if size[3] in "Bb" else 1e6))
