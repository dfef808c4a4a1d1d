"""Where Airflow's sessions work, what they refuse, and what they keep secret."""

import json
import sys
from pathlib import Path

import pytest

from runtime import Runtime
from tests.runtime.airflow.running import execute, outcome, results, run_folder
from tests.runtime.executors.remote.support import scheduler
from tests.runtime.loading.support import ids, scan, until, write
from tests.support import free_port
from tests.support.services import Redis, runtime_command

pytestmark = pytest.mark.slow

HEAD = """
from airflow import DAG, settings
from airflow.decorators import task
from airflow.models import Connection, DagModel, DagRun, Log, TaskInstance, Variable, XCom
from airflow.utils.session import create_session, provide_session
"""

ONLY_NAMED = {
    "annotation": "def label(row: DagModel, session: settings.Session | None) -> str: ...",
    "session": "session = settings.Session()",
    "columns": "AGES = [XCom.timestamp, DagModel.last_expired, Log.dttm]",
    "trigger": "from airflow.api.common.trigger_dag import trigger_dag",
    "comms": "from airflow.sdk.execution_time.comms import AssetEventDagRunReferenceResult",
    "operator": """
from airflow.models import BaseOperator
class Own(BaseOperator):
    @provide_session
    def execute(self, context, session=None): ...
Own(task_id="own", dag=dag)
""",
    "subdag": """
from airflow.operators.subdag import SubDagOperator
SubDagOperator(task_id="part", subdag=DAG("subdag.part", auto_register=False), dag=dag)
""",
}


async def test_files_that_only_name_the_database_load(tmp_path):
    for name, text in ONLY_NAMED.items():
        write(tmp_path / f"{name}_dag.py", f"{HEAD}dag = DAG({name!r}, schedule=None)\n{text}")
    found = await scan(tmp_path, airflow=2)
    assert found.errors == []
    assert ids(found) == sorted([*ONLY_NAMED, "subdag.part"])


ANYWHERE = """
from airflow.api.common.trigger_dag import trigger_dag

@provide_session
def count_failures(context, session=None):
    failed = session.query(TaskInstance).filter_by(dag_id="asks", state="failed")
    Variable.set("failures", failed.count())

def list_states(context):
    states = {ti.task_id: ti.state for ti in context["dag_run"].task_instances}
    Variable.set("states", states, serialize_json=True)

with DAG("other", schedule=None):
    task(lambda: None, task_id="only")()

THERE = {"executor": "tested"}
with DAG("asks", schedule=None, default_args=THERE, on_failure_callback=list_states):
    @task
    def ask(dag_run):
        started = trigger_dag("other", "asked", {"pair": (1, 2)})
        dag_run.get_task_instance("marked").set_state("success")
        with create_session() as session:
            query = session.query(DagRun).filter(DagRun.execution_date == started.execution_date)
            return query.filter_by(dag_id="other").one().conf

    @task(on_failure_callback=count_failures)
    def breaks():
        raise ValueError

    ask() >> task(lambda: 1 / 0, task_id="marked")() >> breaks()
"""


async def check_anywhere(runtime):
    run = await (await runtime.trigger("asks")).wait(timeout=120)
    assert await run.xcom("ask") == {"pair": (1, 2)}, await run.log("ask")

    async def callbacks():
        found = {each.key: each.value for each in await runtime.session.vault.list_variables()}
        return len(found) == 2 and found

    await until(callbacks)
    found = await callbacks()
    assert found["failures"] == "1"
    assert json.loads(found["states"]) == {
        "ask": "success",
        "marked": "success",
        "breaks": "failed",
    }


@pytest.mark.parametrize("executor", ["thread", "process"])
async def test_tasks_and_callbacks_query_and_make_changes(tmp_path, sqlite_db, executor):
    write(tmp_path / "dags/asks.py", HEAD + ANYWHERE)
    settings = {"executors": {"tested": {"class": executor}}, "airflow": 2}
    async with Runtime(sqlite_db, [tmp_path / "dags"], **settings) as runtime:
        await check_anywhere(runtime)


async def test_a_remote_worker_does_so_with_no_way_to_the_database(tmp_path, sqlite_db):
    dags, port = write(tmp_path / "dags/asks.py", HEAD + ANYWHERE).parent, free_port()
    with Redis(tmp_path) as broker:
        where = "--broker", broker.url, "--scheduler", f"http://127.0.0.1:{port}"
        tested = {"class": "celery", "broker": broker.url}
        with runtime_command("worker", dags, *where, cwd=tmp_path):
            async with scheduler(sqlite_db, dags, port, tested, airflow=2) as runtime:
                await check_anywhere(runtime)


REFUSED = {
    "session.query(XCom).filter(XCom.dag_id == 'd').delete()": "db clean",
    "session.query(DagModel).update({'is_paused': True})": "db clean",
    "session.execute(sa.delete(DagRun))": "db clean",
    "session.delete(session.query(DagRun).first())": "db clean",
    "session.add(Connection('new'))": "db clean",
    "setattr(run := session.query(DagRun).one(), 'state', 'x') or session.commit()": "db clean",
    "session.query(Log).count()": "db clean",
    "session.execute(sa.delete(Log))": "db clean",
    "session.execute(sa.text('DELETE FROM dag_run'))": "db clean",
    "session.execute('ANALYZE')": "db clean",
    "session.execute(sa.select(sa.table('token', sa.column('name'))))": "'token'",
    "session.query(sa.literal_column('(SELECT count(*) FROM lease)')).all()": "lease",
    "session.query(sa.func.sqlite_version()).scalar()": "sqlite_version()",
    "session.query(DagRun).filter(sa.text(\"end_date > '2024'\")).all()": "SQL text",
    "session.query(DagRun).filter(DagRun.conf == {}).all()": "in Python",
    "session.query(TaskInstance).filter(TaskInstance.pool == None).all()": "TaskInstance.pool",
    "session.query(TaskInstance.hostname).all()": "TaskInstance.hostname",
    "session.query(DagRun).join(Variable, Variable.key == DagRun.dag_id).all()": "two queries",
}


async def test_what_a_session_cannot_do_fails_by_name_and_changes_nothing(tmp_path):
    body = f"""
import sqlalchemy as sa

def attempt(call):
    try:
        with create_session() as session:
            return repr(eval(call, globals() | {{"session": session}}))
    except Exception as error:
        return f"refused: {{error}}"

with DAG("d", schedule=None):
    task(lambda: [*map(attempt, {list(REFUSED)!r})], task_id="tries")()
"""
    write(tmp_path / "dags/d.py", HEAD + body)
    said = results((await run_folder(tmp_path / "dags", airflow=2))["d"])["tries"]
    for (call, words), message in zip(REFUSED.items(), said, strict=True):
        assert message.startswith("refused: ") and words in message, (call, message)


async def test_only_a_query_needs_sqlalchemy(tmp_path, monkeypatch):
    body = """
import sys
sys.modules["sqlalchemy"] = None
AGE = DagRun.execution_date

with DAG("d", schedule=None):
    @task
    @provide_session
    def plain(dag_run, session=None):
        found = DagRun.find("d", session=session), dag_run.get_task_instances(session=session)
        return [*map(len, found), DagModel.get_dagmodel("d").dag_id]

    task(lambda: settings.Session().query(DagRun).count(), task_id="query")()
    plain()
"""
    write(tmp_path / "dags/d.py", HEAD + body)
    ended = (await run_folder(tmp_path / "dags", airflow=2))["d"]
    assert ended["tasks"]["plain"]["xcom"] == {"return_value": [1, 2, "d"]}, ended["logs"]
    assert "pip install sqlalchemy" in ended["logs"]["query"]


AT_IMPORT = """
with create_session() as session:
    SHOPS = session.query(Connection).filter(Connection.conn_type == "ftp").all()
    RUNS = session.query(DagRun).count()

with DAG("d", schedule=None):
    for shop in SHOPS:
        task(lambda shop=shop: print(shop.password) or [shop.host, RUNS], task_id=shop.conn_id)()
"""


async def test_a_file_that_queries_connections_at_import_follows_them(tmp_path, sqlite_db):
    dags = write(tmp_path / "dags/d.py", HEAD + AT_IMPORT).parent
    async with Runtime(sqlite_db, [dags], airflow=2) as runtime:
        await runtime.loaded()
        await runtime.set_connection("web", "http://elsewhere")
        await runtime.set_connection("north", "ftp://me:very-hidden-word@north.invalid")

        async def has_a_task():
            return (await runtime.session.spec("d")).tasks

        await until(has_a_task)
        run = await runtime.trigger("d")
        assert results(await outcome(run)) == {"north": ["north.invalid", 1]}
        log = await run.log("north")
        assert "***" in log and "very-hidden-word" not in log
    check = Path(sys.executable).with_name("runtime"), "check", "--airflow", "2", "--json"
    for options, tasks in (((), 0), (("--db", sqlite_db), 1)):
        report = await execute(*check, *options, home=tmp_path)
        assert (report["errors"], report["dags"][0]["tasks"]) == ([], tasks)


MAPPED = """
from airflow.models import clear_task_instances

with DAG("d", schedule=None):
    @task(max_active_tis_per_dag=1)
    def each(number, ti):
        found = [t for t in ti.dag_run.get_task_instances() if t.task_id == "each"]
        return [ti.try_number, [[t.map_index, t.state == "success"] for t in found]]

    each.expand(number=[5, 6, 7])

with DAG("again", schedule=None):
    @task
    def clear():
        query = settings.Session().query(TaskInstance).filter_by(dag_id="d")
        clear_task_instances(query.filter(TaskInstance.map_index > 0).all(), None)
        DagModel.get_dagmodel("d").set_is_paused(False)

    clear()
"""


async def test_mapped_instances_are_listed_before_they_start_and_cleared_singly(tmp_path, db):
    dags = write(tmp_path / "dags/d.py", HEAD + MAPPED).parent
    async with Runtime(db, [dags], airflow=2) as runtime:
        run = await runtime.trigger("d")
        assert results(await outcome(run))["each[1]"] == [1, [[0, True], [1, False], [2, False]]]
        results(await outcome(await runtime.trigger("again")))
        ended = results(await outcome(await runtime.get_run("d", run.run_id)))
        assert [tries for tries, _ in ended.values()] == [1, 2, 2]
        assert not (await runtime.session.dag("d")).paused


OWN_PUSHES = """
with DAG("d", schedule=None):
    @task
    def push(ti, run_id):
        def stored():
            with create_session() as session:
                return session.query(XCom).filter(XCom.run_id == run_id).count()

        ti.xcom_push("small", 1)
        ti.xcom_push("large", "x" * 100_000)  # It goes with the outcome.
        many = XCom.get_many(run_id=run_id, dag_ids="d", task_ids="push")
        return sorted((each.key, len(str(each.value))) for each in many), stored()

    push()
"""


async def test_a_query_finds_what_its_task_has_just_pushed(tmp_path, db):
    dags = write(tmp_path / "dags/d.py", HEAD + OWN_PUSHES).parent
    async with Runtime(db, [dags], airflow=2) as runtime:
        run = await (await runtime.trigger("d")).wait(timeout=120)
        assert await run.xcom("push") == ([("large", 100_000), ("small", 1)], 2)
