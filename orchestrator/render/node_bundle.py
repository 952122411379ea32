"""One module of `node/` and all that it imports, as a single Python program."""

import functools
import re
from pathlib import Path

from orchestrator.node import piped


@functools.cache
def _sources(module: str) -> dict[str, str]:
    """The module and all that it imports from its package."""
    found = {module: Path(piped.__file__).with_name(f"{module}.py").read_text()}
    for imported in re.findall(r"^from \.(\w+) import", found[module], re.MULTILINE):
        found |= _sources(imported)
    return found


def bundle(action: str, module: str, *arguments: object) -> str:
    """An expression that calls `action` in `node/piped.py`, after the code that it needs."""
    call = ", ".join(map(repr, (_sources(module), module, *arguments)))
    return f"{_sources('piped')['piped']}\n{action}({call})"
