"""`tasks test`, `tasks render` and `dags test`: in the caller's process, and writing nothing."""

import json
import secrets
import sqlite3
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from runtime import Client, Runtime
from runtime.stores.database import connect
from runtime.stores.errors import StoreError
from runtime.stores.tables import TABLES
from tests.runtime.local.support import debugged, python, write

ORDERS = """
import os
from datetime import datetime, timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.sensors.filesystem import FileSensor
from airflow.sdk import DAG, Variable, task
from prices import RATE

def page(context):
    open(os.path.dirname(__file__) + "/../paged", "w").close()

with DAG("orders", schedule=None, params={"shop": "north"}) as dag:
    @task(execution_timeout=timedelta(seconds=float(os.environ.get("LIMIT", 600))))
    def fetch():
        answer = 41
        if os.environ.get("STOP"):
            breakpoint()
        return [4, 0]

    @task(on_failure_callback=page)
    def price(count, ti=None, ds=None, params=None):
        assert ti.xcom_pull(key="seen") is None
        ti.xcom_push("seen", count)
        print("Pricing", count, RATE, ds, params["shop"], Variable.get("currency", "none"))
        print("Key", ti.idempotency_key)
        Variable.set(f"last_{count}", os.getpid())
        assert Variable.get(f"last_{count}") == str(os.getpid())
        return RATE / count

    price.expand(count=fetch())
    BashOperator(task_id="say", bash_command="echo {{ ds }} {{ params.shop }}")
    FileSensor(task_id="wait", filepath=__file__, deferrable=True)

if __name__ == "__main__":
    print("The run ended as", dag.test(mark_success_pattern="price").state)
"""
FILE = "dags/orders.py"
RUNTIME = "-m", "runtime"
TEST = *RUNTIME, "tasks", "test", FILE, "orders"


def make_project(folder):
    write(folder / FILE, ORDERS)
    write(folder / "dags/prices.py", "RATE = 100")
    return folder


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path / "laptop")


def test_one_task_runs_with_a_date_and_conf_and_leaves_no_store(project):
    said = python(project, *TEST, "say", "--logical-date", "2024-03-01", "--conf", '{"shop": "b"}')
    assert 'XCom return_value: "2024-03-01 b"\nsay succeeded.' in said
    assert [path.name for path in project.iterdir()] == ["dags"]


@pytest.mark.slow
def test_a_deferred_task_is_taken_to_its_end(project):
    write(
        project / "dags/waits.py",
        """
        from runtime.sdk import DAG, BaseOperator
        from runtime.triggers.file import FileTrigger

        class Waits(BaseOperator):
            def execute(self, context):
                context["ti"].xcom_push("before", 1)
                self.defer(trigger=FileTrigger(__file__), method_name="finish")

            async def finish(self, context, event):
                return await context["ti"].axcom_pull(key="before") + 1

        Waits(task_id="a", dag=(dag := DAG("waits")))
        """,
    )
    assert "return_value: 2" in python(project, *RUNTIME, "tasks", "test", "dags", "waits", "a")


@pytest.mark.slow
def test_a_task_that_reschedules_after_a_deferral_begins_again(project):
    write(
        project / "dags/waits.py",
        """
        from runtime.sdk import DAG, BaseOperator
        from runtime.sdk.exceptions import AirflowRescheduleException
        from runtime.triggers.file import FileTrigger

        calls = []

        class Waits(BaseOperator):
            def execute(self, context):
                calls.append("execute")
                self.defer(trigger=FileTrigger(__file__), method_name="finish")

            def finish(self, context, event):
                calls.append("finish")
                if calls.count("finish") == 1:
                    raise AirflowRescheduleException(0)
                return " ".join(calls)

        Waits(task_id="a", dag=(dag := DAG("waits")))
        """,
    )
    said = python(project, *RUNTIME, "tasks", "test", "dags", "waits", "a")
    assert "execute finish execute finish" in said


@pytest.mark.slow
def test_fields_are_rendered(project):
    words = *RUNTIME, "tasks", "render", "dags", "orders", "say", "--logical-date", "2024-03-01"
    fields = json.loads(python(project, *words, "--json"))
    assert fields == {"bash_command": "echo 2024-03-01 north", "env": None, "cwd": None}


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["sya"], "Did you mean 'say'"),
        pytest.param(["price"], "Pass --map-index", marks=pytest.mark.slow),
        pytest.param(["say", "--logical-date", "soon"], "--logical-date", marks=pytest.mark.slow),
    ],
)
def test_a_wrong_request_is_explained(project, words, problem):
    assert problem in python(project, *TEST, *words, code=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "ending"),
    [
        ((*TEST, "fetch"), "fetch succeeded"),
        ((*RUNTIME, "dags", "test", FILE, "--mark-success", "price"), "The run succeeded"),
        (("-m", "runtime.local", FILE), "The run ended as success"),
    ],
    ids=["task", "dag", "script"],
)
def test_a_breakpoint_stops_on_the_terminal(project, words, ending):
    code, screen = debugged(project, *words, answers=["p answer + 1", "continue"], STOP="1")
    assert code == 0 and "\n42" in screen and ending in screen, screen


@pytest.mark.slow
def test_no_time_limit_ends_a_task_at_the_debuggers_prompt(project):
    answers = ["import time; time.sleep(4)", "continue"]
    code, screen = debugged(project, *TEST, "fetch", answers=answers, STOP="1", LIMIT="3")
    assert code == 0, screen


@pytest.mark.slow
def test_quitting_the_debugger_ends_the_run(project):
    words = *RUNTIME, "dags", "test", FILE
    code, screen = debugged(project, *words, answers=["import bdb", "quit\ny"], STOP="1")
    assert code != 0 and "Pricing" not in screen, screen


async def everything_in(url):
    db = await connect(url)
    try:
        return {table.name: sorted(map(repr, await db.select(table))) for table in TABLES}
    finally:
        await db.close()


async def for_a_reader(url):
    """On PostgreSQL, the URL of a role that can only read."""
    if url.startswith("sqlite"):
        return url
    parts, db = urlsplit(url), await connect(url)
    role = f"reader_{secrets.token_hex(6)}"  # Roles outlast a test, and databases are reused.
    await db.transact([(f"CREATE ROLE {role} LOGIN PASSWORD 'r' IN ROLE pg_read_all_data", ())])
    await db.close()
    return parts._replace(netloc=f"{role}:r@{parts.netloc.rpartition('@')[2]}").geturl()


@pytest.mark.slow
async def test_a_failed_attempt_is_replayed_as_it_was_and_nothing_is_written(db, project, tmp_path):
    server, key = make_project(tmp_path / "server"), "A" * 43 + "="
    async with Runtime(db, server / "dags", secret_key=key) as rt:
        await rt.set_variable("currency", "EUR")
        run = await rt.trigger("orders", conf={"shop": "south"}, logical_date="2024-03-01")
        assert (await run.wait()).state == "failed"
        log = await run.log("price", map_index=1)
    (server / "dags").rename(server / "gone")
    write(project / "dags/prices.py", "RATE = 7")
    write(project / FILE, ORDERS.replace("RATE / count", "RATE / (count or 1)"))
    before = await everything_in(db)
    replay = *TEST, "price", "--from-run", "latest", "--db", await for_a_reader(db)

    answers = ["p count - 17", "quit"]
    _, screen = debugged(project, *replay, "--post-mortem", answers=answers, RUNTIME_SECRET_KEY=key)
    assert "Pricing 0 100 2024-03-01 south EUR" in screen and "\n-17" in screen, screen
    assert "price[1] failed. ZeroDivisionError" in screen
    assert next(line for line in log.splitlines() if line.startswith("Key ")) in screen
    said = python(project, *replay, "--edited", RUNTIME_SECRET_KEY=key)
    assert "Pricing 0 7 2024-03-01 south EUR" in said and "return_value: 7.0" in said

    assert await everything_in(db) == before and not (project / "paged").exists()


OWNED = """
from runtime.sdk import DAG, BaseOperator, Variable
from runtime.triggers import BaseTrigger, TriggerEvent

class Reads(BaseTrigger):
    async def run(self):
        yield TriggerEvent(await Variable.aget("region"))

class Waits(BaseOperator):
    def execute(self, context):
        print("The task reads", Variable.get("region"))
        self.defer(trigger=Reads(), method_name="finish")

    def finish(self, context, event):
        print("The trigger reads", event)

Waits(task_id="a", dag=(dag := DAG("new", project="sales")))
"""


@pytest.mark.slow
async def test_a_dag_that_is_not_deployed_reads_its_projects_variables(sqlite_db, tmp_path):
    async with Client(sqlite_db) as client:
        await client.set_variable("region", "everywhere")
        await client.set_variable("region", "north", project="sales")
    write(tmp_path / "new.py", OWNED)
    for words in ("tasks", "test", "new.py", "new", "a"), ("dags", "test", "new.py"):
        said = python(tmp_path, *RUNTIME, *words, "--db", sqlite_db)
        assert "The task reads north" in said and "The trigger reads north" in said, said


async def test_a_store_of_an_older_format_is_not_migrated_by_a_reader(tmp_path):
    async with Client(url := f"sqlite:///{tmp_path}/state.db"):
        pass
    with closing(sqlite3.connect(tmp_path / "state.db")) as raw, raw:
        raw.execute("UPDATE runtime_format SET format = 1")
    with pytest.raises(StoreError, match="has the older format 1"):
        await connect(url, create=False, upgrade=False)


@pytest.mark.slow
def test_a_strict_check_fails_on_what_is_only_a_warning(project):
    assert "0 errors" in python(project, *RUNTIME, "check", "--strict")
    write(project / FILE, ORDERS.replace("schedule=None", "schedule=None, orientation='LR'"))
    assert "there is 1" in python(project, *RUNTIME, "check", "--strict", code=2)
