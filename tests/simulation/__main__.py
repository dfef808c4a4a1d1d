"""Play many seeds, and tell the story of the first that fails. A single seed tells its own."""

import argparse
import multiprocessing
import sys
import time
from collections import Counter

from tests.simulation.scenario import account, simulate


def play(seed):
    """What happened how often, and a line about the first violation if there is one."""
    began, played = time.process_time(), simulate(seed)
    world, seconds = played.world, time.process_time() - began
    counts = Counter(attempts=len(world.attempts), requests=len(world.requests), **played.faults)
    counts["seconds of CPU"] = seconds
    return counts, world.violations and f"{', '.join(played.faults)}: {world.violations[0]}"


def main():
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=1, help="how many to play")
    options = parser.parse_args()
    if options.seeds == 1:
        print(account(world := simulate(options.first).world))
        return bool(world.violations)
    seeds, totals, failed = range(options.first, options.first + options.seeds), Counter(), []
    with multiprocessing.get_context("fork").Pool() as pool:
        for seed, (counts, violation) in zip(seeds, pool.imap(play, seeds, 10), strict=True):
            totals.update(counts)
            if violation:
                failed.append(seed)
                print(f"Seed {seed}, with {violation}", flush=True)
            if (played := seed - options.first + 1) % 500 == 0:
                print(f"{played:,} seeds are played.", flush=True)
    if failed:
        print(account(simulate(failed[0]).world))
    print(", ".join(f"{count:,.0f} {name}" for name, count in totals.most_common()))
    print(f"{len(failed):,} of {options.seeds:,} seeds failed.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
