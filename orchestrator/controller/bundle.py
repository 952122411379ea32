"""This clusterctl as a wheel, and the installed packages that it needs."""

import base64
import hashlib
import zipfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator import __version__
from orchestrator.controller import release
from orchestrator.errors import Failed
from orchestrator.models.recipe import recipe_files

_NAME = "clusterctl"
_WHEEL = "Wheel-Version: 1.0\nGenerator: clusterctl\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def build_wheel(folder: Path) -> Path:
    """From the installed files, since the wheel or checkout that they came from may be gone."""
    own, info = metadata.distribution(_NAME), f"{_NAME}-{__version__}.dist-info"
    files = release.code_files()
    files |= {f"{release.SHIPPED_RECIPES}/{each.name}": each for each in recipe_files().values()}
    contents = {name: file.read_bytes() for name, file in files.items()}
    for name in ("METADATA", "entry_points.txt"):
        contents[f"{info}/{name}"] = (own.read_text(name) or "").encode()
    contents[f"{info}/WHEEL"] = _WHEEL.encode()
    lines = [f"{name},sha256={_hash(data)},{len(data)}\n" for name, data in contents.items()]
    contents[f"{info}/RECORD"] = "".join([*lines, f"{info}/RECORD,,\n"]).encode()
    path = folder / f"{_NAME}-{__version__}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in contents.items():
            wheel.writestr(name, data)
    return path


def _hash(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def dependencies() -> list[str]:
    """Those of a plain install, and theirs in turn."""
    seen: set[tuple[str, str]] = set()
    left = [(_NAME, "")]
    while left:
        if (entry := left.pop()) in seen:
            continue
        seen.add(entry)
        name, extra = entry
        for each in map(Requirement, metadata.requires(name) or []):
            if each.marker is None or each.marker.evaluate({"extra": extra}):
                left += [(canonicalize_name(each.name), more) for more in ("", *each.extras)]
    return sorted({name for name, _ in seen} - {_NAME})


def dependency_files() -> dict[str, Path]:
    """By path in site-packages."""
    found: dict[str, Path] = {}
    for name in dependencies():
        listed = metadata.files(name)
        if listed is None:
            raise Failed(f"cannot tell which files {name} has here", "install it with pip")
        files = {each.as_posix(): Path(each.locate()) for each in listed if ".." not in each.parts}
        found |= {path: file for path, file in files.items() if file.is_file()}
    return found
