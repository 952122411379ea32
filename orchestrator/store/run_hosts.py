"""How to reach the hosts that hold a run's files, also once its fleet is down."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from orchestrator.models.cluster import Fleet, Login
from orchestrator.models.run import RunRecord
from orchestrator.store.fleets import load_fleet
from orchestrator.store.home import load_record, save_record
from orchestrator.store.runs import RunStore


class HostAccess(BaseModel):
    login: Login
    address: str


class _RunHosts(BaseModel):
    version: Literal[1] = 1
    hosts: dict[str, HostAccess]
    cache_dir: str


def _file(record: RunRecord) -> Path:
    return RunStore(record.name).folder / "hosts.json"


def _of_fleet(fleet: Fleet | None) -> dict[str, HostAccess]:
    return {
        host.name: HostAccess(login=host.login, address=str(host.address))
        for host in (fleet.hosts if fleet else [])
        if host.login
    }


def known_hosts_of(record: RunRecord) -> dict[str, HostAccess]:
    saved = load_record(_file(record), _RunHosts)
    return (saved.hosts if saved else {}) | _of_fleet(load_fleet(str(record.spec.fleet)))


def cache_dir_of(record: RunRecord) -> str | None:
    found = load_record(_file(record), _RunHosts) or load_fleet(str(record.spec.fleet))
    return found.cache_dir if found else None


def remember(record: RunRecord, fleet: Fleet) -> None:
    hosts = {n: each for n, each in known_hosts_of(record).items() if n in record.hosts_used}
    cache_dir = cache_dir_of(record) or fleet.cache_dir
    save_record(_file(record), _RunHosts(hosts=hosts, cache_dir=cache_dir))
