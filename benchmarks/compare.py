"""Runs runtime beside its peers and the ceiling, and prints each ratio next to its target.

    python benchmarks/compare.py                      # DBOS and the ceiling, on both stores
    python benchmarks/compare.py --peers dbos airflow temporal prefect dagster

Peers are installed by `uv run`, each in an environment of its own. Rounds alternate between the
contenders and each figure is the median of its rounds, so that noise falls on all alike.
"""

import argparse
import json
import statistics
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

DRIVERS = Path(__file__).parent / "peers"
THROUGHPUT = ("chain", "fanout", "runs")
OTHERS = ("temporal", "prefect", "dagster")


class Row(NamedTuple):
    title: str
    ours: str  # A driver's arguments.
    peer: str
    theirs: str
    target: float | None  # Ours over theirs.
    field: str = "value"
    less_is_better: bool = False


def rows():
    for store, targets in ("sqlite", (4, 25, 20)), ("postgres", (3, 15, 10)):
        for workload, target in zip(THROUGHPUT, targets, strict=True):
            arguments = f"{workload} --store {store}"
            yield Row(f"{workload}, {store}", arguments, "dbos", arguments, target)
    yield Row("latency, ms", "latency", "dbos", "latency", 0.5, less_is_better=True)
    for workload, target in ("chain", 2.5), ("fanout", 4):
        ours = f"{workload} --tasks process"
        yield Row(
            f"{workload}, reused processes", ours, "dbos", f"{workload} --store sqlite", target
        )
    for peer in "dbos", "temporal":
        start = "footprint --idle 3"
        yield Row("cold start, s", start, peer, start, 0.5, less_is_better=True)
    yield Row("idle memory, MB", start, "dbos", start, 2 / 3, "idle_pss_mb", True)
    waiters = "waiters --idle 3"
    yield Row("a waiting sensor, kB", waiters, "dbos", waiters, None, less_is_better=True)
    for workload, size in ("chain", 50), ("fanout", 100):
        ours = f"{workload} --tasks airflow --store postgres --size {size}"
        yield Row(f"{workload}, an Airflow file", ours, "airflow", f"{workload} --size {size}", 40)
    for peer in OTHERS:
        for workload in THROUGHPUT:
            yield Row(workload, f"{workload} --store sqlite", peer, workload, None)


@cache
def measure(driver, arguments, round_number):
    script = DRIVERS / (f"{driver}.py" if driver == "ceiling" else f"{driver}_peer.py")
    runner = [sys.executable] if driver == "runtime" else [sys.executable, "-m", "uv", "run", "-q"]
    words = arguments.split()
    if driver == "runtime" and words[0] in THROUGHPUT:
        words += ["--repeat", "3"]
    done = subprocess.run([*runner, script, *words], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{driver} {arguments} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def rounded(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def print_table(chosen, rounds):
    print(
        "| Workload | runtime | Peer | Theirs | Ratio | Target | |\n|---|--:|---|--:|--:|--:|---|"
    )
    for row in chosen:
        pairs = [
            (
                measure("runtime", row.ours, n)[row.field],
                measure(row.peer, row.theirs, n)[row.field],
            )
            for n in range(rounds)
        ]
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        ratio, target, verdict = ours / theirs, "", ""
        if row.target:
            is_met = ratio <= row.target if row.less_is_better else ratio >= row.target
            target, verdict = f"{row.target:.3g}x", "met" if is_met else "missed"
        cells = (
            row.title,
            rounded(ours),
            row.peer,
            rounded(theirs),
            f"{rounded(ratio)}x",
            target,
            verdict,
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--peers", nargs="+", default=["dbos"], choices=["dbos", "airflow", *OTHERS]
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="rows whose title holds this text")
    options = parser.parse_args()
    chosen = [row for row in rows() if row.peer in options.peers and options.only in row.title]
    print_table(chosen, options.rounds)
    if not options.only:
        print(f"\nThe ceiling: {measure('ceiling', '', 0)}")


if __name__ == "__main__":
    main()
