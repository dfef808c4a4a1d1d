"""Runs runtime beside its peers and the ceiling, and prints each ratio next to its target.

    python benchmarks/compare.py                      # DBOS and the ceiling, on both stores
    python benchmarks/compare.py --peers airflow restate pgqueuer dbos temporal prefect dagster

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
FASTEST = ("restate", "pgqueuer", "dbos")
OTHERS = ("temporal", "prefect", "dagster")


class Row(NamedTuple):
    title: str
    ours: str  # A driver's arguments.
    peer: str
    theirs: str
    target: float | None  # Ours over theirs.
    field: str = "value"
    less_is_better: bool = False
    script: str = ""  # A driver of both sides, which takes the side's name first.


def rows():
    for title, field, target, is_cost in (
        ("a realistic folder, tasks/s", "tasks_per_s", 40, False),
        ("a realistic folder, seconds to load", "load_s", 1, True),
        ("a realistic folder, peak MB", "peak_mb", 1 / 3, True),
        ("a realistic folder, ms to the first line", "first_line_ms", None, True),
    ):
        yield Row(title, "", "airflow", "", target, field, is_cost, "folder")
    burn = "burn --processes 2 --repeat 3"
    yield Row("CPU-bound tasks on two processes", burn, "dbos", burn, 1.2, script="cores")
    for workload, target in zip(THROUGHPUT, (2, 4, 5), strict=True):
        ours = f"{workload} --store sqlite"
        yield Row(f"{workload}, sqlite", ours, "restate", f"{workload} --repeat 3", target)
    yield Row("latency, ms", "latency", "restate", "latency", 0.5, less_is_better=True)
    for workload in "chain", "fanout":
        ours = f"{workload} --store postgres"
        yield Row(f"{workload}, postgres", ours, "pgqueuer", f"{workload} --repeat 3", 2)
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
    for peer in OTHERS:
        for workload in THROUGHPUT:
            yield Row(workload, f"{workload} --store sqlite", peer, workload, None)


@cache
def measure(driver, arguments, round_number, script=""):
    words, uv = arguments.split(), [sys.executable, "-m", "uv", "run", "-q"]
    if script:
        with_us = ["--with-editable", DRIVERS.parent.parent] if driver == "runtime" else []
        command = [*uv, *with_us, DRIVERS / f"{script}.py", driver, *words]
    elif driver == "runtime":
        repeat = ["--repeat", "3"] if words[0] in THROUGHPUT else []
        command = [sys.executable, DRIVERS / "runtime_peer.py", *words, *repeat]
    else:
        name = driver if driver == "ceiling" else f"{driver}_peer"
        command = [*uv, DRIVERS / f"{name}.py", *words]
    done = subprocess.run(command, capture_output=True, text=True)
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
                measure("runtime", row.ours, n, row.script)[row.field],
                measure(row.peer, row.theirs, n, row.script)[row.field],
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
        "--peers", nargs="+", default=["dbos"], choices=["airflow", *FASTEST, *OTHERS]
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
