"""`python -m tests.simulation --count 10000` plays that many schedules, on every core."""

import argparse
import collections
import gc
import multiprocessing
import sys
import traceback

from tests.simulation.schedule import play


def outcome(seed):
    try:
        return play(seed)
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
    options = parser.parse_args()
    counts = collections.Counter()
    with multiprocessing.Pool(options.processes, collect_garbage_seldom) as pool:
        for each in pool.imap(outcome, range(options.first, options.first + options.count), 5):
            counts[each] += 1
            if counts.total() % 500 == 0 or counts.total() == options.count:
                print(f"{counts.total()} schedules: {dict(counts)}", flush=True)
    sys.exit(bool(counts["BROKEN"]))


if __name__ == "__main__":
    main()
