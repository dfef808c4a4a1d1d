"""One run, one version: whatever a deploy does to the folder, a run keeps its code."""

import os
import shutil
import sys

import pytest
from cryptography.fernet import Fernet
from msgspec import msgpack

from runtime import Runtime
from runtime.sdk.workloads import Source
from runtime.stores.errors import StoreError
from tests.runtime.engine.helpers import reaches
from tests.runtime.loading.support import until, write

FLOW = """
import os, pathlib, sys
from runtime.sdk import DAG, BashOperator, SignalSensor, task
HERE = pathlib.Path(__file__).parent
{top}
with DAG({dag_id!r}, {arguments}):
    @task
    def plain(): {body}
    @task
    async def awaited(): {body}
    SignalSensor(task_id="go", name="go") >> [plain(), awaited(), {more}]
"""


def flow(folder, body, top="", more="", arguments="", dag_id="flow"):
    text = FLOW.format(top=top, body=body, more=more, arguments=arguments, dag_id=dag_id)
    return write(folder / "flow.py", text)


@pytest.fixture
def dags(tmp_path):
    return tmp_path / "dags"


async def waiting(rt, dag_id="flow", **arguments):
    await rt.loaded()
    run = await rt.trigger(dag_id, **arguments)
    await reaches(run, "go", "deferred")
    return run


async def finished(rt, run):
    """What its tasks gave, each value once."""
    await rt.signal("go", dag_id=run.dag_id, run_id=run.run_id)
    await run.result(60)
    return {await run.xcom(each.task_id) for each in await run.tasks() if each.task_id != "go"}


async def deployed(rt, version, dag_id="flow"):
    async def is_there():
        return (await rt.get_dag(dag_id)).version >= version

    await until(is_there)


async def stored_files(rt):
    return [token for (token,) in await rt.session.db.fetch("SELECT token FROM dag_file")]


async def test_a_run_keeps_its_helpers_through_a_deploy_and_a_restart(db, dags):
    write(dags / "money.py", "UNIT = 'dollars'")
    write(dags / "lib/late.py", "AMOUNT = 12")
    flow(dags, "from lib import late; return f'{late.AMOUNT} {money.UNIT}'", "import money")
    async with Runtime(db, dags, shutdown_grace=0) as rt:
        first, second = await waiting(rt), await waiting(rt)
        write(dags / "money.py", "UNIT = 'cents'")
        await deployed(rt, 2)
        write(dags / "lib/late.py", "AMOUNT = 1200")
        await deployed(rt, 3)
        assert await finished(rt, await waiting(rt)) == {"1200 cents"}
        assert await finished(rt, first) == {"12 dollars"}
    async with Runtime(db, dags) as rt:
        assert await finished(rt, await rt.get_run("flow", second.run_id)) == {"12 dollars"}


async def test_only_the_newest_version_works_on_the_loop_and_callbacks_keep_theirs(
    sqlite_db, dags, tmp_path
):
    told = tmp_path / "told"
    note = f"with open({str(told)!r}, 'a') as file: file.write(helper.WORD)"
    top = f"import helper\nasync def tell(_):\n    {note}"
    write(dags / "helper.py", "WORD = 'old'")
    flow(dags, "return os.getpid()", top, arguments="on_success_callback=tell")
    async with Runtime(sqlite_db, dags) as rt:
        old = await waiting(rt)
        write(dags / "helper.py", "WORD = 'new'")
        await deployed(rt, 2)
        assert os.getpid() not in await finished(rt, old)
        await until(lambda: told.exists() and told.read_text())
        assert os.getpid() in await finished(rt, await waiting(rt))
        await until(lambda: told.read_text() == "oldnew")


async def test_an_attempt_under_way_on_the_loop_never_meets_the_next_version(
    sqlite_db, dags, tmp_path
):
    text = f"""
        import asyncio, importlib, os, pickle
        from runtime.sdk import DAG, task
        with DAG("slow"):
            @task
            async def work(run_id):
                open({str(tmp_path / "began")!r}, "w").close()
                while run_id == "old" and not os.path.exists({str(tmp_path / "go")!r}):
                    await asyncio.sleep(0.01)
                import helper
                copied = pickle.loads(pickle.dumps(helper.Row()))
                return [helper.Row.word, importlib.import_module("helper").Row.word, copied.word]
            work()
    """
    write(dags / "helper.py", "class Row: word = 'old'")
    write(dags / "slow.py", text)
    async with Runtime(sqlite_db, dags) as rt:
        old = await rt.trigger("slow", run_id="old")
        await until((tmp_path / "began").exists)
        write(dags / "helper.py", "class Row: word = 'new'")
        await deployed(rt, 2, "slow")
        new = await (await rt.trigger("slow")).wait(60)
        (tmp_path / "go").touch()
        assert await new.xcom("work") == ["new"] * 3
        assert await (await old.wait(60)).xcom("work") == ["old"] * 3
    assert "helper" not in sys.modules


@pytest.mark.parametrize("is_local", [False, True])
async def test_triggers_of_two_versions_wait_side_by_side(sqlite_db, dags, tmp_path, is_local):
    helper = f"""
        import asyncio, os
        from runtime.triggers.base import BaseTrigger, TriggerEvent
        def make():
            {"" if is_local else "global Gate"}
            class Gate(BaseTrigger):
                async def run(self):
                    while not os.path.exists({str(tmp_path / "go")!r}):
                        await asyncio.sleep(0.01)
                    yield TriggerEvent(WORD)
            return Gate
        Gate = make()
        WORD = %r
    """
    text = """
        from runtime.sdk import DAG, BaseOperator
        from gates import Gate
        class Wait(BaseOperator):
            async def execute(self, context): self.defer(trigger=Gate(), method_name="done")
            async def done(self, context, event): return event
        with DAG("flow"):
            Wait(task_id="go")
    """
    write(dags / "flow.py", text)
    write(dags / "gates.py", helper % "old")
    async with Runtime(sqlite_db, dags, shutdown_grace=0) as rt:
        await waiting(rt, run_id="old")
        write(dags / "gates.py", helper % "new")
        await deployed(rt, 2)
        await waiting(rt, run_id="new")
    async with Runtime(sqlite_db, dags) as rt:
        (tmp_path / "go").touch()
        for word in ("old", "new"):
            assert await (await (await rt.get_run("flow", word)).wait(60)).xcom("go") == word


async def test_a_run_needs_nothing_of_the_folder_and_its_file_keeps_its_path(sqlite_db, dags):
    write(dags / "team/helper.py", "WORD = 'kept'")
    write(dags / "conf/a.txt", "kept")
    write(dags / "say.sh", "echo {% include 'parts/word.txt' %}")
    write(dags / "parts/word.txt", "kept")
    top = "(WORD,) = [p.read_text() for p in HERE.glob('conf/*.txt')]"
    body = (
        f"import team.helper as h; assert __file__ == {str(dags / 'flow.py')!r}; "
        "assert WORD == h.WORD == (HERE / 'conf/a.txt').read_text(); return WORD"
    )
    flow(dags, body, top, more="BashOperator(task_id='say', bash_command='say.sh')")
    async with Runtime(sqlite_db, dags) as rt:
        run = await waiting(rt)
        shutil.rmtree(dags)

        async def is_retired():
            return (await rt.get_dag("flow")).retired

        await until(is_retired)
        assert await finished(rt, run) == {"kept"}


@pytest.mark.parametrize("changed", ["say.sh", "word.txt", "conf/b.txt"])
async def test_a_template_or_a_read_file_is_part_of_the_version(sqlite_db, tmp_path, changed):
    """The folder is a link, which the file resolves."""
    real, dags = tmp_path / "checkout", tmp_path / "dags"
    write(real / "say.sh", "echo old")
    write(real / "word.txt", "old")
    write(real / "conf/a.txt", "")
    dags.symlink_to(real)
    top = (
        "HERE = HERE.resolve()\nWORD = (HERE / 'word.txt').read_text()\n"
        "WORD = WORD if os.listdir(HERE / 'conf') == ['a.txt'] else 'echo new'"
    )
    flow(real, "return WORD", top, more="BashOperator(task_id='say', bash_command='say.sh')")
    async with Runtime(sqlite_db, dags) as rt:
        old = await waiting(rt)
        write(real / changed, "echo new")
        await deployed(rt, 2)
        assert await finished(rt, old) == {"old"}
        assert await finished(rt, await waiting(rt)) - {"old"} in ({"new"}, {"echo new"})


async def test_a_dag_that_disables_versioning_follows_the_newest(sqlite_db, dags):
    write(dags / "helper.py", "WORD = 'old'")
    flow(dags, "return helper.WORD", "import helper", arguments="disable_bundle_versioning=True")
    async with Runtime(sqlite_db, dags) as rt:
        run = await waiting(rt)
        write(dags / "helper.py", "WORD = 'new'")
        await deployed(rt, 2)
        assert await finished(rt, run) == {"new"}


async def test_two_subfolders_each_get_their_own_helper(sqlite_db, dags):
    body = "import late; return helper.TEAM + late.TEAM"
    for team in ("sales", "stock"):
        for name in ("helper", "late"):
            write(dags / team / f"{name}.py", f"TEAM = {team!r}")
        flow(dags / team, body, "sys.path.insert(0, str(HERE))\nimport helper", dag_id=team)
    path = sys.path.copy()
    try:
        async with Runtime(sqlite_db, dags) as rt:
            runs = [await waiting(rt, team) for team in ("sales", "stock")]
            assert [await finished(rt, run) for run in runs] == [{"sales" * 2}, {"stock" * 2}]
    finally:
        sys.path[:] = path


async def test_a_subfolder_may_have_the_name_of_a_plugin(sqlite_db, dags, tmp_path):
    text = """
        from airflow.sdk import DAG, task
        from billing import RATE
        with DAG("invoices"):
            task(lambda: RATE, task_id="rate")()
    """
    write(dags / "billing/invoices.py", text)
    write(tmp_path / "plugins/billing/__init__.py", "RATE = 7")
    async with Runtime(sqlite_db, dags, airflow=3) as rt:
        await rt.loaded()
        assert await rt.list_load_errors() == []
        assert await (await (await rt.trigger("invoices")).wait(60)).xcom("rate") == 7


async def test_files_are_stored_once_and_encrypted_and_go_with_their_last_run(db, dags):
    old_key, new_key = (Fernet.generate_key().decode() for _ in range(2))
    write(dags / "helper.py", "WORD = 'first-hush'")
    write(dags / "word.txt", "read-hush")
    top = "import helper\nREAD = (HERE / '../word.txt').read_text()"
    for name in ("a", "b"):
        flow(dags / name, "return helper.WORD + READ", top, dag_id=name)
    async with Runtime(db, dags, secret_key=old_key, shutdown_grace=0) as rt:
        run = await waiting(rt, "a")
        assert len(await stored_files(rt)) == 3  # With the manifest.
        write(dags / "helper.py", "WORD = 'second-hush'")
        for name in ("a", "b"):
            await deployed(rt, 2, name)
        assert len(tokens := await stored_files(rt)) == 5
        assert b"hush" not in b"".join(tokens)
        assert "dag_file" not in await rt.clean("2100-01-01")
    async with Runtime(db, dags, secret_key=f"{new_key},{old_key}", shutdown_grace=0) as rt:
        await rt.session.vault.rotate()
    async with Runtime(db, dags, secret_key=new_key) as rt:
        assert await finished(rt, await rt.get_run("a", run.run_id)) == {"first-hushread-hush"}
        assert (await rt.clean("2100-01-01"))["dag_file"] == 2
        write(dags / "helper.py", "WORD = 'first-hush'")
        await deployed(rt, 3, "b")
        assert await finished(rt, await waiting(rt, "b")) == {"first-hushread-hush"}


async def test_without_a_key_read_files_are_not_stored_and_a_lost_key_spares_the_newest(
    postgres_db, dags, monkeypatch
):
    monkeypatch.delenv("RUNTIME_SECRET_KEY")
    write(dags / "helper.py", "WORD = 'code'")
    write(dags / "word.txt", "hush")
    flow(dags, "return helper.WORD + READ", "import helper\nREAD = (HERE / 'word.txt').read_text()")
    for key in (None, Fernet.generate_key().decode(), Fernet.generate_key().decode()):
        async with Runtime(postgres_db, dags, secret_key=key) as rt:
            run = await waiting(rt)
            assert len(tokens := await stored_files(rt)) == (3 if key else 2)
            assert b"hush" not in b"".join(tokens)
            assert await finished(rt, run) == {"codehush"}
    with pytest.raises(StoreError, match="no secret key"):
        await Runtime(postgres_db, dags).start()


async def test_after_a_restart_a_dag_whose_edit_is_refused_goes_on_as_it_was(sqlite_db, dags):
    flow(dags, "return 'before'")
    async with Runtime(sqlite_db, dags, shutdown_grace=0) as rt:
        run = await waiting(rt)
    flow(dags, "return 'after'", arguments="executor='nowhere'")
    async with Runtime(sqlite_db, dags) as rt:
        assert await finished(rt, await rt.get_run("flow", run.run_id)) == {"before"}
        assert await finished(rt, await waiting(rt)) == {"before"}
        [error] = await rt.list_load_errors()
        assert "'nowhere'" in error.message


async def test_a_version_of_format_1_runs_its_own_file_with_the_live_helpers(sqlite_db, dags):
    write(dags / "helper.py", "WORD = 'old'")
    path = flow(dags, "return 'old file, ' + helper.WORD", "import helper")
    async with Runtime(sqlite_db, dags, shutdown_grace=0) as rt:
        run = await waiting(rt)
        source = msgpack.encode(Source(str(path), str(dags), "then"))
        await rt.session.db.transact(
            [("UPDATE dag_version SET source = ?", (source,)), ("DELETE FROM dag_file", ())]
        )
    write(dags / "helper.py", "WORD = 'live helper'")
    flow(dags, "return 'new file, ' + helper.WORD", "import helper")
    async with Runtime(sqlite_db, dags) as rt:
        assert await finished(rt, await rt.get_run("flow", run.run_id)) == {"old file, live helper"}


async def test_a_traceback_quotes_the_code_that_ran(sqlite_db, dags, tmp_path):
    gate = tmp_path / "gate"
    top = f"""import asyncio
async def fail():
    while not os.path.exists({str(gate)!r}): await asyncio.sleep(0.02)
    raise ValueError("old" + " code")"""
    flow(dags, "return 1", top, more="task(fail)()")
    async with Runtime(sqlite_db, dags) as rt:
        old = await waiting(rt)
        await rt.signal("go", dag_id="flow", run_id=old.run_id)
        await reaches(old, "awaited", "success")
        flow(dags, "return 2", "# new code\n" * 9)
        await deployed(rt, 2)
        assert await finished(rt, await waiting(rt)) == {2}
        gate.touch()
        await old.wait(60)
        assert 'raise ValueError("old" + " code")' in (await old.task("fail")).traceback


async def test_a_half_written_helper_that_only_a_task_imports_makes_no_version(sqlite_db, dags):
    write(dags / "late.py", "AMOUNT = (12)")
    flow(dags, "import late; return late.AMOUNT")
    async with Runtime(sqlite_db, dags) as rt:
        await rt.loaded()
        write(dags / "late.py", "AMOUNT = (")
        await until(rt.list_load_errors)
        [error] = await rt.list_load_errors(dag_id="flow")
        assert "SyntaxError" in error.message and "late.py, line 1" in error.message
        assert await finished(rt, await waiting(rt)) == {12}
        write(dags / "late.py", "AMOUNT = (1200)")
        await deployed(rt, 2)
        assert await finished(rt, await waiting(rt)) == {1200}
