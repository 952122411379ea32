"""The dstack fleet file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.hosts.network import is_private
from orchestrator.models.cluster import Login
from orchestrator.node.variables import looks_secret
from orchestrator.render.yaml_text import to_yaml


def fleet_path(name: str) -> str:
    return f"fleets/{name}.dstack.yml"


def render_fleet(
    name: str,
    logins: Sequence[Login],
    addresses: Sequence[str | None],
    passed_on: Mapping[str, Any],
) -> str:
    _refuse_secrets(passed_on.get("env") or {})
    return to_yaml(
        f"Written by clusterctl. It also works with `dstack apply -f {fleet_path(name)}`.",
        {
            "type": "fleet",
            "name": name,
            **passed_on,
            "placement": "cluster",
            # Nothing is hoisted to the top: dstack can update a fleet in place only by its hosts.
            "ssh_config": {"hosts": host_entries(logins, addresses)},
        },
        {"placement": "Without this, dstack finds no hosts for a task with more than one node."},
    )


def host_entries(logins: Sequence[Login], addresses: Sequence[str | None]) -> list[dict[str, Any]]:
    """Those behind one gateway go by port: dstack numbers them in order, and shows no port."""
    # dstack wants an internal_ip for every host or for none, and refuses a public one.
    internal = all(address and is_private(address) for address in addresses)
    entries = [
        _login(login) | ({"internal_ip": address} if internal else {})
        for login, address in zip(logins, addresses, strict=True)
    ]
    places = {login.hostname: place for place, login in enumerate(logins)}
    return sorted(entries, key=lambda entry: (places[entry["hostname"]], entry["port"]))


def _refuse_secrets(env: Sequence[str] | Mapping[str, object]) -> None:
    with_values = env if isinstance(env, Mapping) else [e.split("=")[0] for e in env if "=" in e]
    for name in filter(looks_secret, with_values):
        raise BadInput(
            f"{name} looks like a secret, and the fleet file's env is written into fleets/",
            f"export {name}, and list only its name: `env: [{name}]`",
        )


def _login(login: Login) -> dict[str, Any]:
    key = Path(login.identity_files[0])
    entry: dict[str, Any] = {
        "hostname": login.hostname,
        "port": login.port,
        "user": login.user,
        "identity_file": (
            f"~/{key.relative_to(Path.home())}" if key.is_relative_to(Path.home()) else str(key)
        ),
    }
    if login.jump:
        entry["proxy_jump"] = _login(login.jump)
    return entry
