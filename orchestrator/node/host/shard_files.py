"""What a checkpoint's files say of themselves and of each other, read without torch."""

from __future__ import annotations

import functools
import io
import json
import pickle
from pathlib import Path
from typing import Any

DCP_METADATA = ".metadata"
_ZIP_END, _ZIP_END_BYTES = b"PK\x05\x06", 1024


def is_whole(file: Path, size: int) -> bool:
    """Whether it was written to its end. A read error is raised, since it proves nothing."""
    if file.suffix in (".pt", ".pth"):  # torch.save writes a zip archive, whose index comes last
        return _ZIP_END in _last_bytes(file, size, _ZIP_END_BYTES)[:-18]
    if file.name == DCP_METADATA:
        return _shards_in(file.read_bytes()) is not None
    if file.suffix == ".safetensors":
        return size >= _safetensors_size(file, size)
    return True


def _last_bytes(file: Path, size: int, count: int) -> bytes:
    with file.open("rb") as opened:
        opened.seek(max(size - count, 0))
        return opened.read(count)


def _safetensors_size(file: Path, size: int) -> float:
    with file.open("rb") as opened:
        length = int.from_bytes(opened.read(8), "little")
        header = opened.read(length) if length < min(size, 10**8) else b""
    try:
        tensors = [each for name, each in json.loads(header).items() if name != "__metadata__"]
        return float(8 + length + max((each["data_offsets"][1] for each in tensors), default=0))
    except (ValueError, LookupError, TypeError, AttributeError):
        return float("inf")


def shards_named_by(metadata: Path) -> dict[str, int]:
    """The files of a torch.distributed.checkpoint, each with its least size."""
    return dict(_shards_in(metadata.read_bytes()) or {})


# A listing asks twice, and a large model's metadata takes seconds to parse.
@functools.lru_cache(maxsize=1)
def _shards_in(pickled: bytes) -> dict[str, int] | None:
    """None for one that is cut short. Its last byte cannot tell: every tensor's name has it too."""
    if not pickled.endswith(pickle.STOP):
        return None
    sizes: dict[str, int] = {}

    class Inert:
        """Takes the place of every class, so that the pickle can run no code."""

        def __init__(self, *_: object) -> None:
            pass

        __call__ = __setitem__ = append = extend = __init__

        def __setstate__(self, state: Any) -> None:
            if isinstance(state, dict) and "relative_path" in state:
                name, end = str(state["relative_path"]), state["offset"] + state["length"]
                sizes[name] = max(sizes.get(name, 0), end)

    class Reader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> type:
            return Inert

    try:
        Reader(io.BytesIO(pickled)).load()
    except Exception as error:
        # A layout that is new to this reader names no shards, and the trainer's load judges it.
        if isinstance(error, EOFError) or "truncated" in str(error):
            return None
    return sizes
