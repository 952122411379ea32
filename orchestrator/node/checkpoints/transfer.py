"""A stream of files from one host's folder to another's, each checked before it gets its name."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import secrets
import zlib
from pathlib import Path
from typing import IO, Callable, Sequence

from ..host.checkpoint_files import DRAFT_PREFIX, inside

_BLOCK_BYTES = 2**20
# Left to the end, the write-back of a large file would stall the trainer's own writes.
_WRITE_BACK_BYTES = 64 * 2**20


def pump(
    header: bytes,
    source: IO[bytes],
    write: Callable[[bytes], object],
    size: int,
    *,
    sums: bool = True,
) -> bytes:
    """Returns the line with the checksum, which covers the file's name too."""
    checksum = zlib.crc32(header)
    while size:
        block = source.read(min(size, _BLOCK_BYTES))
        if not block:
            raise OSError(f"the data ended {size} bytes early")
        if sums:
            checksum = zlib.crc32(block, checksum)
        write(block)
        size -= len(block)
    return b"%d\n" % checksum


def send(run_folder: str, files: Sequence[str], stream: IO[bytes]) -> None:
    for name in files:
        path = inside(run_folder, name)
        with path.open("rb") as file:
            before = os.fstat(file.fileno())
            header = json.dumps([name, before.st_size, before.st_mode & 0o777]).encode() + b"\n"
            stream.write(header)
            checksum = pump(header, file, stream.write, before.st_size)
            after = os.fstat(file.fileno())
        if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
            raise OSError(f"{name} changed while it was read")
        stream.write(checksum)


def receive(run_folder: str, checkpoint: str, stream: IO[bytes]) -> None:
    """The drafts lie in the checkpoint's folder, so none arrives once that has been set aside."""
    folder = inside(run_folder, checkpoint)
    for left_over in folder.glob(f"{DRAFT_PREFIX}*"):
        # Several hosts may be sending at once, so only those of a receiver that is gone.
        _remove_if_abandoned(left_over)
    for header in iter(stream.readline, b""):
        try:
            name, size, mode = json.loads(header)
        except ValueError as error:
            raise OSError("the stream of files is damaged") from error
        path, draft = inside(run_folder, name), folder / f"{DRAFT_PREFIX}{secrets.token_hex(4)}"
        try:
            with draft.open("xb") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                draft.chmod(mode)
                if pump(header, stream, _writer(file), size) != stream.readline():
                    raise OSError(f"the copy of {name} differs from the original")
                file.flush()
                os.fsync(file.fileno())
                draft.stat()  # or else the next line would bring back a folder that was set aside
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _remove_if_abandoned(draft: Path) -> None:
    with contextlib.suppress(OSError), draft.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(file.fileno()).st_size:  # an empty one may be about to be locked
            draft.unlink()


def _writer(file: IO[bytes]) -> Callable[[bytes], None]:
    def write(block: bytes) -> None:
        file.write(block)
        if file.tell() % _WRITE_BACK_BYTES == 0:
            # On Linux this starts the write-back, and does not wait for it.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    return write
