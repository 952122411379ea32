"""The RCCL settings that a host's provider or administrator has left on it."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from ..variables import ANP_VARIABLE, RCCL_PREFIXES, looks_secret
from .sysfs import ReadFiles, children, is_file, read_bytes, resolve

# As in RCCL, the first value that is read for a variable holds.
CONF_FILES = ("/etc/rccl.conf", "/etc/nccl.conf")
TOPOLOGY_DIRS = ("/etc/crusoe/rccl_topo",)
FILE_VARIABLES = ("NCCL_TOPO_FILE", "NCCL_GRAPH_FILE")
MAX_FILE_BYTES = 1 << 20
# RCCL cuts a longer value short.
_MAX_VALUE_LENGTH = 1023
_MAX_PROBLEMS = 5
# The checks read RCCL's log, dstack limits its size, and no Instinct needs another target.
_NOT_TAKEN = ("NCCL_DEBUG", "HSA_OVERRIDE_GFX_VERSION")
_ASSIGNMENT = re.compile(r"(?:export\s+)?([A-Za-z_][A-Za-z0-9_]{0,99})\s*=\s*(.*)")
# dstack's HOST:CONTAINER has no way to quote a path.
_MOUNTABLE = re.compile(r"(/(?!\.\.?/)[\w.+@-]+)+", re.ASCII)
_QUOTED = re.compile(r"""(["'])(.*?)\1\s*(?:#.*)?""")


@dataclass
class Setting:
    value: str
    # A file on the host, "discovery" or "user".
    source: str


@dataclass
class SiteSettings:
    env: dict[str, Setting] = field(default_factory=dict)
    # The host's files that a container needs to find the same settings.
    files: list[str] = field(default_factory=list)
    # Of the contents of the topology and graph files.
    digest: str = ""
    # These never quote a file, which may hold a secret.
    problems: list[str] = field(default_factory=list)


class _Unusable(Exception):
    pass


def parse_conf(text: str) -> tuple[dict[str, str], list[str]]:
    """RCCL's settings in the text, and what is wrong with the lines that cannot be read.

    RCCL takes only NAME=VALUE, but people write these files as they would for a shell. So
    `export`, spaces, quotes and comments are understood. Nothing is expanded.
    """
    env: dict[str, str] = {}
    problems = []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        assignment = _ASSIGNMENT.fullmatch(line)
        if not assignment:
            problems.append(f"line {number} is not NAME=VALUE")
            continue
        name, written = assignment.groups()
        is_rccls = name.startswith(RCCL_PREFIXES) or name == ANP_VARIABLE
        if not is_rccls or name.startswith(_NOT_TAKEN) or looks_secret(name):
            continue
        try:
            value = _value(written)
        except _Unusable as error:
            problems.append(f"line {number}: the value of {name} {error}")
            continue
        if env.setdefault(name, value) != value:
            problems.append(f"line {number} sets {name} again, and the first value holds")
    return env, problems


def _value(written: str) -> str:
    if len(written) > _MAX_VALUE_LENGTH:
        raise _Unusable(f"is longer than {_MAX_VALUE_LENGTH} characters")
    quoted = _QUOTED.fullmatch(written)
    value = quoted[2] if quoted else re.split(r"(?:^|\s)#", written)[0].strip()
    if not value:  # it would undo what discovery found
        raise _Unusable("is empty")
    if not (value.isascii() and value.isprintable()):
        raise _Unusable("has a character that is not plain ASCII")
    if re.search(r"[$`]", value):
        raise _Unusable("needs a shell to expand it, and RCCL uses none")
    if re.search(r"""["']|\s\w+=""", value):
        raise _Unusable("has a stray quote, or a second setting after it")
    return value


def read_site(root: Path, gpu_ids: set[str], read_as_root: ReadFiles = read_bytes) -> SiteSettings:
    """`gpu_ids` are the PCI device ids of the host's GPUs."""
    site = SiteSettings()
    for path in CONF_FILES:
        if os.path.lexists(root / path[1:]):
            _add_conf(site, root, path, read_as_root)
    if "NCCL_TOPO_FILE" not in site.env:
        for folder in TOPOLOGY_DIRS:
            topology = _choose_topology(root, folder, gpu_ids)
            if topology:
                site.env["NCCL_TOPO_FILE"] = Setting(f"{folder}/{topology}", folder)
    _add_named_files(site, root, read_as_root)
    return site


def _content(root: Path, path: str, read_as_root: ReadFiles) -> bytes:
    real = resolve(root, root / path.lstrip("/"))
    if not _MOUNTABLE.fullmatch(f"/{real.relative_to(root)}"):
        raise _Unusable(f"{path} links to a path that dstack cannot mount")
    if not is_file(real):
        raise _Unusable(f"{path} is not a file")
    size = real.stat().st_size
    if size > MAX_FILE_BYTES:
        raise _Unusable(f"{path} is larger than 1 MiB")
    found = read_bytes([real])[0]
    if size and not found:
        found = read_as_root([real])[0]
    if size and not found:
        raise _Unusable(f"{path} cannot be read")
    return found


def _share(site: SiteSettings, root: Path, path: str) -> None:
    real = resolve(root, root / path.lstrip("/"))
    site.files = sorted({*site.files, path, f"/{real.relative_to(root)}"})


def _add_conf(site: SiteSettings, root: Path, path: str, read_as_root: ReadFiles) -> None:
    try:
        text = _content(root, path, read_as_root).decode("utf-8-sig", errors="replace")
        if "\0" in text:
            raise _Unusable(f"{path} is not UTF-8 text")
    except _Unusable as error:
        site.problems.append(str(error))
        return
    env, problems = parse_conf(text)
    site.problems += [f"{path}, {problem}" for problem in problems[:_MAX_PROBLEMS]]
    for name, value in env.items():
        site.env.setdefault(name, Setting(value, path))
    if env:
        _share(site, root, path)


def _add_named_files(site: SiteSettings, root: Path, read_as_root: ReadFiles) -> None:
    contents = []
    for name in FILE_VARIABLES:
        setting = site.env.get(name)
        if not setting:
            continue
        try:
            if not _MOUNTABLE.fullmatch(setting.value):
                raise _Unusable("its value is not a plain, absolute path")
            contents.append(_content(root, setting.value, read_as_root))
            _share(site, root, setting.value)
        except _Unusable as error:
            site.problems.append(f"{setting.source} sets {name}, but {error}")
            del site.env[name]
    if contents:
        site.digest = hashlib.sha256(b"".join(contents)).hexdigest()[:16]


def _choose_topology(root: Path, folder: str, gpu_ids: set[str]) -> str | None:
    """A provider ships a file for each kind of host, and another kind's would mislead RCCL."""
    devices = {}
    for file in children(resolve(root, root / folder[1:])):
        real = resolve(root, file)
        if file.suffix == ".xml" and is_file(real) and real.stat().st_size <= MAX_FILE_BYTES:
            text = read_bytes([real])[0].decode(errors="replace").lower()
            devices[file.name] = set(re.findall(r"""\bdevice=["']0x([0-9a-f]{4})""", text))
    for name, ids in devices.items():
        if ids & gpu_ids:
            return name
    # A lone file that names no device at all describes no other kind of host.
    if len(devices) == 1 and not any(devices.values()):
        return next(iter(devices))
    return None
