"""What a deploy costs: one helper of many DAG files changes, and many versions have waiting runs.

python benchmarks/deploy.py [sqlite|postgres] [DAGS] [VERSIONS]
"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

import psutil

import harness
from runtime import Runtime

FLOW = """
import helper
from runtime.sdk import DAG, SignalSensor, task

with DAG("{name}"):
    @task
    def work():
        return helper.RELEASE

    SignalSensor(task_id="go", name="go") >> work()
"""


def release(folder, number):
    (folder / ".draft").write_text(f"RELEASE = {number}\n")
    (folder / ".draft").replace(folder / "helper.py")


def make_folder(parent, count):
    (folder := Path(parent, "dags")).mkdir()
    release(folder, 1)
    for number in range(count):
        (folder / f"flow_{number}.py").write_text(FLOW.format(name=f"flow_{number}"))
    return folder


async def count(rt, rows):
    return (await rt.session.db.fetch(f"SELECT count(*) FROM {rows}"))[0][0]


async def live(rt, version):
    async def is_live():
        return not await count(rt, f"dag WHERE version < {version}")

    await harness.until(is_live, every=0.05)


def processes():
    """Parsers and workers, with their fork servers."""
    children = psutil.Process().children(recursive=True)
    return [each for each in children if "postgres" not in each.name()]


def cpu_seconds():
    """Of this process, and of its descendants living or not."""
    return sum(sum(each.cpu_times()[:4]) for each in [psutil.Process(), *processes()])


async def one_helper(url, dags):
    with tempfile.TemporaryDirectory() as parent:
        folder = make_folder(parent, dags)
        async with Runtime(url, folder) as rt:
            await rt.loaded()
            await harness.until(lambda: not processes(), every=0.2)
            before = await count(rt, "dag_file") + await count(rt, "dag_source")
            cpu, own = cpu_seconds(), time.process_time()
            release(folder, 2)
            seconds = await harness.timed(live(rt, 2))
            return {
                "live_s": seconds,
                "cpu_s": cpu_seconds() - cpu,
                "scheduler_cpu_s": time.process_time() - own,
                # The helper, and the one manifest that names it.
                "files_stored": await count(rt, "dag_file")
                + await count(rt, "dag_source")
                - before,
            }


async def many_versions(url, versions):
    with tempfile.TemporaryDirectory() as parent:
        folder, runs = make_folder(parent, 1), []
        async with Runtime(url, folder, shutdown_grace=0) as rt:
            await rt.loaded()
            for number in range(1, versions + 1):
                release(folder, number)
                await live(rt, number)
                runs.append((await rt.trigger("flow_0")).run_id)
        async with Runtime(url, folder) as rt:
            await rt.loaded()

            async def all_wait():
                return await count(rt, "task_instance WHERE state = 'deferred'") == versions

            await harness.until(all_wait)
            await asyncio.sleep(7)  # An idle parser server ends after five.
            figures = {"processes_while_waiting": len(processes())}
            oldest = await rt.get_run("flow_0", runs[0])
            await rt.signal("go", dag_id="flow_0", run_id=oldest.run_id)
            figures["oldest_finishes_s"] = await harness.timed(oldest.wait(60))
            assert await oldest.xcom("work") == 1
            return figures


async def main(store="sqlite", dags=1000, versions=50):
    for case, size in ((one_helper, dags), (many_versions, versions)):
        async with harness.database(store) as url:
            harness.report(await case(url, int(size)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
