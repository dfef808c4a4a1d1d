"""When the pool's processes start and end, and which code they have."""

import asyncio
import os
import signal
import textwrap

import pytest

from runtime import Runtime
from runtime.errors import RunFailed
from runtime.sdk import DAG, task
from runtime.testing import VirtualClock
from tests.runtime.executors.support import (
    POOLED_DAGS,
    finished,
    is_alive,
    pids_in,
    start_script,
    states,
)
from tests.support import eventually

REPORTS_PIDS = """
import os
from runtime.sdk import DAG, task
{top}
IMPORTED_BY = os.getpid()
with DAG({name!r}, executor="process") as dag:
    @task
    def it():
        return {word!r}, os.getpid(), IMPORTED_BY
    it()
"""


def write_dag(folder, name, word="", top=""):
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.py").write_text(REPORTS_PIDS.format(name=name, word=word, top=top))
    return folder


async def report(rt, dag_id):
    return await (await finished(rt, dag_id)).xcom("it")


async def test_idle_processes_end_and_come_back(sqlite_db):
    options = {"process": {"idle_timeout": 0.1}}
    async with Runtime(sqlite_db, dags=[POOLED_DAGS], executors=options) as rt:
        first = await report(rt, "describes_itself")
        await eventually(lambda: not is_alive(first["pid"]) and not is_alive(first["parent"]))
        second = await report(rt, "describes_itself")
    assert not is_alive(second["pid"])
    assert not is_alive(second["parent"])


async def test_new_code_gets_new_workers_and_old_fork_servers_make_room(sqlite_db, tmp_path):
    folder = write_dag(tmp_path / "dags", "edited", "old")
    options = {"process": {"max_templates": 1}}
    async with Runtime(sqlite_db, dags=[folder], executors=options) as rt:
        word, worker, fork_server = await report(rt, "edited")
        assert word == "old"
        write_dag(folder, "edited", "newer")

        async def is_live():
            return (await report(rt, "edited"))[0] == "newer"

        await eventually(is_live, interval=0.1)
        await eventually(lambda: not is_alive(worker) and not is_alive(fork_server))


async def test_a_connection_opened_at_import_is_not_shared_by_forks(sqlite_db, tmp_path):
    folder = write_dag(tmp_path / "dags", "connects", top="import socket; OPEN = socket.socket()")
    async with Runtime(sqlite_db, dags=[folder]) as rt:
        _, worker, imported_by = await report(rt, "connects")
    assert imported_by == worker


@pytest.mark.parametrize(
    ("fault", "message"),
    [("1 / 0", "line 5.*ZeroDivisionError"), ("os._exit(9)", "exited with code 9")],
)
async def test_an_import_that_fails_in_the_pool_fails_the_task(sqlite_db, tmp_path, fault, message):
    switch = tmp_path / "switch"
    top = f"if os.access({str(switch)!r}, os.F_OK):\n    {fault}"
    async with Runtime(sqlite_db, dags=[write_dag(tmp_path / "dags", "flaky", top=top)]) as rt:
        await rt.loaded()
        switch.touch()
        run = await finished(rt, "flaky")
        with pytest.raises(RunFailed, match=message):
            await run.result()


async def test_each_task_of_an_airflow_file_has_a_fresh_fork(sqlite_db, tmp_path):
    file = tmp_path / "dags" / "classic.py"
    file.parent.mkdir()
    file.write_text(
        textwrap.dedent("""
        import os
        from airflow.sdk import DAG, task
        SEEN = []
        with DAG("classic"):
            @task
            def it(number):
                SEEN.append(number)
                return os.getpid(), SEEN
            it.expand(number=list(range(6)))
        """)
    )
    async with Runtime(sqlite_db, dags=[file], airflow=3) as rt:
        run = await finished(rt, "classic")
        reports = [await run.xcom("it", map_index=index) for index in range(6)]
        assert [seen for _, seen in reports] == [[number] for number in range(6)]
        workers = {pid for pid, _ in reports}
        assert len(workers) == 6
        await eventually(lambda: not any(map(is_alive, workers)))


async def test_a_fresh_fork_has_nothing_left_to_import(sqlite_db, tmp_path):
    file = tmp_path / "dags" / "templated.py"
    file.parent.mkdir()
    file.write_text(
        textwrap.dedent("""
        import os, sys
        from airflow.sdk import DAG, Param, task
        HAD_JINJA = "jinja2" in sys.modules
        IMPORTED = []
        def note(event, arguments):
            if event == "import":
                IMPORTED.append((os.getpid(), arguments[0]))
        sys.addaudithook(note)
        with DAG("templated", params={"size": Param(1, type="integer")}):
            @task
            def it(text):
                return text, HAD_JINJA, [name for pid, name in IMPORTED if pid == os.getpid()]
            it("{{ params.size }} {{ macros.ds_add('2030-01-01', 1) }}")
        """)
    )
    async with Runtime(sqlite_db, dags=[file], airflow=3) as rt:
        assert await report(rt, "templated") == ("1 2030-01-02", True, [])


async def test_a_worker_follows_the_injected_clock(sqlite_db):
    clock = VirtualClock()
    async with Runtime(sqlite_db, dags=[POOLED_DAGS], clock=clock) as rt:
        await clock.advance(86400)
        assert (await report(rt, "describes_itself"))["now"] == clock.now()


async def test_a_dag_built_in_a_function_is_refused_with_the_remedy(sqlite_db):
    with DAG("local") as dag:
        task(os.getpid, task_id="it", executor="process")()
    async with Runtime(sqlite_db, dags=[dag]) as rt:
        run = await finished(rt, "local")
        assert await states(run) == {"it": "failed"}
        assert "at the top level" in await run.log("it")


async def test_the_main_script_is_never_run_again(tmp_path):
    write_dag(tmp_path, "importable")
    host = await start_script(
        tmp_path,
        """
        import asyncio
        import importable
        from runtime import Runtime
        from runtime.sdk import DAG, task

        with open("starts", "a") as starts:
            starts.write("started\\n")
        with DAG("main") as dag:
            task(lambda: 1, task_id="it", executor="process")()

        async def main():
            async with Runtime("sqlite:///state.db", dags=[dag, importable.dag]) as rt:
                for name in ("main", "importable"):
                    run = await rt.trigger(name)
                    await run.wait()
                    print(run.state, await run.log("it"))

        asyncio.run(main())
        """,
    )
    output = (await host.communicate())[0].decode()
    assert output.startswith("failed")
    assert "Move the DAG into a module" in output
    assert output.split()[-1] == "success"
    assert (tmp_path / "starts").read_text() == "started\n"


@pytest.mark.parametrize("host_forks", [False, True])
async def test_everything_dies_when_the_runtime_is_killed(tmp_path, host_forks):
    host = await start_script(
        tmp_path,
        f"""
        import asyncio, os, pathlib, sys
        from runtime import Runtime

        async def main():
            async with Runtime("sqlite:///state.db", dags=[{str(POOLED_DAGS)!r}]) as rt:
                file = pathlib.Path("pids").absolute()
                file.touch()
                await rt.trigger("leaves_children", conf={{"then_wait": str(file)}})
                while not file.read_text():
                    await asyncio.sleep(0.01)
                if {host_forks} and os.fork() == 0:  # It holds copies of the pool's sockets.
                    sys.stdin.read()
                    os._exit(0)
                print("pids", file.read_text(), flush=True)
                await asyncio.sleep(120)

        asyncio.run(main())
        """,
        stdin=asyncio.subprocess.PIPE,
    )
    try:
        pids = pids_in((await host.stdout.readline()).decode())
        assert [is_alive(pid) for pid in pids] == [True] * 4
        host.send_signal(signal.SIGKILL)
        await eventually(lambda: not any(map(is_alive, pids)))
    finally:
        host.stdin.close()
        if host.returncode is None:
            host.kill()
        await host.communicate()


CHANGES_SETTINGS = """
import logging, os, random, signal, socket, sys, warnings
from runtime.sdk import DAG, task

with DAG("changes", executor="process"):
    @task
    def it(dag_run=None):
        import library
        shop = logging.getLogger("shop")
        shop.info("heard")
        seen = [
            len(shop.handlers), len(warnings.filters), socket.getdefaulttimeout(),
            sys.getrecursionlimit(), int(signal.getsignal(signal.SIGHUP)),
            logging.getLogger("library").level, type(library.__loader__).__name__,
        ]
        number = random.random()
        exec(dag_run.conf["change"])
        return seen, number, os.getpid()
    it()
"""

CHANGES = [
    "logging.getLogger('library').setLevel(10)",
    "logging.disable()",
    "logging.basicConfig(force=True, level=50)",
    "logging.root.handlers[0].setLevel(50)",
    "shop.addHandler(logging.StreamHandler())",
    "shop.propagate = False; import colorsys",
    "warnings.simplefilter('error')",
    "socket.setdefaulttimeout(1)",
    "sys.setrecursionlimit(500)",
    "signal.signal(signal.SIGHUP, signal.SIG_IGN)",
]


async def test_a_task_meets_no_process_wide_setting_of_an_earlier_one(sqlite_db, tmp_path):
    (folder := tmp_path / "dags").mkdir()
    (folder / "changes.py").write_text(CHANGES_SETTINGS)
    (folder / "library.py").write_text("import logging\nlogging.getLogger('library').setLevel(40)")
    async with Runtime(sqlite_db, dags=[folder]) as rt:
        await rt.loaded()
        reports = []
        for change in [*CHANGES, "random.seed(1)", "random.seed(1)", ""]:
            run = await finished(rt, "changes", conf={"change": change})
            assert (await run.log("it")).count("heard") == 1, change
            reports.append(await run.xcom("it"))
    seen, numbers, workers = zip(*reports, strict=True)
    assert all(each == seen[0] for each in seen) and seen[0][-2] == 40
    assert len(set(numbers)) == len(numbers)
    assert len(set(workers[-3:])) == 1  # What an import sets costs no worker.
