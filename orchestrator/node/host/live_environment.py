"""The variables that a running process has now, as opposed to those that it was started with.

/proc/PID/environ shows only the second. slime's actors set RANK in `os.environ`, a forked worker
replaces all of its variables, and setproctitle may write over the first ones. So this follows the
C library's `environ` through the process's memory, which does not pause the process.
"""

from __future__ import annotations

import contextlib
import os
import re
import struct
from pathlib import Path
from typing import Collection

_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_ET_EXEC, _SHT_DYNSYM = 2, 11
_MAX_VARIABLES, _MAX_ENTRY_BYTES = 4096, 4096
_FIRST_MAPPING = re.compile(r"^(\w+)-\w+ \S+ 0+ \S+ \d+ +(/.*)$", re.MULTILINE)
_LIBC = re.compile(r"/libc[.-][^/]*$")


def read_variables(pid: int, names: Collection[str]) -> dict[str, str]:
    """Those of `names` that are set. Long values may be cut."""
    process = Path(f"/proc/{pid}")
    try:
        entries = _entries_in_memory(process)
    except (OSError, LookupError, OverflowError, struct.error):
        entries = (process / "environ").read_bytes().split(b"\0")
    pairs = (entry.decode(errors="replace").partition("=") for entry in entries)
    return {name: value for name, _, value in pairs if name in names}


def _entries_in_memory(process: Path) -> list[bytes]:
    address = _address_of_environ(process)
    entries = []
    with (process / "mem").open("rb", buffering=0) as memory:

        def pointer_at(place: int) -> int:
            return int(struct.unpack("<Q", os.pread(memory.fileno(), 8, place))[0])

        array = pointer_at(address)
        for index in range(_MAX_VARIABLES):
            entry = pointer_at(array + 8 * index)
            if not entry:
                break
            entries.append(os.pread(memory.fileno(), _MAX_ENTRY_BYTES, entry).partition(b"\0")[0])
    return entries


def _address_of_environ(process: Path) -> int:
    """A program that has its own copy of the variable makes the C library use that one."""
    program = os.readlink(process / "exe")
    mapped = _FIRST_MAPPING.findall((process / "maps").read_text(errors="replace"))
    files = [(process / "exe", start) for start, path in mapped if path == program]
    files += [(process / "root" / path[1:], start) for start, path in mapped if _LIBC.search(path)]
    for file, start in files:
        with contextlib.suppress(LookupError):
            return _address_in(file, int(start, 16))
    raise LookupError("environ")


def _address_in(file: Path, loaded_at: int) -> int:
    with file.open("rb", buffering=0) as elf:

        def read(offset: int, size: int) -> bytes:
            return os.pread(elf.fileno(), size, offset)

        magic, kind, table, count = struct.unpack("<6s10xH22xQ12xH", read(0, 62))
        if magic != _ELF_64_LITTLE_ENDIAN:
            raise LookupError("not a 64-bit ELF file")
        sections = list(struct.iter_unpack("<4xI16xQQI20x", read(table, 64 * count)))
        offset, size, link = [each[1:] for each in sections if each[0] == _SHT_DYNSYM].pop()
        names = read(*sections[link][1:3])
        for name, section, value in struct.iter_unpack("<I2xHQ8x", read(offset, size)):
            if section and names.startswith(b"__environ\0", name):
                return int(value if kind == _ET_EXEC else loaded_at + value)
    raise LookupError("environ")
