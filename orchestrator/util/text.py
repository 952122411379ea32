"""Reads text however an editor or a shell saved it, and shortens it for messages."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from orchestrator.errors import BadInput

_MAX_SETTINGS_BYTES = 2 * 2**20
_BLOCK_BYTES = 2**20
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def _encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if start[1:8:2] == bytes(4) and start[0]:
        return "utf-16-le"
    if start[0:8:2] == bytes(4) and start[1:2] != b"\0":
        return "utf-16-be"
    return "utf-8-sig"


def decode(data: bytes) -> str:
    """Text with plain newlines. Invalid bytes are replaced, since logs often hold some."""
    return re.sub(r"\r+\n?", "\n", data.decode(_encoding(data), errors="replace"))


def blocks_of_file(file: IO[bytes]) -> Iterator[bytes]:
    """A file of any size as UTF-8, piece by piece. Invalid bytes in UTF-8 are left as they are."""
    block = file.read(_BLOCK_BYTES)
    encoding = _encoding(block)
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    block = block.removeprefix(codecs.BOM_UTF8)
    while block:
        yield block if encoding == "utf-8-sig" else decoder.decode(block).encode()
        block = file.read(_BLOCK_BYTES)


def blocks_of_text(text: str) -> Iterator[bytes]:
    return blocks_of_file(io.BytesIO(text.encode(errors="replace")))


def strip_colours(text: str) -> str:
    return _COLOUR_CODE.sub("", text)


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
    marks = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    mark = next((each for each in marks if original.startswith(each)), b"")
    plain = dict(zip(marks, ("utf-8", "utf-16-le", "utf-16-be"), strict=True))
    encoding = plain.get(mark) or _encoding(original).removesuffix("-sig")
    has_crlf = "\r\n".encode(encoding) in original
    return mark + (text.replace("\n", "\r\n") if has_crlf else text).encode(encoding)


def few(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 6 else f"{len(names)} hosts"


def last_lines(text: str, count: int = 15) -> str:
    """The end of a log, indented to follow an error message."""
    lines = [line for line in text.splitlines() if line.strip()][-count:]
    return "".join(f"\n    {line[:400]}" for line in lines)
