"""The files that make up this clusterctl, however it was installed."""

import functools
import hashlib
from pathlib import Path

import orchestrator

_PACKAGE = Path(orchestrator.__file__).parent
_SUFFIXES = (".py", ".sh", ".yml", ".txt", ".html", ".typed")
SHIPPED_RECIPES = "orchestrator/shipped_recipes"


def code_files() -> dict[str, Path]:
    """By path in a wheel. The recipes are not among them: a checkout keeps those elsewhere."""
    tops = (_PACKAGE, _PACKAGE.with_name("clusterctl"))
    found = {
        file.relative_to(_PACKAGE.parent).as_posix(): file
        for top in tops
        for file in top.rglob("*")
        if file.suffix in _SUFFIXES and not file.name.startswith(".")
    }
    return {name: found[name] for name in sorted(found) if not name.startswith(SHIPPED_RECIPES)}


@functools.cache
def version() -> str:
    """Two commits can have one release number, and both ends must have the same code."""
    hashed = hashlib.sha256()
    for name, file in code_files().items():
        hashed.update(name.encode() + hashlib.sha256(file.read_bytes()).digest())
    return f"{orchestrator.__version__}+{hashed.hexdigest()[:12]}"
