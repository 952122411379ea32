"""Trust on first use: a host's key is remembered, and another one is refused from then on."""

import shlex
import subprocess
import threading
from pathlib import Path
from typing import NamedTuple

import paramiko

from orchestrator.errors import BadInput, Unreachable
from orchestrator.models.cluster import Login


class _Entry(NamedTuple):
    # Empty, @revoked or @cert-authority.
    marker: str
    kind: str
    key: str


class HostKeys:
    """One host's lines in the user's known_hosts and in clusterctl's, which alone is written."""

    _writing = threading.Lock()

    def __init__(self, own_file: Path, login: Login) -> None:
        self._own_file = own_file
        self._name = login.hostname if login.port == 22 else f"[{login.hostname}]:{login.port}"
        files = (own_file, Path.home() / ".ssh/known_hosts")
        self._entries = {path: _look_up(self._name, path) for path in files}

    def known_types(self) -> set[str]:
        for path in self._entries:
            if keys := self._keys(path):
                return {entry.kind for entry in keys}
        return set()

    def verify(self, key: paramiko.PKey) -> None:
        shown = key.get_name(), key.get_base64()
        for path, entries in self._entries.items():
            if _Entry("@revoked", *shown) in entries:
                raise Unreachable(
                    f"its host key {key.fingerprint} is revoked in {path}",
                    "give the host a new key",
                )
            if self._keys(path) and _Entry("", *shown) not in entries:
                raise Unreachable(
                    f"its host key has changed to {key.fingerprint}, so someone may be in between",
                    "if the host was reinstalled: "
                    + shlex.join(["ssh-keygen", "-R", self._name, "-f", str(path)]),
                )
        if not self._keys(self._own_file):
            with self._writing, self._own_file.open("a") as file:
                print(self._name, *shown, file=file)

    def _keys(self, path: Path) -> list[_Entry]:
        return [entry for entry in self._entries[path] if not entry.marker]


def _look_up(name: str, path: Path) -> list[_Entry]:
    """OpenSSH knows the file's patterns, negations and hashed names."""
    if not path.is_file():
        return []
    argv = ["ssh-keygen", "-q", "-F", name, "-f", str(path)]
    done = subprocess.run(argv, capture_output=True, text=True, errors="replace")
    if done.returncode not in (0, 1):  # 1 says that no line names the host
        raise BadInput(f"cannot read {path}: {done.stderr.strip()}", "check its permissions")
    entries = []
    for words in map(str.split, done.stdout.splitlines()):
        marker = words.pop(0) if words[0].startswith("@") else ""
        if len(words) >= 3:
            entries.append(_Entry(marker, words[1], words[2]))
    return entries
