"""Play many seeds, and tell the story of the first that fails."""

import argparse
import sys
import time
from collections import Counter

from tests.simulation.scenario import account, simulate


def main():
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=10_000, help="how many to play")
    options = parser.parse_args()
    counts, failed, story = Counter(), 0, None
    for seed in range(options.first, options.first + options.seeds):
        played = simulate(seed)
        world = played.world
        counts += played.faults + Counter(
            attempts=len(world.attempts), requests=len(world.requests)
        )
        if world.violations:
            failed, story = failed + 1, story or account(world)
            print(
                f"Seed {seed}, with {', '.join(played.faults)}: {world.violations[0]}", flush=True
            )
        elif options.seeds == 1:
            story = "\n".join(world.story)
    if story:
        print(story)
    print(", ".join(f"{count:,} {name}" for name, count in counts.most_common()))
    print(f"{failed:,} of {options.seeds:,} seeds failed, in {time.process_time():.0f} s of CPU.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
