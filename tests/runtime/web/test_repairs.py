"""A repair over the API, across two projects."""

from runtime.sdk import DAG, EmptyOperator, ExternalTaskSensor
from tests.runtime.web.support import PATIENCE, connect, open_site


def chain():
    with DAG("orders", project="ingest") as orders:
        EmptyOperator(task_id="load")
    with DAG("books", project="finance") as books:
        ExternalTaskSensor(task_id="wait", external_dag_id="orders")
    with DAG("board", project="board") as board:
        ExternalTaskSensor(task_id="wait", external_dag_id="books")
    return [orders, books, board]


async def test_each_repairs_what_their_roles_allow_and_only_as_it_was_previewed(sqlite_db):
    async with open_site(sqlite_db, chain()) as site:
        rt = site.rt

        async def until_repaired(plan):
            await site.until(f"/backfills/{plan['id']}", lambda view: view["state"] == "success")

        for dag_id in ("orders", "books", "board"):
            await (await rt.trigger(dag_id, run_id="jan", logical_date="2025-01-31")).wait(PATIENCE)
        before = await site.post("/lineage/repair", dry_run=True)
        await rt.clear("orders", "jan")
        await (await rt.get_run("orders", "jan")).wait(PATIENCE)
        late = await site.http.post("/lineage/repair", json={"revision": before["revision"]})
        assert late.status_code == 412

        token = await rt.create_token("bo", "operator", projects=["finance"])
        async with connect(f"{site.url}/api/v1", token) as http:
            seen = await http.get("/lineage/stale")
            assert seen.json()["total"] == 1 and "orders" not in seen.text
            plan = (await http.post("/lineage/repair", json={})).json()
        assert [run["dag_id"] for run in plan["runs"]] == ["books"]
        await until_repaired(plan)

        (run,) = (await site.get("/dags/board/runs/jan/stale"))["runs"]
        assert run["reasons"] == ["It consumed run jan of books, which has been done again since."]
        await until_repaired(await site.post("/lineage/repair", target="project:board"))
        assert (await site.get("/lineage/stale"))["total"] == 0
