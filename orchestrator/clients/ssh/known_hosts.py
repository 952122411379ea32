"""Trust on first use: a host's key is remembered, and another one is refused from then on."""

import shlex
import threading
from pathlib import Path

import paramiko

from orchestrator.errors import Unreachable
from orchestrator.models.cluster import Login


class HostKeys:
    """Consults the user's own known_hosts too, and writes only to clusterctl's."""

    def __init__(self, own_file: Path) -> None:
        self._own_file = own_file
        self._lock = threading.Lock()
        self._entries = {
            path: [line.split() for line in path.read_text(errors="replace").splitlines()]
            for path in (own_file, Path.home() / ".ssh/known_hosts")
            if path.is_file()
        }

    def known_types(self, login: Login) -> set[str]:
        own = self._keys(self._own_file, login)
        return set(own) or {kind for path in self._entries for kind in self._keys(path, login)}

    def verify(self, login: Login, key: paramiko.PKey) -> None:
        name = _entry_name(login)
        for path in self._entries:
            known = self._keys(path, login)
            if known and key.get_base64() not in known.get(key.get_name(), ()):
                raise Unreachable(
                    f"its host key has changed to {key.fingerprint}, so someone may be in between",
                    "if the host was reinstalled: "
                    + shlex.join(["ssh-keygen", "-R", name, "-f", str(path)]),
                )
        if not self._keys(self._own_file, login):
            with self._lock, self._own_file.open("a") as file:
                file.write(f"{name} {key.get_name()} {key.get_base64()}\n")

    def _keys(self, path: Path, login: Login) -> dict[str, list[str]]:
        name = _entry_name(login)
        keys: dict[str, list[str]] = {}
        for entry in self._entries.get(path, []):
            if len(entry) >= 3 and _names_host(entry[0], name):
                keys.setdefault(entry[1], []).append(entry[2])
        return keys


def _entry_name(login: Login) -> str:
    return login.hostname if login.port == 22 else f"[{login.hostname}]:{login.port}"


def _names_host(pattern: str, name: str) -> bool:
    if not pattern.startswith("|1|"):
        return name in pattern.split(",")
    try:
        return paramiko.HostKeys.hash_host(name, pattern) == pattern
    except (ValueError, AssertionError):  # a damaged line
        return False
