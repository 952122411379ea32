"""verl's own merger, for the shards of its VeOmni engine. It takes the same arguments.

They are FSDP2's, and only the names of their device mesh keep the merger from reading them.
"""

from __future__ import annotations

import importlib
from typing import Any

# By the number of dimensions. VeOmni's are dp_replicate, and dp_shard or dp_shard_sp.
_NAMES = {1: ("fsdp",), 2: ("ddp", "fsdp")}


def main() -> None:
    merger = importlib.import_module("verl.model_merger.fsdp_model_merger").FSDPModelMerger
    read_mesh = merger._extract_device_mesh_info

    def read_renamed(*arguments: Any, **options: Any) -> Any:
        mesh, names = read_mesh(*arguments, **options)
        return mesh, _NAMES.get(len(names), names)

    merger._extract_device_mesh_info = read_renamed
    importlib.import_module("verl.model_merger.__main__").main()


if __name__ == "__main__":
    main()
