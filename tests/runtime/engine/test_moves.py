"""A clear or an upgrade moves a run to the newest version, graph and code together."""

import pytest

from runtime import Client
from runtime.commands.revisions import revision_of
from runtime.errors import Changed, Conflict
from runtime.sdk import DAG, Param, SignalSensor, task, task_group
from tests.runtime.engine.helpers import Gate, history, reaches, states


def step(task_id, value=None, **options):
    async def body(*inputs):
        assert value != "broken"
        return list(inputs) if value is None else value

    return task(body, task_id=task_id, **options)


def first():
    with DAG("flow") as dag:
        step("report")(step("load", "broken")(step("extract", [1, 2])()))
    return dag


def second():
    with DAG("flow") as dag:
        step("report")(step("store")(step("extract", [3])(), step("rate", 7)()))
    return dag


def waiting(*names, **options):
    with DAG("flow") as dag:
        go = SignalSensor(task_id="go", name="go")
        for name in names:
            step(name, name, **options)() >> go
    return dag


async def failed(start):
    async with start(first()) as rt:
        assert (await (await rt.trigger("flow", run_id="a")).wait(60)).state == "failed"


async def test_a_clear_says_what_its_move_does_and_does_that(start):
    await failed(start)
    async with start(second()) as rt:
        run = await rt.get_run("flow", "a")
        preview = await rt.clear("flow", "a", "load", downstream=True, dry_run=True)
        [move] = preview.moves
        assert (move.from_version, move.to_version, move.kept) == (1, 2, {"extract": 1})
        assert (sorted(move.added), move.removed) == (["rate", "store"], ["load"])
        assert (await run.refresh()).details.version == 1
        await rt.clear("flow", "a", "load", downstream=True, revision=preview.revision)
        assert (await run.wait(60)).state == "success" and run.details.version == 2
        assert await run.xcom("report") == [[[1, 2], 7]]
        assert "load" not in await states(run)
        assert len((await rt.run_summary("flow", "a")).tasks) == 4
        assert "from version 1 to 2" in (await rt.list_audit())[0].detail
    async with start(first()) as rt:  # A rollback brings the task back, and its tries go on.
        [move] = (await rt.clear("flow", "a", "report")).moves
        assert (move.to_version, move.kept) == (3, {"extract": 1})
        run = await (await rt.get_run("flow", "a")).wait(60)
        assert await history(run, "load") == ["failed", "failed"]


async def test_a_clear_is_refused_if_a_deploy_came_after_its_preview(start, db):
    await failed(start)
    async with Client(db) as client:
        preview = await client.clear("flow", "a", dry_run=True)
        assert preview.moves == []
    async with start(second()) as rt:
        with pytest.raises(Changed):
            await rt.clear("flow", "a", revision=preview.revision)
        assert (await rt.clear("flow", "a", keep_version=True, dry_run=True)).moves == []
        with pytest.raises(Conflict, match="has ended"):
            await rt.upgrade("flow", "a")


async def test_an_upgrade_with_no_scheduler_clears_nothing(start, db):
    async with start(waiting("old", "same")) as rt:
        await reaches(await rt.trigger("flow", run_id="a"), "go", "deferred")
    async with start(waiting("new", "same")):
        pass
    async with Client(db) as client:
        preview = await client.upgrade("flow", "a", dry_run=True)
        assert (preview.added, preview.removed, preview.restarted) == (["new"], ["old"], ["go"])
        with pytest.raises(Changed):
            await client.upgrade("flow", "a", revision="0")
        assert await client.upgrade("flow", "a", revision=revision_of(preview)) == preview
        assert (await client.upgrade("flow", "a")).from_version == 2
    async with start(waiting("new", "same")) as rt:
        await rt.signal("go", dag_id="flow", run_id="a")
        run = await (await rt.get_run("flow", "a")).wait(60)
        assert await states(run) == dict.fromkeys(["new", "same", "go"], "success")
        assert await history(run, "same") == ["success"]
        assert "old" not in {each.task_id for each in await run.list_xcoms()}


def fanning(is_mapped):
    with DAG("flow") as dag:

        @task
        async def double(value):
            return value * 2

        @task.branch
        async def choose():
            return "go"

        items, go = step("items", [1, 2])(), SignalSensor(task_id="go", name="go")
        doubled = double.expand(value=items) if is_mapped else double(items)
        others = [step(name)() for name in ["left", "right"][: 1 + is_mapped]]
        doubled >> choose() >> [go, *others]
    return dag


@pytest.mark.parametrize("is_mapped", [True, False])
async def test_a_task_that_is_mapped_anew_starts_again_and_a_branch_keeps_its_choice(
    start, is_mapped
):
    async with start(fanning(not is_mapped)) as rt:
        await reaches(await rt.trigger("flow", run_id="a"), "go", "deferred")
    async with start(fanning(is_mapped)) as rt:
        assert (await rt.upgrade("flow", "a")).restarted == ["double"]
        await rt.signal("go", dag_id="flow", run_id="a")
        run = await (await rt.get_run("flow", "a")).wait(60)
        assert await run.xcom("double") == ([2, 4] if is_mapped else [1, 2, 1, 2])
        assert await history(run, "items") == ["success"]
        assert (await states(run)).get("right") == ("skipped" if is_mapped else None)


async def test_an_upgrade_lets_a_cancelled_run_go_on_stopping(start):
    gate = Gate()

    def with_teardown(*names):
        with waiting(*names) as dag:
            setup, teardown = step("setup")().as_setup(), gate.task("tidy").as_teardown()
            setup >> dag.get_task("go") >> teardown
            setup >> teardown
        return dag

    async with start(with_teardown()) as rt:
        await reaches(run := await rt.trigger("flow", run_id="a"), "go", "deferred")
        await run.cancel()
        await gate.holds(1)
    async with start(with_teardown("new")) as rt:
        await rt.upgrade("flow", "a")
        gate.open()
        run = await (await rt.get_run("flow", "a")).wait(60)
        assert run.state == "cancelled" and (await states(run))["new"] == "cancelled"
        assert (await states(run))["tidy"] == "success"


def sized(**params):
    with DAG("flow", schedule="@daily", is_paused_upon_creation=True, params=params) as dag:
        SignalSensor(task_id="go", name="go")
    return dag


async def test_no_run_moves_if_the_new_params_refuse_the_conf_of_one(start):
    span = {"since": "2029-01-01", "until": "2029-01-02"}
    async with start(sized(size=1)) as rt:
        for run_id, date, size in (("fits", "2029-01-01", 2), ("big", "2029-01-02", 50)):
            run = await rt.trigger("flow", run_id=run_id, logical_date=date, conf={"size": size})
            await reaches(run, "go", "deferred")
    async with start(sized(size=Param(1, type="integer", maximum=10))) as rt:
        refusal = "'big'.* version 2.*'size'.*Nothing was changed"
        for dry_run in (True, False):
            with pytest.raises(Conflict, match=refusal):
                await rt.upgrade("flow", "big", dry_run=dry_run)
            with pytest.raises(Conflict, match=refusal):
                await rt.clear("flow", "big", dry_run=dry_run)
        with pytest.raises(Conflict, match=f"1 of 2 runs.*{refusal}"):
            await rt.clear("flow", **span)
        [refused] = (await rt.clear("flow", **span, dry_run=True)).refused
        assert refused.run_id == "big" and "'size'" in refused.reason
        assert [run.version for run in await rt.list_runs("flow")] == [1, 1]
        assert await rt.clear("flow", "big", keep_version=True, cascade=True)
        assert (await rt.upgrade("flow", "fits")).to_version == 2
        await rt.signal("go")
        await (await rt.get_run("flow", "big")).wait(60)
        with pytest.raises(Conflict, match=refusal):
            await rt.backfill("flow", **span, redo="all")
        assert not await rt.list_backfills()
        await rt.backfill("flow", **span, redo="all", conf={"size": 3})
        assert (await rt.get_run("flow", "big")).details.version == 2


def over(items):
    with DAG("flow") as dag:

        @task
        async def load(item):
            assert item != "broken"
            return item

        SignalSensor(task_id="go", name="go")
        load.expand(item=items) >> step("report")()
    return dag


@pytest.mark.parametrize("items", [["a", "c"], ["a", "b", "c", "d"]])
@pytest.mark.parametrize("upgrades", [True, False])
async def test_failed_indexes_are_not_redone_with_the_items_of_another_list(start, items, upgrades):
    async with start(over(["a", "broken", "c"])) as rt:
        await reaches(await rt.trigger("flow", run_id="a"), "report", "upstream_failed")
    async with start(over(items)) as rt:
        if upgrades:
            await rt.upgrade("flow", "a")
        await rt.clear("flow", "a", only_failed=True)
        await rt.signal("go", dag_id="flow", run_id="a")
        run = await (await rt.get_run("flow", "a")).wait(60)
        assert await run.xcom("load") == items


async def test_a_finished_task_follows_another_list_only_once_an_index_is_cleared(start):
    async with start(over(["a", "b", "c"])) as rt:
        await reaches(await rt.trigger("flow", run_id="a"), "report", "success")
    async with start(over(["b", "c"])) as rt:
        assert (await rt.upgrade("flow", "a", dry_run=True)).restarted == []
        [move] = (await rt.clear("flow", "a", "load", map_index=0)).moves
        assert move.restarted == ["load"]
        await rt.signal("go", dag_id="flow", run_id="a")
        run = await (await rt.get_run("flow", "a")).wait(60)
        assert await run.xcom("load") == ["b", "c"]


def grouped(items):
    with DAG("flow") as dag:
        go = SignalSensor(task_id="go", name="go")

        @task_group
        def each(item):
            read = step("read")(item)
            read >> go >> step("pair")(item, read)

        each.expand(item=items)
    return dag


async def test_a_mapped_group_that_is_half_done_follows_another_list_as_a_whole(start):
    async with start(grouped(["a"])) as rt:
        await reaches(await rt.trigger("flow", run_id="a"), "go", "deferred")
    async with start(grouped(["b", "a"])) as rt:
        await rt.upgrade("flow", "a")
        await rt.signal("go", dag_id="flow", run_id="a")
        run = await (await rt.get_run("flow", "a")).wait(60)
        assert await run.xcom("each.pair") == [["b", ["b"]], ["a", ["a"]]]
