"""Finds bad hosts by measuring disjoint pairs, and then each suspect with a host known to be good.

A host is blamed for two failures that no one else can have caused, so one unlucky figure, a bad
partner or one bad path between two hosts blames no one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from orchestrator.rccl.trials import HEALTHY_SHARE, Measure, Result, Trial, mark_slow

_MAX_ROUNDS = 6
_MAX_ROUNDS_WITH_NO_PASS = 3


@dataclass
class PairSearch:
    results: list[Result] = field(default_factory=list)
    # Fastest first.
    cleared: list[str] = field(default_factory=list)
    # Each blamed host's failures with cleared partners.
    blamed: dict[str, list[Result]] = field(default_factory=dict)
    undecided: list[str] = field(default_factory=list)


def search_pairs(
    hosts: Sequence[str],
    measure: Measure,
    floor: float | None,
    fleet_failed: bool,
    share: float = HEALTHY_SHARE,
) -> PairSearch:
    """`fleet_failed` says that a run of all of these hosts together did."""
    search = PairSearch(undecided=list(hosts))
    measured: list[Result] = []
    for number in range(1, _MAX_ROUNDS + 1):
        trials = _next_round(search)
        if not trials or (number > _MAX_ROUNDS_WITH_NO_PASS and not search.cleared):
            break
        measured += measure(f"pairs, round {number}", trials)
        search = _weigh(hosts, mark_slow(measured, floor, share), fleet_failed)
    return search


def _weigh(hosts: Sequence[str], results: list[Result], fleet_failed: bool) -> PairSearch:
    best: dict[str, float] = {}
    for result in results:
        for host in () if result.fault else result.trial.hosts:
            best[host] = max(best.get(host, 0), result.busbw or 0)
    own_failures: dict[str, list[Result]] = {host: [] for host in hosts if host not in best}
    for result in results:
        suspects = [host for host in result.trial.hosts if host not in best]
        if len(suspects) == 1:
            own_failures[suspects[0]].append(result)
    # Where all others are cleared, the whole fleet's failure is this host's too.
    needed = 1 if fleet_failed and len(own_failures) == 1 else 2
    blamed = {host: own for host, own in own_failures.items() if len(own) >= needed}
    return PairSearch(
        results,
        cleared=sorted(best, key=lambda host: -best[host]),
        blamed=blamed,
        undecided=[host for host in own_failures if host not in blamed],
    )


def _next_round(search: PairSearch) -> list[Trial]:
    met: dict[str, set[str]] = {host: set() for host in search.undecided}
    for result in search.results:
        for host in met.keys() & set(result.trial.hosts):
            met[host].update(result.trial.hosts)
    # The fastest make the partners, so a bad host that passed by luck is not relied on.
    good = list(search.cleared)
    trials, left = [], []
    for host in sorted(met, key=lambda host: -len(met[host])):
        if partner := _take_stranger(good, met[host]):
            trials.append(Trial((host, partner)))
        else:
            left.append(host)
    left.sort(key=lambda host: len(met[host]))
    while left:
        host = left.pop(0)
        if partner := _take_stranger(left, met[host]):
            trials.append(Trial((host, partner)))
    return trials


def _take_stranger(hosts: list[str], met: set[str]) -> str | None:
    at = next((at for at, host in enumerate(hosts) if host not in met), None)
    return None if at is None else hosts.pop(at)
