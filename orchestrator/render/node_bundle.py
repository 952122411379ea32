"""The parts of `node/` that go to a host: as one Python program, or as a task's files."""

import functools
import re
from collections.abc import Iterable, Iterator
from importlib.util import resolve_name
from pathlib import Path

from orchestrator import node

NODE_PACKAGE = "clusterctl_node"
_FOLDER = Path(node.__file__).parent
_IMPORT = re.compile(r"^ *from (\.[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
# Stored runs name the modules as they were called when the run began.
_RENAMED = {
    "lora_train": "lora.train",
    "verl_cpu": "cpu.verl_platform",
    "verl_cpu_python": "cpu.fork_server",
    "verl_prepare": "prepare.verl",
}
_FORWARDER = """\
# The name that an earlier release had for {module}.
import importlib
import runpy

if __name__ == "__main__":
    runpy.run_module("{module}", run_name="__main__", alter_sys=True)
else:
    importlib.import_module("{module}")
"""
# dstack leaves out of an upload whatever a .gitignore further up names.
_DSTACK_IGNORE = "!*\n__pycache__\n"


def _path(module: str) -> str:
    return module.replace(".", "/") + ".py"


def _imported_by(module: str, text: str) -> Iterator[str]:
    package = f"{NODE_PACKAGE}.{module}".rpartition(".")[0]
    for relative, names in _IMPORT.findall(text):
        base = resolve_name(relative, package)
        for candidate in (base, *(f"{base}.{name}" for name in re.findall(r"\w+", names))):
            inner = candidate.partition(".")[2]
            if (_FOLDER / _path(inner)).is_file():
                yield inner


@functools.cache
def _sources(*modules: str) -> dict[str, str]:
    """These modules and all that they import from `node/`, by name."""
    found: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if module not in found:
            found[module] = (_FOLDER / _path(module)).read_text()
            waiting += _imported_by(module, found[module])
    return found


@functools.cache
def _literal_of(module: str) -> str:
    return repr(_sources(module))


def bundle(action: str, module: str, *arguments: object) -> str:
    """An expression that calls `action` in `node/remote_call.py`, after the code that it needs."""
    call = ", ".join([_literal_of(module), *map(repr, (module, *arguments))])
    return f"{_sources('remote_call')['remote_call']}\n{action}({call})"


def programs_named(texts: Iterable[str]) -> set[str]:
    """The folders of `node/` that these commands or variables refer to."""
    names = re.findall(rf"\b{NODE_PACKAGE}\.(\w+)", " ".join(texts))
    folders = {_RENAMED.get(name, name).partition(".")[0] for name in names}
    return {name for name in folders if (_FOLDER / name / "__init__.py").is_file()}


def program_files(programs: Iterable[str]) -> dict[str, str]:
    """These folders of `node/` and what they import, by path within the package."""
    folders = sorted(programs)
    own = [f"{name}.{path.stem}" for name in folders for path in (_FOLDER / name).glob("*.py")]
    modules = _sources(*sorted(own))
    files = {_path(module): text for module, text in modules.items()}
    further = {Path(path).with_name("__init__.py") for path in files}
    further |= {path.relative_to(_FOLDER) for n in folders for path in (_FOLDER / n).glob("*.sh")}
    if "spmd" in folders:
        further.add(Path("node_jobs.sh"))
    files |= {str(path): (_FOLDER / path).read_text() for path in further}
    for old, new in _RENAMED.items():
        if new in modules:
            files[_path(old)] = _FORWARDER.format(module=f"{NODE_PACKAGE}.{new}")
    return dict(sorted(files.items())) | {".dstackignore": _DSTACK_IGNORE}
