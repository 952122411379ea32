"""The fleets that `fleet up` made."""

import contextlib
from pathlib import Path

from orchestrator.errors import BadInput, choices_hint
from orchestrator.models.cluster import Fleet
from orchestrator.store.home import home, load_record, locked, save_record


def _fleet_file(name: str) -> Path:
    return home() / "fleets" / f"{name}.json"


def known_hosts_file() -> Path:
    return home() / "known_hosts"


def fleet_names() -> list[str]:
    return sorted(path.stem for path in (home() / "fleets").glob("*.json"))


def all_fleets() -> list[Fleet]:
    paths = sorted((home() / "fleets").glob("*.json"))
    return [fleet for path in paths if (fleet := load_record(path, Fleet))]


def find_fleet(name: str | None) -> Fleet | None:
    """With no name, the only fleet. None when there is no fleet and none was asked for."""
    fleets = {fleet.name: fleet for fleet in all_fleets()}
    if name is None and len(fleets) > 1:
        raise BadInput(f"there are several fleets: {', '.join(fleets)}", "name one with --fleet")
    if name is None:
        return next(iter(fleets.values()), None)
    if name not in fleets:
        hint = choices_hint(name, fleets) if fleets else "clusterctl fleet up HOST..."
        raise BadInput(f"there is no fleet '{name}'", hint)
    return fleets[name]


def require_fleet(name: str | None) -> Fleet:
    fleet = find_fleet(name)
    if fleet is None:
        raise BadInput("there is no fleet yet", "clusterctl fleet up HOST...")
    return fleet


def save_fleet(fleet: Fleet) -> None:
    save_record(_fleet_file(fleet.name), fleet)


def forget_fleet(name: str) -> None:
    _fleet_file(name).unlink(missing_ok=True)


def fleet_lock(name: str) -> contextlib.AbstractContextManager[None]:
    return locked(_fleet_file(name), f"another clusterctl command that is working on {name}")
