"""Commands for OpenSSH's own client, which has a terminal and copies faster than paramiko."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from orchestrator.models.cluster import Login

_OPTIONS = (
    *("BatchMode=yes", "IdentitiesOnly=yes", "StrictHostKeyChecking=yes", "LogLevel=ERROR"),
    *("ConnectTimeout=15", "ServerAliveInterval=15", "ServerAliveCountMax=4"),
    "Ciphers=aes128-gcm@openssh.com,aes256-gcm@openssh.com,chacha20-poly1305@openssh.com,aes128-ctr",
)


def ssh_command(
    login: Login, known_hosts: Path, remote: Sequence[str], *, terminal: bool = False
) -> list[str]:
    """For a host that has been logged in to, so that its key is on file."""
    options = _options(login, known_hosts)
    return ["ssh", "-t" if terminal else "-T", *options, "--", login.hostname, shlex.join(remote)]


def _options(login: Login, known_hosts: Path) -> list[str]:
    settings = [
        *_OPTIONS,
        f"UserKnownHostsFile={_quoted(str(known_hosts))}",
        *(f"IdentityFile={_quoted(path)}" for path in login.identity_files),
    ]
    if login.jump:
        hop = ["ssh", *_options(login.jump, known_hosts), f"-W[{login.hostname}]:{login.port}"]
        command = shlex.join([*hop, "--", login.jump.hostname])
        settings.append(f"ProxyCommand={command.replace('%', '%%')}")
    return ["-Fnone", f"-l{login.user}", f"-p{login.port}", *(f"-o{each}" for each in settings)]


def _quoted(path: str) -> str:
    escaped = path.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'
