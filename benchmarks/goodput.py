"""Goodput over 30 days at one fault a day, from the recovery times in docs/performance.md.

It is a model: faults come at random times, and each costs the steps since the last usable save and
its recovery. The hang limit is the supervisor's own.
"""

import argparse
import random
import statistics

from orchestrator.models.framework import Launch, Step
from orchestrator.models.run import Policy
from orchestrator.models.run_status import Attempt, RunStatus
from orchestrator.supervisor.hang_timeout import HangTimeout

DAY, MONTH, SAVE_INTERVAL, STEP_SECONDS = 86_400, 30 * 86_400, 600, 60


def hang_limit(earlier_hangs: int) -> float:
    hung = Attempt(job_id="", command=[], hosts=[], log_offset=0, fault="hang")
    limit = HangTimeout(Policy(), Launch([], []), RunStatus(history=[hung] * earlier_hangs))
    limit.learn(Step(1, {}, seconds=STEP_SECONDS))
    return limit.seconds(1, None)


def goodput(seed: int, kinds: list[str], options: argparse.Namespace) -> float:
    chance, now, kept, hangs = random.Random(seed), 0.0, 0.0, 0
    cycle = SAVE_INTERVAL + options.save
    while True:
        running, kind = chance.expovariate(1 / DAY), chance.choice(kinds)
        if now + running >= MONTH:
            return (kept + max(MONTH - now, 0) * SAVE_INTERVAL / cycle) / MONTH
        # A lost host takes with it a save that is not mirrored yet.
        usable = max(running - (options.mirror if kind == "host" else 0), 0)
        kept += usable // cycle * SAVE_INTERVAL
        recovery = {
            "crash": options.crash,
            "host": options.spare,
            # New containers, as for a spare.
            "hang": hang_limit(hangs) + options.spare,
        }
        hangs += kind == "hang"
        now += running + recovery[kind] + options.load


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, meaning in {
        "crash": "from a crash to training again",
        "spare": "from a lost host to training again",
        "mirror": "to mirror one save",
    }.items():
        parser.add_argument(f"--{name}", type=float, required=True, help=f"Seconds {meaning}.")
    parser.add_argument("--save", type=float, default=0, help="Seconds that a save blocks.")
    parser.add_argument("--load", type=float, default=0, help="Seconds to load a real model.")
    options = parser.parse_args()
    print("| Faults | Mean | Worst month in 20 |\n|---|---|---|")
    for kinds in (["crash"], ["host"], ["hang"], ["crash", "host", "hang"]):
        months = [goodput(seed, kinds, options) for seed in range(1000)]
        low = statistics.quantiles(months, n=20)[0]
        print(f"| {', '.join(kinds)} | {statistics.mean(months):.2%} | {low:.2%} |")


if __name__ == "__main__":
    main()
