"""What a program that embeds a runtime can rely on."""

import asyncio

import pytest

from runtime import Client, NotRunning, Runtime
from runtime.sdk import DAG, BaseOperator, EmptyOperator, mask_secret, task
from tests.runtime.executors.support import finished, start_script

with DAG("empty") as empty:
    EmptyOperator(task_id="only")


async def output_of(folder, text):
    """Run a program of its own, since pytest has patched this one."""
    program = await start_script(folder, text, stderr=asyncio.subprocess.PIPE)
    stdout, stderr = await program.communicate()
    assert program.returncode == 0, stderr.decode()
    return stdout.decode()


async def test_a_call_on_another_loop_is_refused_and_its_remedies_work(sqlite_db):
    home = asyncio.get_running_loop()

    async def with_own_client():
        async with Client(sqlite_db) as client:
            await client.trigger("empty", run_id="client")

    def view():
        for call in (rt.trigger("empty"), rt.list_runs(), run.wait(), rt.loaded(), rt.stop()):
            with pytest.raises(NotRunning, match="another event loop"):
                asyncio.run(call)
        asyncio.run_coroutine_threadsafe(rt.trigger("empty", run_id="passed"), home).result()
        asyncio.run(with_own_client())

    async with Runtime(sqlite_db, empty) as rt:
        run = await rt.trigger("empty", run_id="first")
        await asyncio.to_thread(view)
        assert {run.run_id for run in await rt.list_runs()} == {"first", "passed", "client"}


FORKS = """
import asyncio, multiprocessing
from runtime import NotRunning, Runtime

def child(rt):
    print(rt.is_leader)
    for call in (rt.list_runs, rt.start, rt.stop):
        try:
            asyncio.run(call())
        except NotRunning as error:
            print("this is a fork" in str(error))

async def main():
    async with Runtime("sqlite:///state.db") as rt:
        fork = multiprocessing.get_context("fork").Process(target=child, args=[rt])
        fork.start()
        await asyncio.to_thread(fork.join)
        print(rt.is_leader, len(await rt.list_runs()))

asyncio.run(main())
"""


async def test_a_call_in_a_fork_is_refused_and_harms_nothing(tmp_path):
    assert await output_of(tmp_path, FORKS) == "False\nTrue\nTrue\nTrue\nTrue 0\n"


async def test_acting_as_follows_its_runtime_through_starts_and_stops(sqlite_db):
    rt = Runtime(sqlite_db, empty)
    ada = rt.acting_as("ada")
    for _ in range(2):
        with pytest.raises(NotRunning):
            await ada.trigger("empty")
        async with rt:
            await ada.pause("empty")
            await rt.unpause("empty")
            assert ada.is_leader
            latest = list(await rt.list_audit())[:2]
            assert [entry.actor == "ada" for entry in latest] == [False, True]


async def test_failures_of_tasks_and_callbacks_are_logged_without_secrets(sqlite_db, caplog):
    secrets = ["-".join(words) for words in (("tin", "whistle"), ("brass", "trumpet"))]

    async def alert(context):
        raise RuntimeError(f"no alert with {secrets[0]}")

    with DAG("pays") as dag:

        @task(on_failure_callback=alert)
        async def charge(dag_run=None):
            mask_secret(secrets[0])
            raise ValueError(f"declined {secrets[0]} {dag_run.conf['api_token']}")

        charge()

    async with Runtime(sqlite_db, dag) as rt:
        await finished(rt, "pays", conf={"api_token": secrets[1]})
    raised = [repr(record.exc_info[1]) for record in caplog.records]
    assert raised == ["ValueError('declined *** ***')", "RuntimeError('no alert with ***')"]
    everything = caplog.text + str([vars(r) | vars(r.exc_info[1]) for r in caplog.records])
    assert not any(secret in everything for secret in secrets)


async def test_a_cleared_task_keeps_nothing_that_its_stopped_attempt_pushes(sqlite_db):
    began, may_end, ended, gate = (asyncio.Event() for _ in range(4))

    class Slow(BaseOperator):
        async def execute(self, context):
            self.ti = context["ti"]
            began.set()
            await asyncio.Event().wait()

        async def on_kill(self):
            await may_end.wait()
            self.ti.xcom_push("late", 1)
            ended.set()

    with DAG("cleared") as dag:

        @task
        async def first(ti=None):
            if ti.try_number > 1:
                await gate.wait()
                raise ValueError("so that the slow task does not run again")

        first() >> Slow(task_id="slow")

    async with Runtime(sqlite_db, dag) as rt:
        run = await rt.trigger("cleared")
        await began.wait()
        await rt.clear("cleared", run.run_id, "first", downstream=True)
        may_end.set()
        await ended.wait()
        gate.set()
        await run.wait()
        assert await run.xcom("slow", "late") is None


PATCHES = """
import asyncio, logging, pathlib, subprocess, sys, types, uvloop
from runtime import Runtime

def patchable():
    owners = logging.Logger, subprocess.Popen, uvloop.Loop
    modules = {k: v for k, v in sys.modules.items() if k.split(".")[0] in ("airflow", "flow")}
    streams = sys.stdout, sys.stderr
    return [dict(vars(o)) for o in owners], modules, sys.path[:], sys.meta_path[:], streams

async def run(rt):
    await rt.loaded()
    print((await (await rt.trigger("flow")).wait()).state)

async def main():
    sys.modules["airflow"] = types.ModuleType("airflow")
    before = patchable()
    for _ in range(2):
        async with Runtime("sqlite:///outer.db", "dags") as outer:
            async with Runtime("sqlite:///inner.db", "dags") as inner:
                await run(inner)
                assert patchable()[0][1:] == before[0][1:] and patchable()[1] != before[1]
                await run(outer)
            await run(outer)
        assert patchable() == before

    async with Runtime("sqlite:///outer.db"):
        ours = logging.Logger.callHandlers
        logging.Logger.callHandlers = theirs = lambda *arguments: ours(*arguments)
    async with Runtime("sqlite:///outer.db", "dags") as rt:
        await run(rt)
        latest = await rt.get_run("flow", (await rt.list_runs()).items[0].run_id)
        assert (await latest.log("speak")).count("once") == 1
    assert logging.Logger.callHandlers is theirs

uvloop.run(main())
"""

FLOW = """
import logging
from airflow.sdk import DAG, task

with DAG("flow"):
    @task(executor="thread")
    def speak():
        from airflow.exceptions import AirflowException
        logging.getLogger("flow").info("once")

    speak()
"""


async def test_the_last_runtime_to_stop_undoes_every_patch(tmp_path):
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags" / "flow.py").write_text(FLOW)
    assert (await output_of(tmp_path, PATCHES)).split() == ["success"] * 7


PLAIN = """
import asyncio, sys
from runtime import Runtime
from runtime.sdk import DAG, task

@task
async def answer():
    return 42

with DAG("plain") as plain:
    answer()

async def main():
    async with Runtime("sqlite:///plain.db", plain) as rt:
        run = await rt.trigger("plain")
        await run.result()
        assert await run.xcom("answer") == 42
    print(*sys.modules)

asyncio.run(main())
"""

NOT_FOR_A_PLAIN_RUN = """
runtime.airflow runtime.cli runtime.web runtime.local runtime.adoption runtime.stores.postgres
runtime.executors.pool runtime.executors.trigger_runner runtime.processes.process
runtime.loading.importer runtime.loading.folder runtime.loading.module_set runtime.loading.warm_tree
runtime.operations.history runtime.operations.search runtime.operations.lineage
asyncpg jinja2 jsonschema pendulum psutil sqlglot starlette
"""


async def test_a_plain_run_does_not_import_what_it_does_not_use(tmp_path):
    imported = set((await output_of(tmp_path, PLAIN)).split())
    assert "runtime.engine.engine" in imported
    assert not imported.intersection(NOT_FOR_A_PLAIN_RUN.split())
