"""A fleet with known faults and noisy figures, for the search to be tried on."""

import math
import random
from dataclasses import dataclass

from orchestrator.rccl.pairs import search_pairs
from orchestrator.rccl.trials import Result

HEALTHY, MARK, NOISE = 350, 304, 0.02


@dataclass
class Outcome:
    hosts: int
    bad: set[str]
    blamed: set[str]
    rounds: int


def any_fault(chance):
    return chance.choice(["hang", "wrong", "error", *[chance.uniform(0.3, 0.8)] * 5])


def trial(seed, most_bad_share=0.0, fault=any_fault, count=None):
    """One bad host, or any number up to that share. Sizes are spread evenly on a log scale."""
    chance = random.Random(seed)
    count = count or round(2 ** chance.uniform(2, 10))
    hosts = [f"h{n}" for n in range(count)]
    bad_count = chance.randint(1, max(math.floor(count * most_bad_share), 1))
    faults = {host: fault(chance) for host in chance.sample(hosts, bad_count)}

    def result(trial):
        own = [faults.get(host, 1.0) for host in trial.hosts]
        if hard := [each for each in own if isinstance(each, str)]:
            return Result(trial, None, hard[0])
        return Result(trial, HEALTHY * min(own) * chance.gauss(1, NOISE))

    rounds = []

    def measure(_, trials):
        used = [host for each in trials for host in each.hosts]
        assert len(used) == len(set(used)) == 2 * len(trials)
        rounds.append([result(each) for each in trials])
        return rounds[-1]

    search = search_pairs(hosts, measure, MARK, fleet_failed=True)

    def blamed_after(count):
        replay = iter(rounds[:count])
        return set(search_pairs(hosts, lambda *_: next(replay, []), MARK, fleet_failed=True).blamed)

    needed = next(n for n in range(len(rounds) + 1) if blamed_after(n) >= set(search.blamed))
    return Outcome(count, set(faults), set(search.blamed), needed)
