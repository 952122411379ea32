"""What keeps a fleet's hosts from a waiting run, apart from other runs."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from orchestrator.models.run_status import ProcessId
from orchestrator.store.home import home, load_record, locked, readable, save_record


class Hold(BaseModel):
    # "busy" is anything that clusterctl did not start, or that does not answer.
    kind: Literal["run", "command", "ray", "busy"]
    # A run's name, or else words for a message.
    name: str
    hosts: list[str]
    owner: str | None = None
    slot: int | None = None
    # It ends with this process, or at this time.
    process: ProcessId | None = None
    until: datetime | None = None


class HostStates(BaseModel):
    version: Literal[1] = 1
    holds: list[Hold] = []
    # The hosts that are out of service, and why.
    faults: dict[str, str] = {}


def _file(fleet_name: str) -> Path:
    return home() / "host-states" / f"{fleet_name}.json"


def load(fleet_name: str) -> HostStates:
    """One that cannot be read loses little: each launch inspects its hosts and their tasks."""
    found = readable([lambda: load_record(_file(fleet_name), HostStates)])
    return found[0] if found else HostStates()


@contextlib.contextmanager
def editing(fleet_name: str) -> Iterator[HostStates]:
    with locked(_file(fleet_name)):
        states = load(fleet_name)
        before = states.model_copy(deep=True)
        yield states
        if states != before:
            save_record(_file(fleet_name), states)


def record_faults(fleet_name: str, faults: Mapping[str, str], sound: Iterable[str] = ()) -> None:
    with editing(fleet_name) as states:
        for name in sound:
            states.faults.pop(name, None)
        states.faults = {**faults, **states.faults}


def forget(fleet_name: str) -> None:
    _file(fleet_name).unlink(missing_ok=True)
