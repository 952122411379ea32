"""Which waiting runs get which hosts.

The order is strict: a run that has to wait keeps the free hosts that it will need from those
behind it. Nobody knows how long a run will take, so letting one go ahead could cost the other days.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class Demand:
    """A run that waits for hosts, or for spares."""

    name: str
    nodes: int
    since: datetime
    owner: str = ""
    priority: int = 0
    is_recovering: bool = False
    exclude: frozenset[str] = frozenset()
    # Those that hold its checkpoint.
    required: Sequence[str] = ()
    # Whether it checks failed hosts anew where it cannot do without them.
    tries_failed: bool = False

    @property
    def rank(self) -> tuple[bool, int, datetime, int, str]:
        return not self.is_recovering, -self.priority, self.since, len(self.name), self.name


@dataclass(frozen=True)
class Pool:
    # The best first.
    hosts: Sequence[str]
    held: Collection[str] = frozenset()
    failed: Collection[str] = frozenset()
    # By owner: the hosts of each cluster that is up with no run in it.
    idle: Mapping[str, Sequence[Sequence[str]]] = field(default_factory=dict)


def in_order(demands: Iterable[Demand]) -> list[Demand]:
    return sorted(demands, key=lambda each: each.rank)


def can_ever_fit(demand: Demand, in_service: Collection[str]) -> bool:
    """Whether it would, if no host were held."""
    allowed = len(in_service) - sum(host in in_service for host in demand.exclude)
    return allowed >= demand.nodes and all(host in in_service for host in demand.required)


def grants(demands: Iterable[Demand], pool: Pool) -> dict[str, list[str]]:
    """The hosts of each run that can start now."""
    known = set(pool.hosts)
    in_service = known.difference(pool.failed)
    # A dict keeps the hosts' order, and gives one up in constant time.
    free = {host: None for host in pool.hosts if host in in_service and host not in pool.held}
    failed = {host: None for host in pool.hosts if host not in in_service and host not in pool.held}
    granted = {}
    for demand in in_order(demands):
        if can_ever_fit(demand, in_service):
            chosen = _choose(demand, [free], pool)
        elif demand.tries_failed and can_ever_fit(demand, known):
            chosen = _choose(demand, [free, failed], pool)
        else:
            continue
        if chosen:
            granted[demand.name] = chosen
        for host in chosen or list(_kept_for(demand, free)):
            free.pop(host, None)
            failed.pop(host, None)
    return granted


def _choose(demand: Demand, offered: Sequence[Collection[str]], pool: Pool) -> list[str] | None:
    def is_usable(host: str) -> bool:
        return host not in demand.exclude and any(host in each for each in offered)

    if sum(map(len, offered)) < demand.nodes or not all(map(is_usable, demand.required)):
        return None
    # Its owner's last containers may be reused, and their hosts have passed the check together.
    own = (hosts for hosts in pool.idle.get(demand.owner, ()) if len(hosts) == demand.nodes)
    again = next((hosts for hosts in own if all(map(is_usable, hosts))), ())
    chosen: dict[str, None] = {}
    for host in filter(is_usable, itertools.chain(demand.required, again, *offered)):
        chosen[host] = None
        if len(chosen) == demand.nodes:
            return list(chosen)
    return None


def _kept_for(demand: Demand, free: Iterable[str]) -> Iterator[str]:
    others = (host for host in free if host not in demand.exclude and host not in demand.required)
    yield from demand.required
    yield from itertools.islice(others, demand.nodes - len(demand.required))
