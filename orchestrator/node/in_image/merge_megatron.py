"""Runs the merger of slime or Miles where there is no GPU.

usage: python3 -c THIS_TEXT SOURCE/tools/convert_torch_dist_to_hf.py FLAG...

The tool only renames and splits weights. But its package also imports the trainer and the
quantizers, and with them a part of SGLang that asks GPU 0 for its name.
"""

from __future__ import annotations

import re
import runpy
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any
from unittest.mock import MagicMock

_PACKAGE = r"(slime|miles)\.backends\.megatron_utils"
_UNUSED = re.compile(rf"{_PACKAGE}\.(update_weight(\..*)?|.*\.quantizer\w*)")


class WithoutGpuCode:
    """A finder of modules, and the loader of those that it leaves out."""

    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        if _UNUSED.fullmatch(name):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if re.fullmatch(_PACKAGE, name) and (found := PathFinder.find_spec(name, path)):
            # With no loader it is a namespace package, whose __init__.py does not run.
            bare = ModuleSpec(name, None, is_package=True)
            bare.submodule_search_locations = found.submodule_search_locations
            return bare
        return None

    def create_module(self, spec: ModuleSpec) -> Any:
        return MagicMock(__path__=[], __spec__=spec)

    def exec_module(self, module: object) -> None:
        pass


if __name__ == "__main__":
    sys.meta_path.insert(0, WithoutGpuCode())
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
