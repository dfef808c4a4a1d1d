"""The runtime is killed, again and again, and loses nothing."""

import asyncio
import random
import signal
import sys

import pytest

from runtime import Client
from tests.runtime.engine.helpers import history
from tests.support import eventually

pytestmark = pytest.mark.slow

PROGRAM = """
import asyncio, itertools, os, random, signal, sys
from runtime import Runtime
from runtime.sdk import dag, task

journal = os.open("journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
allowed = itertools.count(int(sys.argv[3]), -1)

async def work(ti):
    os.write(journal, f"{ti.run_id} {ti.task_id} {ti.map_index} {ti.try_number}\\n".encode())
    await asyncio.sleep(random.random() / 100 if next(allowed) > 0 else 600)

@dag(max_active_runs=4)
def sums():
    @task
    async def items(dag_run=None, ti=None):
        await work(ti)
        return list(range(dag_run.conf["n"]))
    @task
    async def double(x, ti=None):
        await work(ti)
        return 2 * x
    @task
    async def total(values, ti=None):
        await work(ti)
        return sum(values)
    return total(double.expand(x=items()))

@dag
def deadly():
    @task
    async def neighbour():
        await asyncio.sleep(0.5)
    @task
    async def culprit():
        await asyncio.sleep(0.1)
        os.kill(os.getpid(), signal.SIGKILL)
    culprit(), neighbour()

async def main():
    async with Runtime(sys.argv[1], [sums(), deadly()], loop_slots=8) as rt:
        if sys.argv[2] == "deadly":
            runs = [await rt.trigger("deadly", run_id="r")]
        else:
            runs = [await rt.trigger("sums", conf={"n": n}, run_id=str(n)) for n in range(1, 61)]
        for run in runs:
            await run.wait()

asyncio.run(main())
"""


async def launch(folder, db, what, most=10_000):
    """After `most` tasks, the others hang. So work is left however late a kill comes."""
    (folder / "program.py").write_text(PROGRAM)
    command = sys.executable, "program.py", db, what, str(most)
    return await asyncio.create_subprocess_exec(*command, cwd=folder)


async def test_sigkill_at_random_moments_loses_nothing_and_repeats_nothing_finished(db, tmp_path):
    rng, journal, finished = random.Random(1), tmp_path / "journal", {}
    journal.touch()
    async with Client(db) as client:
        for _ in range(8):
            # Far enough for what was cut off last time to end: a fourth crash would fail it.
            goal = len(journal.read_text().splitlines()) + rng.randint(80, 160)
            process = await launch(tmp_path, db, "sums", most=200)
            await eventually(lambda goal=goal: len(journal.read_text().splitlines()) >= goal)
            await asyncio.sleep(rng.random() / 100)
            process.kill()
            assert await process.wait() == -signal.SIGKILL
            for view in await client.list_runs():
                for task in await (await client.get_run("sums", view.run_id)).list_tasks(
                    state="success"
                ):
                    key = f"{view.run_id} {task.task_id} {task.map_index}"
                    finished.setdefault(key, task.try_number)
        assert await (await launch(tmp_path, db, "sums")).wait() == 0
        for n in range(1, 61):
            assert await (await client.get_run("sums", str(n))).result() == n * (n - 1)
    lines = journal.read_text().splitlines()
    assert len(set(lines)) == len(lines), "an attempt ran twice"
    latest = {key: int(number) for key, _, number in (line.rpartition(" ") for line in lines)}
    assert len(finished) > 500 and {key: latest[key] for key in finished} == finished


async def test_a_task_that_keeps_killing_the_runtime_fails_alone(sqlite_db, tmp_path):
    codes = [await (await launch(tmp_path, sqlite_db, "deadly")).wait() for _ in range(5)]
    assert codes == [-signal.SIGKILL] * 4 + [0]
    async with Client(sqlite_db) as client:
        run = await client.get_run("deadly", "r")
        assert await history(run, "culprit") == ["interrupted"] * 3 + ["failed"]
        assert (await history(run, "neighbour"))[-1] == "success"
