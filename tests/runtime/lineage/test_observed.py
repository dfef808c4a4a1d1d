"""The assets that a task chooses as it runs are in lineage once it has succeeded."""

from runtime import Runtime
from runtime.sdk import DAG, Asset, AssetAlias, task

TABLES = AssetAlias("tables")


def build(retries=0, task_id="model"):
    with DAG("build") as dag:

        @task(task_id=task_id, outlets=[TABLES], retries=retries)
        async def model(outlet_events, dag_run):
            for name in dag_run.conf["tables"]:
                outlet_events[TABLES].add(Asset(f"db://{name}"))

        model()
    return dag


async def run(rt, *tables):
    await (await rt.trigger("build", conf={"tables": list(tables)})).wait()


async def tables(rt):
    return [uri for uri in (await rt.impact("build")).assets if uri.startswith("db://")]


async def test_they_follow_the_last_success_and_outlast_deploys_and_rebuilds(db):
    report = DAG("report", schedule=Asset("db://b"))
    async with Runtime(db, [build(), report]) as rt:
        await rt.loaded()
        assert await tables(rt) == []
        await run(rt, "a", "b")
        assert await tables(rt) == ["db://a", "db://b"]
        assert "build.model" in [node.id for node in (await rt.upstream("report")).nodes]
        await run(rt, "b", "c")
        assert await tables(rt) == ["db://b", "db://c"]
    async with Runtime(db, [build(retries=1), report]) as rt:
        await rt.loaded()
        assert await tables(rt) == ["db://b", "db://c"]
        await run(rt, "c", "d")
        assert (await rt.rebuild_lineage()).changed_dags == 0
        assert await tables(rt) == ["db://c", "db://d"]
        assert "db://b" in (await rt.impact("build", as_of=1)).assets
    async with Runtime(db, [build(task_id="other"), report]) as rt:
        await rt.loaded()
        assert await tables(rt) == []
        assert (await rt.rebuild_lineage()).changed_dags == 0
