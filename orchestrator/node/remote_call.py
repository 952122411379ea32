"""Runs one of these modules on a host that has none of them, and leaves no file there.

This file is piped to `python3 -` over SSH, followed by a call to `run`.
"""

from __future__ import annotations

import dataclasses
import importlib
import json
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_PACKAGE = "clusterctl_node"
# Sets the answer apart from whatever the login prints.
ANSWER_MARKER = "clusterctl-answer "
PROGRESS_MARKER = "clusterctl-progress "


class _FromMemory(MetaPathFinder, Loader):
    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = {f"{_PACKAGE}.{name}": text for name, text in sources.items()}
        self._packages = {_PACKAGE, *(name.rpartition(".")[0] for name in self._sources)}
        self._sources.update(dict.fromkeys(self._packages, ""))

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        return ModuleSpec(name, self, is_package=name in self._packages)

    def exec_module(self, module: ModuleType) -> None:
        module.__file__ = module.__name__
        exec(compile(self._sources[module.__name__], module.__name__, "exec"), module.__dict__)


def report_progress(message: str) -> None:
    """Reaches the caller at once, and shows it that the call is alive."""
    print(PROGRESS_MARKER + message, flush=True)


def load(sources: dict[str, str], module: str) -> ModuleType:
    sys.meta_path.insert(0, _FromMemory(sources))
    return importlib.import_module(f"{_PACKAGE}.{module}")


def run(sources: dict[str, str], module: str, function: str, arguments: list[object]) -> None:
    answer = getattr(load(sources, module), function)(*arguments)
    print(ANSWER_MARKER + json.dumps(answer, default=dataclasses.asdict))
