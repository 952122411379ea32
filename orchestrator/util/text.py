"""Reads text however an editor or a shell saved it, and shortens it for messages."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from orchestrator.errors import BadInput
from orchestrator.node.colours import COLOUR_CODE as COLOUR_CODE
from orchestrator.node.colours import strip_colours as strip_colours

_MAX_SETTINGS_BYTES = 2 * 2**20
_BLOCK_BYTES = 2**20


def _encoding(start: bytes) -> str:
    # A log that was truncated while it was written begins with a hole, which says nothing.
    return json.detect_encoding(re.sub(rb"\A\0{4,}", b"", start))


def decode(data: bytes) -> str:
    """Text with plain newlines. Invalid bytes are replaced, since logs often hold some."""
    return re.sub(r"\r+\n?", "\n", data.decode(_encoding(data), errors="replace"))


def blocks_of_file(file: IO[bytes]) -> Iterator[bytes]:
    """A file of any size as UTF-8, piece by piece. Invalid bytes are replaced."""
    block = file.read(_BLOCK_BYTES)
    decoder = codecs.getincrementaldecoder(_encoding(block))(errors="replace")
    while block:
        yield decoder.decode(block).encode()
        block = file.read(_BLOCK_BYTES)


def blocks_of_text(text: str) -> Iterator[bytes]:
    return blocks_of_file(io.BytesIO(text.encode(errors="replace")))


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes())
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}", "check the path") from error


def read_settings_bytes(path: Path) -> bytes:
    """For a file that a person writes, which a log or a model given by mistake is not."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_SETTINGS_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}", "check the path") from error
    if len(data) > _MAX_SETTINGS_BYTES:
        raise BadInput(
            f"{path} is larger than {_MAX_SETTINGS_BYTES // 2**20} MiB", "is it the right file?"
        )
    return data


def read_settings(path: Path) -> str:
    return decode(read_settings_bytes(path))


def encode_like(text: str, original: bytes) -> bytes:
    """With the encoding, byte order mark and line ends that the original had."""
    encoding = _encoding(original)
    if "\r\n" in original.decode(encoding):
        text = text.replace("\n", "\r\n")
    if original.startswith(codecs.BOM_UTF16_BE):  # Python would write this machine's byte order
        return codecs.BOM_UTF16_BE + text.encode("utf-16-be")
    return text.encode(encoding)


def few(names: list[str], noun: str = "hosts") -> str:
    return ", ".join(names) if len(names) <= 6 else f"{len(names)} {noun}"


def last_lines(text: str, count: int = 15) -> str:
    """The end of a log, indented to follow an error message."""
    lines = [line for line in text.splitlines() if line.strip()][-count:]
    return "".join(f"\n    {line[:400]}" for line in lines)


def format_bytes(size: float) -> str:
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size:.0f} B"
