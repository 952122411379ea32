"""Finds the user's dstack server, or runs an embedded one that leaves their settings alone."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

import requests

from orchestrator.clients.processes import bypass_proxy_for_loopback, start_detached
from orchestrator.errors import BadInput
from orchestrator.util.text import read_text
from orchestrator.util.yaml_files import parse_yaml

EMBEDDED_PROJECT = "main"


@dataclass(frozen=True)
class Credentials:
    url: str
    project: str
    token: str = field(repr=False)
    embedded: bool = False

    @property
    def env(self) -> dict[str, str]:
        """What makes dstack's own CLI use this server."""
        return {
            "DSTACK_SERVER_URL": self.url,
            "DSTACK_PROJECT": self.project,
            "DSTACK_TOKEN": self.token,
        }


def configured_servers() -> list[Credentials]:
    """The user's dstack projects, with the one that dstack's CLI would choose first."""
    url, project, token = (
        os.environ.get(f"DSTACK_{n}") for n in ("SERVER_URL", "PROJECT", "TOKEN")
    )
    found = []
    if url and token:
        if not project:
            raise BadInput("DSTACK_SERVER_URL is set without a project", "export DSTACK_PROJECT")
        found.append(Credentials(url, project, token))
    path = Path.home() / ".dstack/config.yml"
    config = parse_yaml(read_text(path), str(path)) if path.exists() else None
    try:
        entries = sorted(
            (config or {}).get("projects") or [],
            key=lambda entry: (entry["name"] != project, not entry.get("default")),
        )
        found += [Credentials(entry["url"], entry["name"], entry["token"]) for entry in entries]
    except (AttributeError, KeyError, TypeError) as error:
        raise BadInput(f"{path} is not a dstack configuration", "correct it") from error
    if project and found and found[0].project != project:
        raise BadInput(f"DSTACK_PROJECT names '{project}', which is not in {path}", "unset it")
    if token and found:
        found[0] = Credentials(found[0].url, found[0].project, token)
    return found


def answers(url: str, seconds: float = 5) -> bool:
    bypass_proxy_for_loopback()
    try:
        return requests.get(f"{url.rstrip('/')}/healthcheck", timeout=seconds).ok
    except requests.RequestException:
        return False


def start_embedded(folder: Path, port: int, token: str, log_file: Path) -> int:
    # A database or cloud setting meant for the user's own server must not reach this one.
    inherited = ("DSTACK_SHIM_", "DSTACK_RUNNER_")
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("DSTACK_") or name.startswith(inherited)
    }
    env |= {
        "DSTACK_SERVER_DIR": str(folder),
        "DSTACK_SERVER_HOST": "127.0.0.1",
        "DSTACK_SERVER_PORT": str(port),
        "DSTACK_SERVER_ADMIN_TOKEN": token,
        "DSTACK_DO_NOT_UPDATE_DEFAULT_PROJECT": "1",
        # At INFO the server logs its admin token.
        "DSTACK_SERVER_LOG_LEVEL": "WARNING",
        "DSTACK_SERVER_LOG_FORMAT": "standard",
        # SSH fleets need neither cloud credentials nor the cloud price list.
        "DSTACK_DEFAULT_CREDS_DISABLED": "1",
        "GPUHUNT_CATALOG_URL": (folder / "no-catalog").as_uri(),
    }
    argv = [sys.executable, "-m", "orchestrator.clients.dstack.internal", str(port)]
    return start_detached(argv, env, log_file)
