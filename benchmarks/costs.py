"""Measures what a task's kind, a large result and a restart cost the leader.

python benchmarks/costs.py [CASE ...] [--scale 0.1]
"""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

from harness import database, in_own_process, memory_mb, new_parser, report
from runtime import Runtime
from runtime.sdk import DAG, task

FRAMES = """
from runtime.sdk import DAG, task

@task(executor="{executor}")
{define} make(params):
    import numpy, pandas
    rows = params["MB"] * 10**6 // 80
    return pandas.DataFrame(numpy.random.default_rng(0).random((10, rows)).T, copy=False)

@task(executor="{executor}")
{define} use(frame):
    return frame.size * 8 // 10**6

with DAG("d") as dag:
    dag.add_result(use(make()))
"""

SLOW_FILE = """
import time
from runtime.sdk import DAG, task

began = time.process_time()
while time.process_time() - began < 0.2:
    pass

@task
async def now():
    return time.time()

with DAG("d{number}") as dag:
    dag.add_result(now())
"""


def plain(number):
    return 2 * number


async def awaits(number):
    await asyncio.sleep(0)
    return 2 * number


async def threads(url, scale, _):
    """A fan-out in threads, of plain and of async tasks, in alternating rounds."""
    count, dags = int(10_000 * scale), []
    for body in plain, awaits:
        with DAG(body.__name__) as dag:
            doubled = task(body, executor="thread").expand(number=list(range(count)))
            dag.add_result(task(lambda all_: sum(all_), task_id="total")(doubled))
        dags.append(dag)
    rates, costs = {"plain": [], "awaits": []}, {"plain": [], "awaits": []}
    async with Runtime(url, dags) as rt:
        for name in [*rates] * 3:
            began, cpu = time.perf_counter(), time.process_time()
            assert await (await rt.trigger(name)).result() == count * (count - 1)
            rates[name].append(count / (time.perf_counter() - began))
            costs[name].append(1e6 * (time.process_time() - cpu) / count)
    return {f"{name} tasks/s": sorted(each)[1] for name, each in rates.items()} | {
        f"{name} CPU us": sorted(each)[1] for name, each in costs.items()
    }


async def frame(url, scale, executor):
    """The growth of the leader's peak memory, as one task returns a frame and the next reads it.

    On the loop and in a thread, that includes the tasks' own frames.
    """
    size, define = int(200 * scale), "async def" if executor == "loop" else "def"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "frames.py")
        path.write_text(FRAMES.format(executor=executor, define=define))
        async with Runtime(url, [path], object_storage=folder) as rt:
            assert await (await rt.trigger("d", conf={"MB": 2})).result() == 2
            before = memory_mb()
            assert await (await rt.trigger("d", conf={"MB": size})).result() == size
            growth = memory_mb("VmHWM") - before
    return {"frame MB": size, "peak MB": growth, "times the frame": growth / size}


async def restart(url, scale, _):
    """Each file takes 0.2 s of CPU to import. The task is in the file that is imported last."""
    count, figures = int(100 * scale), {}
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            Path(folder, f"{number:04}.py").write_text(SLOW_FILE.format(number=number))
        for name in "first start", "restart":
            began = time.time()
            async with Runtime(url, [folder]) as rt:
                run = await rt.trigger(f"d{count - 1}")
                figures[f"{name}: s to a task's first line"] = await run.result() - began
                await rt.loaded()
                figures[f"{name}: s until loaded"] = time.time() - began
    return {"files": count} | figures


CASES = {threads: [""], frame: ["loop", "thread", "process"], restart: [""]}
BY_NAME = {case.__name__: case for case in CASES}


async def child(name, store, scale, variant):
    async with database(store) as url:
        report(await BY_NAME[name](url, scale, variant))


def main():
    parser = new_parser(__doc__)
    parser.add_argument("cases", nargs="*", default=list(BY_NAME), help=", ".join(BY_NAME))
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full size")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--variant", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        asyncio.run(child(options.cases[0], options.store, options.scale, options.variant))
        return
    for name in options.cases:
        for variant in CASES[BY_NAME[name]]:
            given = "--store", options.store, "--scale", options.scale, "--variant", variant
            print(name, variant, in_own_process(__file__, name, *given), flush=True)


if __name__ == "__main__":
    main()
