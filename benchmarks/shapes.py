"""Runs DAGs of many shapes, small and at ten times the size, and checks each result.

python benchmarks/shapes.py [SHAPE ...] [--store postgres] [--executor thread] [--via follower]
"""

import argparse
import asyncio
import gc
import logging
import random
import statistics
import sys
import time
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import anyio
import httpx

from harness import database, in_own_process, memory_mb, new_parser, report, timed
from runtime import Runtime
from runtime.cli.server import serving
from runtime.sdk import (
    DAG,
    TaskGroup,
    chain,
    cross_downstream,
    get_current_context,
    task,
    task_group,
)
from runtime.stores.lease import Lease

HERE = Path(__file__).absolute().parent
SHAPES = {}


def shape(size):
    """Registers a function that adds tasks to the open DAG and gives the result, and its value."""

    def register(build):
        SHAPES[build.__name__] = build, size
        return build

    return register


@task
async def add(x=0):
    return x + 1


@task
async def numbers(n):
    return list(range(n))


@task
async def total(values):
    return sum(values)


def step(name, x=0, **options):
    return add.override(task_id=name, **options)(x)


@shape(1000)
def long_chain(n):
    x = 0
    for number in range(n):
        x = step(f"t{number}", x)
    return x, n


@shape(10_000)
def fanout(n):
    return total(add.expand(x=numbers(n))), n * (n + 1) // 2


@shape(3000)
def chained_maps(n):
    return total(add.expand(x=add.expand(x=numbers(n)))), n * (n + 3) // 2


@shape(1000)
def layered(n):
    rng, layer = random.Random(0), [step("root")]
    for depth in range(n // 50):
        above, layer = layer, [step(f"t{depth}_{i}", rng.choice(layer)) for i in range(50)]
        for each in layer:
            rng.sample(above, min(3, len(above))) >> each
    return total(layer), 50 * (n // 50 + 1)


@shape(9000)
def all_to_all(edges):
    side = round(edges**0.5)
    left, right = ([step(f"{name}{i}") for i in range(side)] for name in "ab")
    cross_downstream(left, right)
    return total(right), side


@shape(90)
def deep_groups(n):
    def nest(depth, x):
        with TaskGroup(f"g{depth}", prefix_group_id=False):
            for number in range(n // 9):
                x = step(f"t{depth}_{number}", x)
            return nest(depth - 1, x) if depth > 1 else x

    return nest(90, 0), 90 * (n // 9)


@shape(2000)
def mapped_group(n):
    @task_group
    def lane(x):
        return add(add(add(x)))

    return total(lane.expand(x=numbers(n))), n * (n + 5) // 2


@shape(5000)
def skip_cascade(n):
    @task.branch
    async def choose():
        return "taken"

    branch, taken = choose(), step("taken")
    branch >> taken
    chain(branch, *(step(f"t{number}") for number in range(n)))
    return taken, 1


@shape(500)
def retry_storm(n):
    @task(retries=3, retry_delay=0)
    async def flaky(x, ti=None):
        if ti.try_number < 4:
            raise ValueError(x)
        return 1

    return total(flaky.expand(x=numbers(n))), n


@shape(500)
def contended_pools(n):
    rng = random.Random(0)
    options = [{"pool": rng.choice("ab"), "priority_weight": rng.randrange(99)} for _ in range(n)]
    return total([step(f"t{i}", **each) for i, each in enumerate(options)]), n


@shape(1000)
def templated(n):
    @task
    async def length(x, text):
        return len(text)

    mapped = length.partial(text="{{ ds }} {{ macros.ds_add(ds, 1) }}").expand(x=numbers(n))
    return total(mapped), 21 * n


@shape(200)
def chatty(n):
    @task
    async def talk(x):
        for line in range(50):
            logging.getLogger("pipeline").info("Line %d of item %d", line, x)
        return 1

    return total(talk.expand(x=numbers(n))), n


@shape(5_000_000)
def large_xcom(size):
    @task
    async def make():
        return bytes(size)

    @task
    async def measure(data):
        return len(data)

    return measure(make()), size


@shape(5000)
def waking_sensors(n):
    @task.sensor(poke_interval=0.01)
    async def second_time(x):
        return get_current_context().runtime.workload.checks > 0

    last = step("last")
    second_time.expand(x=numbers(n)) >> last
    return last, 1


def slow_commits(seconds):
    """Stands in for a slow disk or a distant database."""
    commit = Lease.commit

    async def slow(lease, batch):
        await asyncio.sleep(seconds)
        await commit(lease, batch)

    Lease.commit = slow


def build(name, size, executor):
    with DAG("shape", executor=executor) as dag:
        result, expected = SHAPES[name][0](size)
        dag.add_result(result)
    return dag, expected


def as_file(*arguments):
    """A worker process must be able to import its DAG."""
    path = Path("shape.py").absolute()
    path.write_text(
        f"import sys\nsys.path.append({str(HERE)!r})\n"
        f"from shapes import build  # It makes a runtime.sdk DAG.\ndag, _ = build{arguments!r}\n"
    )
    return path


async def runner(via, rt, url, stack):
    """A function that runs the DAG to its end through that interface, as the run "r"."""
    if via == "cli":
        command = "-m", "runtime", "dags", "trigger", "shape", "--run-id=r", "--wait", "--db", url
        return partial(anyio.run_process, [sys.executable, *command])
    if via == "http":
        address = (await stack.enter_async_context(serving(rt))).partition("/#")[0]
        headers = {"Authorization": f"Bearer {await rt.create_token('shapes', 'operator')}"}
        http = httpx.AsyncClient(headers=headers, timeout=None, trust_env=False)
        await stack.enter_async_context(http)
        runs = f"{address}/api/v1/dags/shape/runs"

        async def by_http():
            answer = await http.post(runs, json={"run_id": "r", "wait": 300})
            answer.raise_for_status()

        return by_http
    caller = await stack.enter_async_context(Runtime(url)) if via == "follower" else rt

    async def by_call():
        await (await caller.trigger("shape", run_id="r")).wait()

    return by_call


async def child(options):
    if options.commit_ms:
        slow_commits(options.commit_ms / 1e3)
    arguments = options.shapes[0], options.size, options.executor
    async with database(options.store) as url, AsyncExitStack() as stack:
        before, began = memory_mb(), time.perf_counter()
        dag, expected = build(*arguments)
        dags = [as_file(*arguments) if options.executor == "process" else dag]
        rt = await stack.enter_async_context(Runtime(url, dags, pools={"a": 8, "b": 32}, port=0))
        await rt.loaded()
        figures = {"load_s": time.perf_counter() - began}
        run_to_end = await runner(options.via, rt, url, stack)
        gc.collect()  # Or the run would pay, by chance, for a pass over all that loading made.
        figures["run_s"] = await timed(run_to_end())
        figures["mb"] = memory_mb("VmHWM") - before
        run = await rt.get_run("shape", "r")
        assert await run.result() == expected
        report(figures | {"clear_s": await timed(rt.clear("shape", "r"))})
        await run.cancel()


def measure(name, size, flags, rounds):
    """The median of each figure, over new processes."""
    found = [in_own_process(__file__, name, f"--size={size}", *flags) for _ in range(rounds)]
    return {key: statistics.median(each[key] for each in found) for key in found[0]}


def main():
    parser = new_parser(__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES))
    parser.add_argument("--executor", choices=["loop", "thread", "process"], default="loop")
    parser.add_argument("--via", choices=["leader", "follower", "cli", "http"], default="leader")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--commit-ms", type=float, default=0, help="added to each commit")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--size", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        asyncio.run(child(options))
        return
    flags = [
        f"--{k.replace('_', '-')}={getattr(options, k)}"
        for k in ("store", "executor", "via", "commit_ms")
    ]
    print(
        "| Shape | Size | Run, s | At 10x, s | Time | Memory | Load at 10x, s | Clear at 10x, s |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in options.shapes:
        size = SHAPES[name][1]
        small, large = (measure(name, n, flags, options.rounds) for n in (size, 10 * size))
        growth = [f"{large[key] / small[key]:.1f}x" for key in ("run_s", "mb")]
        times = [
            f"{x:.3g}" for x in (small["run_s"], large["run_s"], large["load_s"], large["clear_s"])
        ]
        print(f"| {' | '.join([name, f'{size:,}', *times[:2], *growth, *times[2:]])} |", flush=True)


if __name__ == "__main__":
    main()
