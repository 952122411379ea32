"""The settings in a trainer's command, whatever its syntax, and the host paths among them."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from orchestrator.errors import BadInput
from orchestrator.models.framework import Request
from orchestrator.models.validation import host_path

_TAKES_PATH = re.compile(r"path|file|dir|folder|data|load|ckpt|checkpoint|config|dump|save")
_WRITES = re.compile(r"dir$|dump|save|output|log")
# The container's own, whatever its image.
_NEVER_MOUNTED = ("/dev", "/proc", "/run", "/sys", "/tmp")
_IN_TMP = re.compile(r"""(?:^|[\s\[,'"])(/tmp/[^\s\],'"]+)""")


def words_by_name(command: Sequence[str]) -> dict[str, str]:
    """Of KEY=VALUE and of --flag VALUE..."""
    found: dict[str, list[str]] = {}
    flag: str | None = None
    for word in command:
        name, equals, value = word.partition("=")
        if word.startswith("--"):
            flag, found[name] = (None, [value]) if equals else (name, [])
        elif flag:
            found[flag].append(word)
        elif equals:
            found[name.lstrip("+")] = [value]
    return {name: " ".join(values) if values else "on" for name, values in found.items()}


def changed_settings(before: Sequence[str], after: Sequence[str]) -> list[str]:
    old, new = words_by_name(before), words_by_name(after)
    return [name for name in {**old, **new} if old.get(name) != new.get(name)]


def _mounted(request: Request) -> list[str]:
    inputs = (request.model, request.data, request.eval_data)
    return [
        *(request.cache_dir, str(PurePosixPath(request.checkpoint_dir).parent)),
        *(*request.recipe.volumes, *(each.location for each in inputs if each)),
    ]


def scratch_warnings(command: Sequence[str], request: Request) -> Iterator[str]:
    """Of inputs under /tmp, which `host_paths` passes over."""
    mounted = _mounted(request)
    for key, value in ({} if request.on_cpu else words_by_name(command)).items():
        name = key.rpartition(".")[2]
        is_read = _TAKES_PATH.search(name) and not _WRITES.search(name)
        for path in _IN_TMP.findall(value) if is_read else ():
            if not any(PurePosixPath(path).is_relative_to(folder) for folder in mounted):
                yield (
                    f"{key}: {path} is in the containers' own /tmp, and not the hosts'; "
                    "keep an input in another folder"
                )


def host_paths(settings: Mapping[str, object], request: Request) -> dict[str, bool]:
    """Each absolute path that the containers would lack, and whether the trainer writes it."""
    mounted = [*_NEVER_MOUNTED, *_mounted(request)]
    found = {}
    for key, value in ({} if request.on_cpu else settings).items():
        name = key.rpartition(".")[2]
        is_written = bool(_WRITES.search(name))
        for path in _paths_in(value, is_written=is_written) if _TAKES_PATH.search(name) else ():
            if not any(PurePosixPath(path).is_relative_to(folder) for folder in mounted):
                found[path] = is_written
    return found


def _paths_in(value: object, *, is_written: bool) -> Iterator[str]:
    for text in value if isinstance(value, list) else [value]:
        if isinstance(text, str) and text.startswith("/"):
            # Of a pattern, and of a file that is yet to be written, the folder.
            path = PurePosixPath(re.sub(r"/[^/]*[*?{\[].*", "", text))
            is_new_file = is_written and re.fullmatch(r"\.[a-z]+", path.suffix)
            # One that cannot be mounted is left to the image.
            with contextlib.suppress(BadInput):
                yield host_path(str(path.parent if is_new_file else path), "")
