"""Sets a controller up on its host, and gives its key to the others."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

UNIT, KEY_COMMENT = "clusterctl", "clusterctl-controller"
_OLDEST = (3, 10)
_DESCRIBE = "import sys, sysconfig; print(*sys.version_info[:2], sysconfig.get_platform())"
_IMPORTS = "import orchestrator.api.runs, dstack.api, dstack.plugins"
_UNIT_TEXT = """\
[Unit]
Description=clusterctl's controller
Wants=network-online.target
After=network-online.target

[Service]
ExecStart={python} -m orchestrator.controller service
Restart=always
RestartSec=5
# The supervisors and dstack's server go on through a restart, and so through an upgrade.
KillMode=process

[Install]
WantedBy=multi-user.target
"""


@dataclass
class Python:
    program: str
    # Its release and platform, as in "3 11 linux-x86_64".
    kind: str


def _run(*argv: str) -> tuple[bool, str]:
    """Whether it went well, and the last that it said."""
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    except OSError as error:
        return False, f"{argv[0]}: {error.strerror}"
    said = (done.stderr or done.stdout) if done.returncode else done.stdout
    return not done.returncode, "".join(said.strip().splitlines()[-1:])


def lacking_programs() -> list[str]:
    return [name for name in ("systemctl", "ssh", "ssh-keygen", "git") if not shutil.which(name)]


def find_python(preferred: str) -> Python | None:
    for name in (preferred, "python3", "python3.12", "python3.11", "python3.10"):
        is_well, kind = _run(name, "-c", _DESCRIBE)
        if is_well and tuple(map(int, kind.split()[:2])) >= _OLDEST:
            return Python(name, kind)
    return None


def is_installed(folder: str) -> bool:
    return Path(folder, "installed").exists()


def install_with_pip(folder: str, python: str, wheel: str) -> str:
    """Each of these returns what went wrong, or nothing."""
    pip = [f"{folder}/env/bin/python", "-m", "pip", "install", "--quiet", "--retries=2"]
    for argv in ([python, "-m", "venv", "--clear", f"{folder}/env"], [*pip, f"{folder}/{wheel}"]):
        is_well, said = _run(*argv)
        if not is_well:
            return said or f"`{' '.join(argv)}` failed"
    return ""


def install_wheel_alone(folder: str, python: str, wheel: str) -> str:
    """Returns the folder that its dependencies are to be copied into."""
    subprocess.run([python, "-m", "venv", "--clear", "--without-pip", f"{folder}/env"], check=True)
    (packages,) = Path(folder).glob("env/lib/python*/site-packages")
    with zipfile.ZipFile(Path(folder, wheel)) as archive:
        archive.extractall(packages)
    return str(packages)


def finish_install(folder: str) -> str:
    is_well, said = _run(f"{folder}/env/bin/python", "-I", "-c", _IMPORTS)
    if is_well:
        Path(folder, "installed").touch()
    return "" if is_well else said or "it crashes"


def _write(path: Path, text: str, mode: int) -> None:
    draft = path.with_name(f".{path.name}.part")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "w") as file:
        file.write(text)
    draft.replace(path)


def activate(folder: str, script: str, key_file: str, variables: dict[str, str]) -> str:
    """Makes that release the one for new processes, and restarts the service with it."""
    key = Path(key_file)
    # An upgrade from another shell keeps the variables that it does not have.
    saved = key.with_name("variables")
    saved.mkdir(exist_ok=True)
    for name, value in variables.items():
        _write(saved / name, f"export {name}={shlex.quote(value)}\n", 0o600)
    lines = [
        "#!/bin/sh",
        f'for each in {shlex.quote(str(saved))}/*; do . "$each"; done',
        f'exec {shlex.quote(folder)}/env/bin/python -I "$@"',
    ]
    _write(Path(script), "\n".join(lines) + "\n", 0o755)
    _write(Path(f"/etc/systemd/system/{UNIT}.service"), _UNIT_TEXT.format(python=script), 0o644)
    commands = [["daemon-reload"], ["--quiet", "enable", UNIT], ["restart", UNIT]]
    keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", KEY_COMMENT, "-f", key_file]
    for argv in ([] if key.exists() else [keygen]) + [["systemctl", *each] for each in commands]:
        is_well, said = _run(*argv)
        if not is_well:
            return f"`{' '.join(argv[:3])}` failed: {said}"
    return ""


def edit_keys(add: str, remove: str) -> None:
    """As the user who has logged in. It drops the other lines that have the text `remove`."""
    file = (Path.home() / ".ssh/authorized_keys").resolve()
    file.parent.mkdir(mode=0o700, exist_ok=True)
    lines = file.read_bytes().splitlines() if file.exists() else []
    kept = [
        each for each in lines if each == add.encode() or not remove or remove.encode() not in each
    ]
    kept += [add.encode()] if add and add.encode() not in kept else []
    if kept != lines:
        # Replaced whole, since half a file would lock everybody out.
        # Hosts that share a home do this at the same time, so each has a draft of its own.
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
            draft.write(b"".join(each + b"\n" for each in kept))
            draft.flush()
            os.fsync(draft.fileno())
        Path(draft.name).replace(file)
