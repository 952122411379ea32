"""From a bad run of the whole fleet to the host and the part: alone, in pairs, rail by rail."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.models.gpus import CABLE_FIX
from orchestrator.rccl.network import GpuDirectOff, describe_gpudirect_off
from orchestrator.rccl.pairs import search_pairs
from orchestrator.rccl.rails import BadRail, Pair, Rails, bad_ends, search_rails
from orchestrator.rccl.trials import HEALTHY_SHARE, Measure, Result, Trial, mark_slow, usual_busbw

# How much each error counter has risen, by host and NIC.
Counters = Mapping[str, Mapping[str, Mapping[str, int]]]
# Damaged frames and lost links show at the bad end. Retransmissions rise at both.
_OWN_FAULT_COUNTER = re.compile(r"crc|symbol|link_downed|link_error|rcv_errors|rx_roce_error")
_FIXES = {
    "slow": "see `clusterctl doctor` and `amd-smi xgmi` there, or have the provider replace it",
    "hang": "read `sudo dmesg` there for a GPU reset, then reboot it",
    "wrong": "do not train on it: see `amd-smi metric --ecc`, and have the provider replace it",
    "tcp": (
        "if `ibv_devinfo` lists the NICs there, the host's provider library does not fit the "
        "image's libibverbs, so use another --image; if not, install the vendor's provider library"
    ),
    "error": "see `clusterctl doctor` and `sudo dmesg` there",
}


@dataclass(frozen=True)
class Culprit:
    host: str
    # A kind of fault, or the name of the host check that found it.
    fault: str
    message: str
    fix: str
    device: str | None = None


@dataclass
class Isolation:
    culprits: list[Culprit] = field(default_factory=list)
    # Faults that are real, but that cannot be blamed on one host.
    open_questions: list[str] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)


@dataclass(frozen=True)
class IsolationOptions:
    rails: Rails
    gpus_per_host: int
    fleet_failed: bool
    # Hosts whose fault is known already.
    explained: frozenset[str] = frozenset()
    alone_floor: float | None = None
    pair_floor: float | None = None
    pair_share: float = HEALTHY_SHARE
    # Try every host's rails, and not only the suspects'.
    every_rail: bool = False


def without_rdma(host: str) -> Culprit:
    message = f"{host} falls back to TCP: RCCL finds no RDMA device in the container"
    return Culprit(host, "tcp", message, _FIXES["tcp"])


def without_gpudirect(off: GpuDirectOff) -> Culprit:
    device = off.nics[0] if len(off.nics) == 1 else None
    return Culprit(off.host, "gpudirect", describe_gpudirect_off([off]), off.fix, device)


def _symptom(result: Result) -> str:
    if result.fault == "slow":
        return f"is slow ({result.busbw:g} GB/s)"
    return {
        "hang": "hangs",
        "wrong": "gives wrong results",
        "tcp": "falls back to TCP",
    }.get(str(result.fault), f"fails ({result.detail})")


def _beside(result: Result, others: str, usual: float | None) -> str:
    return f"; {others} {usual:.4g}" if result.fault == "slow" and usual else ""


def isolate(
    case: IsolationOptions, measure: Measure, counters: Callable[[], Counters]
) -> Isolation:
    return _Search(case, measure, counters).run()


class _Search:
    def __init__(
        self, case: IsolationOptions, measure: Measure, counters: Callable[[], Counters]
    ) -> None:
        self._case, self._measure, self._counters = case, measure, counters
        self._found = Isolation()

    def run(self) -> Isolation:
        case, found = self._case, self._found
        hosts = [host for host in case.rails if host not in case.explained]
        if case.gpus_per_host > 1 and hosts and not self._try_alone(hosts):
            return found
        hosts = [host for host in hosts if host not in {each.host for each in found.culprits}]
        unexplained = case.fleet_failed and len(hosts) == len(case.rails)
        if len(hosts) > 2:
            self._try_pairs(hosts, unexplained)
        elif len(hosts) == 2 and (unexplained or case.every_rail):
            self._try_two(hosts[0], hosts[1], unexplained)
        if unexplained and not found.culprits and not found.open_questions:
            found.open_questions.append(
                "no host, pair or rail fails by itself: the fault comes and goes, or it is in "
                "the switches and shows only under the whole fleet's load"
            )
        return found

    def _blame(self, host: str, result: Result, how: str, device: str | None = None) -> None:
        fault = result.fault or "error"
        fix = CABLE_FIX if device else _FIXES[fault]
        part = f"{host}'s {device}" if device else host
        self._found.culprits.append(
            Culprit(host, fault, f"{part} {_symptom(result)} {how}", fix, device)
        )

    def _try_alone(self, hosts: Sequence[str]) -> bool:
        """False when all fail alike, which leaves nothing to compare."""
        trials = [Trial((host,)) for host in hosts]
        results = mark_slow(self._measure("each host alone", trials), self._case.alone_floor)
        if slow := {result.trial for result in results if result.fault == "slow"}:
            sound = [result.trial for result in results if result.fault in (None, "slow")]
            again = mark_slow(
                self._measure("each host alone, again", sound), self._case.alone_floor
            )
            second = {result.trial: result for result in again if result.trial in slow}
            results = [second.get(result.trial, result) for result in results]
        self._found.results += results
        faults = {result.fault for result in results}
        if len(faults) == 1 and None not in faults and (len(hosts) > 1 or "error" in faults):
            self._found.open_questions.append(
                f"every host {_symptom(results[0])} by itself, so the cause is one that they "
                "share: a setting, the image or the driver"
            )
            return False
        usual = usual_busbw(result for result in results if not result.fault)
        for result in results:
            if result.fault:
                how = "by itself" + _beside(result, "the other hosts reach", usual)
                self._blame(result.trial.hosts[0], result, how)
        return True

    def _try_pairs(self, hosts: Sequence[str], fleet_failed: bool) -> None:
        case = self._case
        search = search_pairs(hosts, self._measure, case.pair_floor, fleet_failed, case.pair_share)
        self._found.results += search.results
        usual = usual_busbw(result for result in search.results if not result.fault)
        suspects = [host for host, own in search.blamed.items() if own[-1].fault != "tcp"]
        good = search.cleared
        pairs = [(host, good[n % len(good)]) for n, host in enumerate(suspects)]
        bad_rails = self._search_rails(pairs)
        for host, own in search.blamed.items():
            rails = [bad for bad in bad_rails if bad.result.trial.hosts[0] == host]
            for bad in rails:
                self._blame_rail(bad, 0)
            if not rails:
                partners = " and with ".join(h for r in own for h in r.trial.hosts if h != host)
                how = f"with {partners}" + _beside(own[-1], "the other pairs reach", usual)
                self._blame(host, own[-1], how)
        if not good:
            self._found.open_questions.append(
                f"every pair {_symptom(search.results[0])}, so the cause is one that they share"
            )
            self._search_both_ends([(hosts[0], hosts[1])], hosts)
        elif search.undecided:
            names = ", ".join(search.undecided)
            self._found.open_questions.append(f"too few hosts are healthy to tell about {names}")
        elif case.every_rail or (fleet_failed and not search.blamed):
            odd_one = [(good[-1], good[0])] if len(good) % 2 else []
            self._search_both_ends([*zip(good[::2], good[1::2], strict=False), *odd_one], good)

    def _try_two(self, a: str, b: str, fleet_failed: bool) -> None:
        stands_out = self._search_both_ends([(a, b)], [])
        if stands_out or not fleet_failed:
            return
        if damaged := self._damaged_end(dict.fromkeys((a, b))):
            host, nic, evidence = damaged
            message = f"{host}'s {nic} has a bad link: {evidence}"
            self._found.culprits.append(Culprit(host, "link-errors", message, CABLE_FIX, nic))
        else:
            self._found.open_questions.append(
                f"it cannot be told whether {a} or {b} is at fault: no run of a host alone, no "
                "rail and no error counter sets one apart. A third host would settle it"
            )

    def _search_rails(self, pairs: Sequence[Pair]) -> list[BadRail]:
        bad_rails, results = search_rails(pairs, self._case.rails, self._measure)
        self._found.results += results
        return bad_rails

    def _search_both_ends(self, pairs: Sequence[Pair], others: Sequence[str]) -> bool:
        """For pairs in which neither host is known to be good. True if a rail stands out."""
        bad_rails = self._search_rails(pairs)
        for bad in bad_rails:
            trial = bad.result.trial
            third = next((host for host in others if host not in trial.hosts), None)
            ends = bad_ends(bad, self._case.rails, third, self._measure)
            if len(ends) == 1:
                self._blame_rail(bad, ends[0])
            elif damaged := self._damaged_end(dict(zip(trial.hosts, trial.nics, strict=True))):
                self._blame_rail(bad, trial.hosts.index(damaged[0]), f"; {damaged[2]}")
            else:
                a, b = (f"{h}'s {nic}" for h, nic in zip(trial.hosts, trial.nics, strict=True))
                self._found.open_questions.append(
                    f"the rail from {a} to {b} {_symptom(bad.result)} unlike the others. It "
                    "cannot be told which end is at fault, or whether it is their switch"
                )
        return bool(bad_rails)

    def _blame_rail(self, bad: BadRail, end: int, evidence: str = "") -> None:
        host, nic = bad.result.trial.hosts[end], bad.result.trial.nics[end]
        if (host, nic) not in {(each.host, each.device) for each in self._found.culprits}:
            how = "on its own" + _beside(bad.result, "its neighbours reach", bad.usual)
            self._blame(host, bad.result, how + evidence, nic)

    def _damaged_end(self, ends: Mapping[str, str | None]) -> tuple[str, str, str] | None:
        """The host, NIC and counter, if they rose on one host only. None as a NIC means any."""
        counters = self._counters()
        risen = [
            (host, nic, f"its {name} rose by {rise} during the check")
            for host, wanted in ends.items()
            for nic, own in counters.get(host, {}).items()
            for name, rise in own.items()
            if wanted in (None, nic) and rise > 0 and _OWN_FAULT_COUNTER.search(name)
        ]
        return risen[0] if len({host for host, _, _ in risen}) == 1 else None
