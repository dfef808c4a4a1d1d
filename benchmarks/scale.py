"""Measures runtime alone where size or delay is the question. Each case prints its figures.

python benchmarks/scale.py [CASE ...] [--store postgres]
"""

import argparse
import asyncio
import gc
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from harness import common, database, in_own_process, memory_mb, new_parser, report, timed, until
from runtime import Runtime
from runtime.sdk import DAG, FileSensor, SignalSensor, task
from runtime.sdk.timetables import EventsTimetable
from runtime.stores.database import connect
from runtime.testing import VirtualClock, sandbox

CASES = {}


def case(measure):
    CASES[measure.__name__] = measure
    return measure


@task
async def now(x=None):
    return time.time()


@task
async def numbers(dag_run=None):
    return list(range(dag_run.conf["n"]))


def three_steps(dag_id="steps", **options):
    with DAG(dag_id, **options) as dag:
        dag.add_result(now(now(now())))
    return dag


async def cpu_over(seconds):
    """The share of one core, in percent, that this process uses meanwhile."""
    began = time.process_time()
    await asyncio.sleep(seconds)
    return 100 * (time.process_time() - began) / seconds


async def many_runs(rt, count):
    async def one():
        await (await rt.trigger("steps")).result()

    await asyncio.gather(*(one() for _ in range(count)))


@case
async def sensors(url, count=100_000, interval=20):
    """100,000 waiting sensors: memory, the cost of a check, a restart, and waking them all."""
    checks, is_ready = [0], []

    @task.sensor(poke_interval=interval)
    async def ready(x):
        checks[0] += 1
        return bool(is_ready)

    with DAG("d") as dag:
        ready.expand(x=numbers())
    async with Runtime(url, [dag]) as rt:
        await rt.trigger("d", conf={"n": 100})
        await until(lambda: checks[0] == 100)
        before = memory_mb()
        await rt.trigger("d", conf={"n": count - 100}, run_id="r")
        await until(lambda: checks[0] >= count)
        await asyncio.sleep(1)
        figures = {"kb_each": 1e3 * (memory_mb() - before) / count, "idle_cpu": await cpu_over(4)}
        began, seen = time.process_time(), checks[0]
        await until(lambda: checks[0] >= 2 * count, every=0.25)
        figures["check_us"] = 1e6 * (time.process_time() - began) / (checks[0] - seen)
    rt = Runtime(url, [dag])
    figures["restart_s"] = await timed(rt.start())
    await until(lambda: checks[0] >= 3 * count, every=0.25)
    is_ready.append(True)
    figures["all_done_s"] = await timed((await rt.get_run("d", "r")).result())
    await rt.stop()
    return figures | {"interval_s": interval}


@case
async def wake_up(url):
    """From a signal, and from a new file, to the first line of the next task."""
    with DAG("signal") as by_signal:
        SignalSensor(task_id="wait", name="{{ run_id }}") >> now()
    with DAG("file") as by_file:
        FileSensor(task_id="wait", filepath=f"{Path.cwd()}/{{{{ run_id }}}}") >> now()
    figures = {}
    async with Runtime(url, [by_signal, by_file]) as rt:
        for kind in "signal", "file":
            delays = []
            for number in range(15):
                run = await rt.trigger(kind, run_id=f"r{number}")
                await asyncio.sleep(0.3)
                sent = time.time()
                await rt.signal(run.run_id) if kind == "signal" else Path(run.run_id).touch()
                delays.append(await (await run.wait()).xcom("now") - sent)
            figures[f"{kind}_ms"] = 1e3 * statistics.median(delays)
    return figures


@case
async def schedules(url, count=10_000):
    """Among 10,000 scheduled DAGs: the delay of a lone run, and of the last when all are due."""
    started, first = [], datetime.now(UTC) + timedelta(seconds=12)
    ticks, together = (
        [first + timedelta(seconds=n / 4) for n in range(9)],
        first + timedelta(seconds=4),
    )

    @task
    async def note():
        started.append(time.time())

    dags = []
    for number in range(count + 1):
        with DAG(f"d{number}", schedule=EventsTimetable([together] if number else ticks)) as dag:
            note()
        dags.append(dag)
    rt = Runtime(url, dags)
    figures = {"start_s": await timed(rt.start())}
    await until(lambda: len(started) == count + len(ticks), every=0.1)
    await rt.stop()
    lone = [at - tick.timestamp() for at, tick in zip(started, ticks, strict=False)]
    figures["lone_ms"] = 1e3 * statistics.median(lone)
    return figures | {"all_s": started[-1] - together.timestamp()}


@case
async def virtual_year(url):
    """A year of an hourly DAG of three tasks in `runtime.testing`."""
    clock, start = VirtualClock("2030-01-01"), datetime(2030, 1, 1, tzinfo=UTC)
    async with sandbox(three_steps(schedule="@hourly", start_date=start), clock=clock) as rt:
        seconds = await timed(clock.advance(timedelta(days=365)))
        assert len(await rt.list_runs(state="success", limit=10_000)) == 8760
    return {"seconds": seconds}


@case
async def catch_up(url):
    """Catching up on 10,000 hourly runs."""
    start = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(hours=10_000)
    dag = three_steps(schedule="@hourly", start_date=start, catchup=True)

    async def is_current():
        return (await rt.get_dag("steps")).next_run_after > datetime.now(UTC)

    async with Runtime(url, [dag]) as rt:
        return {"runs_per_s": 10_000 / await timed(until(is_current, every=0.05))}


FILE = """from runtime.sdk import dag, task
@dag(dag_id="d{number}", schedule="@daily")
def pipeline():
    @task
    def step(x):
        return x + {number}
    step(step(step(0)))
pipeline()
"""


@case
async def folder(url, count=1000):
    """A folder of 1,000 DAG files: the cold load, the idle cost, and the delay of an edit."""
    Path("dags").mkdir()
    for number in range(count):
        Path(f"dags/d{number}.py").write_text(FILE.format(number=number))

    async def is_reloaded():
        return (await rt.get_dag("d7")).version == 2

    rt = Runtime(url, ["dags"])
    figures = {"load_s": await timed(rt.start()) + await timed(rt.loaded())}
    assert len(await rt.list_dags(limit=count)) == count
    await asyncio.sleep(3)
    figures["idle_cpu"] = await cpu_over(10)
    Path("dags/d7.py").write_text(FILE.format(number=7) + "# Edited.\n")
    figures["edit_s"] = await timed(until(is_reloaded))
    await rt.stop()
    return figures


@case
async def loop_lag(url, count=100_000):
    """How late the host's own timers are during a fan-out of 100,000."""
    with DAG("d") as dag:
        now.expand(x=numbers())
    async with Runtime(url, [dag]) as rt:
        done, lags = asyncio.create_task((await rt.trigger("d", conf={"n": count})).result()), []
        while not done.done():
            lags.append(await timed(asyncio.sleep(0.001)) - 0.001)
        await done
    return {"p99_ms": 1e3 * statistics.quantiles(lags, n=100)[98], "worst_ms": 1e3 * max(lags)}


@case
async def flat_memory(url):
    """Memory after each 200,000 of a million tasks, in runs of 1,000."""
    with DAG("d") as dag:
        now.expand(x=numbers())
    figures = {}
    async with Runtime(url, [dag]) as rt:
        for number in range(1, 1001):
            await (await rt.trigger("d", conf={"n": 999})).result()
            if number % 200 == 0:
                gc.collect()
                figures[f"mb_at_{number}k"] = memory_mb()
    return figures


async def fill(url, runs, width):
    """Copy the store's first run many times over, with `width` task instances in each."""
    series = "WITH RECURSIVE {0}(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM {0} WHERE n < {1}) "
    copied = "dag_id, version, kind, state, conf, created_at, run_after, started_at, ended_at"
    db = await connect(url)
    run_rows = (
        f"INSERT INTO dag_run (id, run_id, logical_date, {copied}) SELECT n, 'old' || n, n, "
        f"{copied} FROM s, (SELECT * FROM dag_run ORDER BY id LIMIT 1) r"
    )
    await db.transact([(series.format("s", runs) + run_rows, ())])
    task_rows = (
        "INSERT INTO task_instance SELECT id, 'now', n, 'success', 1, started_at, ended_at, NULL "
        "FROM dag_run, s WHERE id > ? AND id <= ? ORDER BY id, n"
    )
    for first in range(0, runs, 5000):
        await db.transact(
            [(series.format("s", width) + task_rows, (first, min(runs, first + 5000)))]
        )
    await db.close()


@case
async def history(url):
    """A store with 10 million task instances in 200,000 runs, over the same store when small."""

    async def readings(store):
        rt = Runtime(dags=[three_steps()], **store)
        found = {"start": await timed(rt.start()), "listings": 0}
        found["runs"] = await timed(many_runs(rt, 1000))
        run = await rt.get_run("steps", (await rt.list_runs(limit=1))[0].run_id)
        for _ in range(20):
            pages = rt.list_runs(), rt.list_runs("steps", state="failed"), run.list_tasks()
            for page in *pages, rt.list_audit(), rt.list_dags(), run.list_xcoms():
                found["listings"] += await timed(page)
        await rt.stop()
        return found

    large = {"db": url}
    small = {"db": f"{url}2"} if url.startswith("sqlite") else {"db": url, "db_schema": "small"}
    for store in large, small:
        await readings(store)
    await fill(url, 200_000, 50)
    rounds = [(await readings(large), await readings(small)) for _ in range(9)]
    figures = {
        f"{name}_ratio": statistics.median(big[name] / little[name] for big, little in rounds)
        for name in rounds[0][0]
    }
    async with Runtime(url) as rt:
        oldest = datetime.fromtimestamp(10_000, UTC)
        db = await connect(url)
        await db.transact([("UPDATE dag_run SET ended_at = id WHERE id <= 10000", ())])
        await db.close()
        began = time.perf_counter()
        removed = await rt.clean(oldest)
        figures["cleaned_rows_per_s"] = sum(removed.values()) / (time.perf_counter() - began)
    return figures


@case
async def command_line(url):
    """Whole commands, in seconds, and `serve` from its start to its first answer."""
    async with Runtime(url, [three_steps()]) as rt:
        await many_runs(rt, 200)
    runtime, figures = [str(Path(sys.executable).with_name("runtime"))], {}
    commands = {"help": ["--help"], "dags_list": ["dags", "list"], "runs_list": ["runs", "list"]}
    for name, words in commands.items():
        command, samples = runtime + words + (["--db", url] if name != "help" else []), []
        for _ in range(7):
            began = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            samples.append(time.perf_counter() - began)
        figures[f"{name}_s"] = statistics.median(samples)
    lab, port, began = common.Lab(), common.free_port(), time.perf_counter()
    lab.serve("serve", [*runtime, "serve", "--db", url, "--port", port])
    health = f"http://{common.HOST}:{port}/health"
    await lab.until(lambda: common.HTTP.open(health).status == 200, every=0.01, ignore=(OSError,))
    figures["serve_answers_s"] = time.perf_counter() - began
    await asyncio.sleep(3)
    figures["serve_idle_mb"] = lab.pss()["serve"] / 1e6
    lab.servers["serve"].terminate()
    lab.servers["serve"].wait()
    lab.dir.joinpath("serve.log").unlink()
    return figures


async def child(name, store):
    async with database(store) as url:
        report(await CASES[name](url))


def main():
    parser = new_parser(__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        asyncio.run(child(options.cases[0], options.store))
        return
    for name in options.cases:
        print(name, in_own_process(__file__, name, "--store", options.store), flush=True)


if __name__ == "__main__":
    main()
