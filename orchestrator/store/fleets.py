"""The fleets that `fleet up` made."""

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from orchestrator.errors import BadInput, choices_hint
from orchestrator.models.cluster import Fleet, HostName
from orchestrator.models.slot import Slot
from orchestrator.store.controller import load_link
from orchestrator.store.home import (
    home,
    load_record,
    locked,
    readable,
    refusing_damage,
    save_record,
)

KNOWN_HOSTS = "known_hosts"


def _fleet_file(name: str) -> Path:
    return home() / "fleets" / f"{name}.json"


def known_hosts_file() -> Path:
    return home() / KNOWN_HOSTS


def fleet_names() -> list[str]:
    return sorted(path.stem for path in (home() / "fleets").glob("*.json"))


def load_fleet(name: str) -> Fleet | None:
    return load_record(_fleet_file(name), Fleet)


class _HostNames(BaseModel):
    hosts: list[HostName]


def load_host_names(name: str) -> list[HostName]:
    """Without the hosts' facts, which take most of a second to load for a large fleet."""
    with contextlib.suppress(FileNotFoundError), refusing_damage(_fleet_file(name)):
        return _HostNames.model_validate_json(_fleet_file(name).read_bytes()).hosts
    return []


def all_fleets() -> list[Fleet]:
    """Without those that cannot be read."""
    return readable(functools.partial(load_fleet, name) for name in fleet_names())


def choose_name(name: str | None, names: Sequence[str]) -> str | None:
    """With no name, the only one. None when there is no fleet and none was asked for."""
    if name is None and len(names) > 1:
        raise BadInput(f"there are several fleets: {', '.join(names)}", "name one with --fleet")
    if name is not None and name not in names:
        hint = choices_hint(name, names) if names else "clusterctl fleet up HOST..."
        raise BadInput(f"there is no fleet '{name}'", hint)
    return name or next(iter(names), None)


def find_fleet(name: str | None) -> Fleet | None:
    chosen = choose_name(name, fleet_names())
    return load_fleet(chosen) if chosen else None


def fleet_to_plan_for(name: str | None) -> Fleet | None:
    """With a controller, one of its fleets as last seen."""
    if (link := load_link()) is None:
        return find_fleet(name)
    known = {fleet.name: fleet for fleet in link.fleets}
    return known.get(choose_name(name, list(known)) or "")


def required(fleet: Fleet | None) -> Fleet:
    if fleet is None:
        raise BadInput("there is no fleet yet", "clusterctl fleet up HOST...")
    return fleet


def require_fleet(name: str | None) -> Fleet:
    return required(find_fleet(name))


def save_fleet(fleet: Fleet) -> None:
    save_record(_fleet_file(fleet.name), fleet)


def forget_fleet(name: str) -> None:
    _fleet_file(name).unlink(missing_ok=True)


def fleet_lock(name: str) -> contextlib.AbstractContextManager[None]:
    return locked(_fleet_file(name), f"another clusterctl command that is working on {name}")


def slot_lock(slot: Slot) -> contextlib.AbstractContextManager[None]:
    """Held while a cluster is built or released. The first slot's is also the fleet's lock."""
    if slot.number == 1:
        return fleet_lock(slot.fleet_name)
    file = _fleet_file(slot.fleet_name).with_suffix(f".{slot.number}")
    return locked(file, f"another clusterctl command that is working on {slot.ray_task}")


def names_lock(slot: Slot) -> contextlib.AbstractContextManager[None]:
    """dstack stops a task by its name, which must not pass to a new task meanwhile."""
    return locked(_fleet_file(slot.fleet_name).with_suffix(f".names-{slot.number}"))
