"""`python -m tests.simulation --count 10000` plays that many schedules, on every core."""

import argparse
import collections
import functools
import gc
import multiprocessing
import sys
import traceback

from tests.simulation.schedule import Schedule, play
from tests.simulation.team import Team


def outcome(kind, seed):
    try:
        return play(seed, kind)
    except AssertionError as error:
        cause = traceback.format_exception(error.__cause__)[-4:-1]
        print("".join(cause), error, "\n", flush=True)
        return "BROKEN"


def collect_garbage_seldom():
    gc.freeze()
    gc.set_threshold(100_000)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--processes", type=int)
    parser.add_argument("--team", action="store_true", help="many runs and users, with a queue")
    options = parser.parse_args()
    work = functools.partial(outcome, Team if options.team else Schedule)
    counts = collections.Counter()
    with multiprocessing.Pool(options.processes, collect_garbage_seldom) as pool:
        for each in pool.imap(work, range(options.first, options.first + options.count), 5):
            counts[each] += 1
            if counts.total() % 500 == 0 or counts.total() == options.count:
                print(f"{counts.total()} schedules: {dict(counts)}", flush=True)
    sys.exit(bool(counts["BROKEN"]))


if __name__ == "__main__":
    main()
