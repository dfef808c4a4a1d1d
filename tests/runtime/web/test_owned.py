"""Variables, connections and pools that belong to a project: who manages and who is given them."""

import pytest

from runtime import Runtime
from runtime.cli import main
from runtime.errors import InvalidInput, NotFound
from runtime.sdk import DAG, BaseOperator, Connection, Variable, task
from runtime.triggers import BaseTrigger, TriggerEvent
from tests.runtime.loading.support import write
from tests.runtime.web.support import PATIENCE, connect, open_site
from tests.support import eventually


def reader(project, **options):
    with DAG(project, project=project) as dag:

        @task(**options)
        async def read():
            await Variable.aset("made", project)
            await Variable.aset("counter", project)
            names = "region", "only_sales"
            return [(await Connection.aget("db")).host, *(Variable.get(n, None) for n in names)]

        read()
    return dag


async def fill(rt):
    for project in None, "sales":
        await rt.set_variable("region", project or "shared", project=project)
        await rt.set_connection("db", f"postgres://{project or 'shared'}", project=project)
    await rt.set_variable("only_sales", "yes", project="sales")
    await rt.set_variable("counter", "0")


async def result(rt, dag_id, task_id="read"):
    run = await (await rt.trigger(dag_id)).wait(PATIENCE)
    assert run.state == "success", await run.log(task_id)
    return await run.xcom(task_id)


async def operator_of(site, project):
    made = await site.rt.create_token(project, "operator", projects=[project])
    return connect(f"{site.url}/api/v1", made)


async def test_a_task_gets_its_projects_own_and_else_the_shared(db):
    async with open_site(db, [reader(name) for name in ("sales", "finance", "default")]) as site:
        rt = site.rt
        await fill(rt)
        assert await result(rt, "sales") == ["sales", "sales", "yes"]
        assert await result(rt, "finance") == ["shared", "shared", None]
        assert await rt.get_variable("counter") == "finance"
        for project in "sales", "finance":
            assert await rt.get_variable("made", project=project) == project
        with pytest.raises(NotFound, match="The project 'sales' has one"):
            await rt.get_variable("made")
        await result(rt, "default")
        assert await rt.get_variable("made") == "default"
        await rt.delete_variable("region", project="sales")
        assert await result(rt, "sales") == ["sales", "shared", "yes"]


class Looks(BaseTrigger):
    async def run(self):
        yield TriggerEvent((await Connection.aget("db")).host)


class Defers(BaseOperator):
    async def execute(self, context):
        self.defer(trigger=Looks(), method_name="finish")

    async def finish(self, context, event):
        return event


async def test_so_do_its_triggers_and_callbacks(sqlite_db):
    told = []

    def tell(context):
        told.append(Variable.get("region"))

    dags = [DAG(name, project=name, on_success_callback=tell) for name in ("sales", "finance")]
    for dag in dags:
        Defers(task_id="read", dag=dag, on_success_callback=tell)
    async with Runtime(sqlite_db, dags) as rt:
        await fill(rt)
        for dag_id, expected in ("sales", "sales"), ("finance", "shared"):
            told.clear()
            assert await result(rt, dag_id) == expected
            await eventually(lambda: len(told) == 2)
            assert told == [expected, expected]


FILE = """
import subprocess
from airflow import DAG
from airflow.decorators import task
from airflow.models import Connection, Variable
from airflow.utils.session import create_session

AT_IMPORT = Variable.get("region")

for project in "sales", "finance":
    with DAG(project, project=project, schedule=None):
        @task
        def read():
            with create_session() as session:
                rows = sorted((each.key, each.val) for each in session.query(Variable))
                hosts = [each.host for each in session.query(Connection)]
            listed = subprocess.check_output(["airflow", "variables", "list", "-o", "plain"])
            return [AT_IMPORT, Variable.get("region"), dict(rows), hosts, listed.decode().split()]
        read()
"""


@pytest.mark.slow
async def test_so_it_is_in_a_process_for_airflows_tables_and_its_command(sqlite_db, tmp_path):
    async with Runtime(sqlite_db, []) as rt:
        await fill(rt)
    async with Runtime(sqlite_db, [write(tmp_path / "dags" / "d.py", FILE)], airflow=2) as rt:
        await rt.loaded()
        own = {"counter": "0", "only_sales": "yes", "region": "sales"}
        assert await result(rt, "sales") == ["shared", "sales", own, ["sales"], ["key", *own]]
        rest = {"counter": "0", "region": "shared"}
        assert await result(rt, "finance") == ["shared", "shared", rest, ["shared"], ["key", *rest]]


@pytest.mark.parametrize(
    ("kind", "name", "fields"),
    [("variables", "region", {"value": "new"}), ("connections", "db", {"host": "new"})],
)
async def test_a_projects_operators_manage_its_own_and_no_others(site, kind, name, fields):
    await fill(site.rt)
    path = f"/{kind}/{name}"
    async with await operator_of(site, "finance") as http:
        assert (await http.get(f"/{kind}")).json()["items"] == []
        for other in {}, {"project": "sales"}:
            assert (await http.get(path, params=other)).status_code == 403
            assert (await http.put(path, json=fields | other)).status_code == 403
            assert (await http.delete(path, params=other)).status_code == 403
        assert (await http.get(f"/{kind}", params={"project": "sales"})).status_code == 403
        own = {"project": "finance"}
        assert "sales" not in (await http.get(path, params=own)).text
        assert (await http.put(path, json=fields | own | {"revision": ""})).status_code == 204
        (shown,) = (await http.get(f"/{kind}")).json()["items"]
        assert (fields | own).items() <= shown.items()
        airflows = (await http.get(f"{site.url}/airflow/api/v2{path}")).json()
        assert (fields | {"team_name": "finance"}).items() <= airflows.items()

        patch = await http.patch(f"{site.url}/airflow/api/v2{path}", json={"description": "new"})
        assert patch.json()["description"] == "new"
        (shown,) = (await http.get(f"/{kind}")).json()["items"]

        owners, page = [], {"next": ""}
        while page["next"] is not None:
            page = await site.get(f"/{kind}", limit=1, search=name, after=page["next"])
            owners += [each["project"] for each in page["items"]]
        assert owners == [None, "finance", "sales"]
        gone = await http.delete(path, params=own | {"revision": shown["revision"]})
        assert gone.status_code == 204
    assert "new" not in str(await site.get(f"/{kind}"))
    assert (await site.http.put(path, json=fields | {"project": ""})).status_code == 400


async def test_a_projects_pool_is_managed_by_its_operators(site):
    await site.rt.set_pool("shared", 1)
    await site.rt.set_pool("theirs", 1, project="sales")
    async with await operator_of(site, "finance") as http:

        async def put(name, **fields):
            return (await http.put(f"/pools/{name}", json={"slots": 2} | fields)).status_code

        assert await put("ours") == await put("ours", project="sales") == 403
        assert await put("ours", project="finance") == await put("ours", slots=3) == 204
        assert await put("ours", project=None) == await put("shared", project="finance") == 403
        assert await put("theirs", project="finance") == 409
        assert await put("default_pool", project="finance") == 400
        pools = [(p["name"], p["slots"], p["project"]) for p in (await http.get("/pools")).json()]
        assert pools == [("ours", 3, "finance"), ("shared", 1, None)]
        for name, status in {"theirs": 404, "shared": 403, "ours": 204}.items():
            assert (await http.delete(f"/pools/{name}")).status_code == status
    assert [pool.name for pool in await site.rt.list_pools()] == ["shared", "theirs"]


async def test_a_task_waits_at_another_projects_pool_and_says_why(sqlite_db):
    async with Runtime(sqlite_db, [reader(name, pool="gpu") for name in ("sales", "ml")]) as rt:
        await fill(rt)
        await rt.set_pool("gpu", 1, project="ml")
        run = await rt.trigger("sales")
        assert await result(rt, "ml")

        async def is_explained():
            return "the pool 'gpu', which is only for another project's tasks" in await run.why()

        await eventually(is_explained)
        await rt.update_pool("gpu", 2)
        assert await is_explained()
        await rt.update_pool("gpu", 2, project="")
        assert (await run.wait(PATIENCE)).state == "success"
        with pytest.raises(InvalidInput, match="cannot be a project"):
            await rt.set_pool("gpu", 1, project="two words")


async def test_a_pool_that_becomes_a_projects_counts_no_others_tasks(sqlite_db):
    async with Runtime(sqlite_db, [reader(name, pool="gpu") for name in ("sales", "ml")]) as rt:

        async def queues(count):
            return [pool.queued for pool in await rt.pool_usage()] == [count]

        for name in "sales", "ml":
            await rt.trigger(name)
        await eventually(lambda: queues(2))
        await rt.set_pool("gpu", 0, project="ml")
        await eventually(lambda: queues(1))


def test_the_command_exports_and_imports_by_project(sqlite_db, tmp_path, capsys):
    def said(*words):
        assert main([*map(str, words), "--db", sqlite_db]) in (0, None)
        return "".join(capsys.readouterr())

    said("variables", "set", "region", "north", "--project", "sales")
    said("connections", "add", "db", "postgres://north", "--project", "sales")
    for kind, name in ("variables", "region"), ("connections", "db"):
        shared = said(kind, "export")
        assert "north" not in shared and "--project: sales" in shared
        said(kind, "export", tmp_path / f"{kind}.json", "--project", "sales")
        said(kind, "import", tmp_path / f"{kind}.json", "--project", "finance")
        said(kind, "delete", name, "--project", "sales")
        assert "north" in said(kind, "get", name, "--project", "finance")
        assert "finance" in (listed := said(kind, "list")) and "sales" not in listed
    said("pools", "set", "gpu", 2, "--project", "ml")
    said("pools", "export", tmp_path / "pools.json")
    said("pools", "delete", "gpu")
    said("pools", "import", tmp_path / "pools.json")
    assert '"ml"' in said("pools", "get", "gpu", "--json")
