"""Cancel, clear, mark, pause, delete and the listings, from the leader and from other processes."""

import asyncio
from datetime import timedelta

import pytest

from runtime import Client, Conflict, InvalidInput, NotFound, RunFailed
from runtime.sdk import DAG, ApprovalOperator, EmptyOperator, TaskGroup, task
from tests.runtime.engine.helpers import Gate, history, reaches, states
from tests.support import eventually


def line(broken):
    """a >> b >> c, where the tasks in `broken` fail."""

    @task
    async def step(ti=None):
        if ti.task_id in broken:
            raise ValueError(ti.task_id)
        return ti.try_number

    with DAG("line", tags=["x"]) as pipeline:
        a, b, c = (step.override(task_id=name)() for name in "abc")
        a >> b >> c
    return pipeline


@pytest.fixture(params=["leader", "client"])
async def through(request, db, clock):
    """Gives the runtime itself, or a client beside it."""
    async with Client(db, clock=clock) as client:
        yield lambda rt: rt if request.param == "leader" else client


async def test_clear_runs_again_what_is_chosen_and_keeps_the_history(start, through):
    broken = {"b"}
    async with start(line(broken)) as rt:
        ops = through(rt)
        run = await (await ops.trigger("line", run_id="r")).wait()
        preview = await ops.clear("line", "r", only_failed=True, dry_run=True)
        assert [(t.task_id, t.state) for t in preview] == [
            ("b", "failed"),
            ("c", "upstream_failed"),
        ]
        assert (await run.refresh()).state == "failed"
        broken.clear()
        assert await ops.acting_as("ada").clear("line", "r", "b", downstream=True) == preview
        await run.result()
        assert [await run.xcom(name) for name in "abc"] == [1, 2, 1]
        assert await history(run, "b") == ["failed", "success"]
        assert run.details.error is None
        await ops.clear("line", "r", "b", upstream=True)
        await run.result()
        assert [await run.xcom(name) for name in "abc"] == [2, 3, 1]
        trail = [(entry.action, entry.actor == "ada") for entry in await ops.list_audit("line")]
        assert trail == [("clear", False), ("clear", True), ("trigger", False)]
        with pytest.raises(NotFound, match="no task or group 'bb'"):
            await ops.clear("line", "r", "bb")
        with pytest.raises(InvalidInput, match="which runs"):
            await ops.clear("line")


async def test_clear_takes_a_span_of_dates(start):
    async with start(line(set())) as rt:
        runs = [await rt.trigger("line", logical_date=f"2029-05-0{day}") for day in (1, 2, 3)]
        for run in runs:
            await run.wait()
        await rt.clear("line", task_ids="c", since="2029-05-02", until="2029-05-03")
        assert [await (await run.wait()).xcom("c") for run in runs] == [1, 2, 2]


async def test_clearing_a_running_task_lets_its_clean_up_finish_first(start):
    clean_up, beside, events = Gate(), Gate(), []

    @task
    async def work(ti=None):
        events.append(ti.try_number)
        if ti.try_number == 1:
            try:
                await asyncio.Event().wait()
            finally:
                await clean_up()
                events.append("cleaned")

    with DAG("d") as pipeline:
        work()
        beside.task("beside")
    async with start(pipeline) as rt:
        run = await rt.trigger("d")
        await beside.holds(1)
        await rt.clear("d", run.run_id, "work")
        await clean_up.holds(1)
        clean_up.open()
        beside.open()
        await run.result()
        assert await history(run, "work") == ["cancelled", "success"]
        assert await history(run, "beside") == ["success"]
    assert events == [1, "cleaned", 2]


async def test_a_cleared_map_finds_its_new_length_and_one_index_can_be_cleared(start):
    items = [[1, 2, 3], [7]]

    @task
    async def source():
        return items.pop(0)

    @task
    async def each(x, ti=None):
        return x, ti.try_number

    with DAG("d") as pipeline, TaskGroup("g"):
        each.expand(x=source())
    async with start(pipeline) as rt:
        run = await (await rt.trigger("d")).wait()
        await rt.clear("d", run.run_id, "g.each", map_index=1)
        assert await (await run.wait()).xcom("g.each") == [(1, 1), (2, 2), (3, 1)]
        await rt.clear("d", run.run_id, "g")
        assert await (await run.wait()).xcom("g.each") == [(7, 2)]
        assert await states(run) == {"g.source": "success", "g.each": ["success"]}


async def test_marking_a_success_frees_what_it_blocked(start, through):
    async with start(line({"b"})) as rt:
        ops = through(rt)
        run = await (await ops.trigger("line", run_id="r")).wait()
        await ops.mark("line", "r", "b", "success")
        await run.result()
        assert await history(run, "b") == ["failed"]
        assert "Marked success" in (await run.task("b")).note
        await ops.mark("line", "r", "c", "failed")
        with pytest.raises(RunFailed, match="at task 'c'"):
            await run.result()


async def test_cancel_stops_running_waiting_and_queued_work(start, through):
    gate = Gate()

    @task.sensor(poke_interval=60)
    async def never():
        return False

    with DAG("d", max_active_runs=1) as pipeline:
        [gate.task("work"), never()] >> EmptyOperator(task_id="after")
    async with start(pipeline) as rt:
        ops = through(rt)
        run, queued = await ops.trigger("d"), await ops.trigger("d")
        await reaches(run, "never", "up_for_reschedule")
        assert "max_active_runs is 1" in await queued.why()
        assert "'work'" in await run.why("after")
        await queued.cancel()
        await run.cancel()
        await gate.holds(0)
        assert (await run.wait()).state == queued.state == "cancelled"
        assert set((await states(run)).values()) == {"cancelled"}
        assert set((await states(queued)).values()) == {"none"}
        gate.open()
        await ops.clear("d", queued.run_id)
        await reaches(queued, "work", "success")


async def test_with_no_leader_commands_apply_and_their_work_waits(start, db, clock):
    broken = {"a"}
    async with start(line(broken)) as rt:
        await (await rt.trigger("line", run_id="old")).wait()
    broken.clear()
    async with Client(db, clock=clock) as client:
        new, dropped = await client.trigger("line"), await client.trigger("line")
        await client.clear("line", "old")
        await dropped.cancel()
        await client.pause("line")
        assert (new.state, dropped.state) == ("queued", "cancelled")
        assert "scheduler" in await new.why()
        assert await client.leader() is None
        async with start(line(broken)):
            for run in new, await client.get_run("line", "old"):
                await run.result()
            assert (await client.get_dag("line")).paused


async def test_a_run_of_a_dag_that_the_leader_lacks_waits_and_says_why(start):
    old, new = start(), start(line(set()))
    async with old, new:
        assert old.is_leader and not new.is_leader
        run = await new.trigger("line")
        assert "which the leader does not have" in await run.why()
        await old.stop()
        await run.result()


async def test_delete_removes_a_dag_and_its_history_but_not_under_a_live_run(start, through):
    gate = Gate()
    with DAG("d") as pipeline:
        gate.task("work")
    async with start(pipeline) as rt:
        ops = through(rt)
        run = await ops.trigger("d")
        with pytest.raises(Conflict, match="under way"):
            await ops.delete_dag("d")
        gate.open()
        await run.wait()
        await ops.delete_dag("d")
        assert not await ops.list_dags() and not await ops.list_runs()
        with pytest.raises(NotFound):
            await ops.trigger("d")
    async with start(pipeline) as rt:
        assert (await rt.get_dag("d")).version == 1


async def collect(listing, **filters):
    found, after = [], None
    while True:
        page = await listing(limit=2, after=after, **filters)
        found += page.items
        if (after := page.next) is None:
            return found


async def test_listings_page_and_filter(start):
    gate = Gate()

    @task
    async def each(x):
        await gate()

    with DAG("wide", max_active_tasks=2) as wide:
        each.expand(x=list(range(5))) >> EmptyOperator(task_id="z")
    async with start(line({"c"}), wide) as rt:
        for number in range(5):
            await (await rt.trigger("line", run_id=str(number))).wait()
        run = await rt.trigger("wide")
        await gate.holds(2)
        assert [r.run_id for r in await collect(rt.list_runs, state="failed")] == list("43210")
        assert [r.dag_id for r in await collect(rt.list_runs, state="running")] == ["wide"]
        assert [d.dag_id for d in await collect(rt.list_dags, tag="x")] == ["line"]
        assert not await rt.list_dags(search="%")
        listed = [(t.map_index, t.state) for t in await collect(run.list_tasks)]
        assert listed == [*enumerate(["running"] * 2 + ["none"] * 3), (-1, "none")]
        assert len(await collect(run.list_tasks, state="none")) == 4
        assert len(await collect(run.list_tasks, state="running")) == 2
        assert len(await collect((await rt.get_run("line", "0")).list_xcoms)) == 2
        with pytest.raises(InvalidInput, match="page marker"):
            await rt.list_runs(after="x")


async def test_retention_deletes_old_runs_as_time_passes(start, clock):
    async def remaining():
        await clock.advance(3600)
        return [run.run_id for run in await rt.list_runs()]

    async def only_the_new_one_is_left():
        return await remaining() == ["new"]

    async with start(line(set()), retention_days=30) as rt:
        await (await rt.trigger("line", run_id="old")).wait()
        await clock.advance(timedelta(days=29))
        await (await rt.trigger("line", run_id="new")).wait()
        assert await remaining() == ["new", "old"]
        await clock.advance(timedelta(days=1))
        await eventually(only_the_new_one_is_left, interval=0.1)


async def test_a_secret_in_conf_is_masked_in_the_log_the_error_and_the_listing(start):
    @task
    async def leak(dag_run=None):
        raise ValueError(dag_run.conf["api_key"])

    with DAG("d") as pipeline:
        leak()
    async with start(pipeline) as rt:
        run = await (await rt.trigger("d", conf={"api_key": "only-in-this-conf"})).wait()
        shown = repr((await run.log("leak"), await run.tasks(), await rt.list_runs()))
        assert "ValueError: ***" in shown and "only-in-this-conf" not in shown


async def test_a_cleared_approval_asks_again(start):
    with DAG("d") as pipeline:
        ApprovalOperator(task_id="review", subject="Ship?") >> EmptyOperator(task_id="ship")
    async with start(pipeline) as rt:
        run = await rt.trigger("d", run_id="r")
        for approved, outcome in (False, "skipped"), (True, "success"):
            await reaches(run, "review", "deferred")
            await rt.acting_as("ada").decide("d", "r", "review", approved)
            assert (await (await run.wait()).task("ship")).state == outcome
            assert (await run.xcom("review"))["by"] == "ada"
            with pytest.raises(Conflict, match="not waiting for an approval"):
                await rt.decide("d", "r", "review", True)
            await rt.clear("d", "r")


async def test_the_first_decision_stands_with_or_without_a_scheduler(start, db):
    with DAG("d") as pipeline:
        ApprovalOperator(task_id="review", subject="Ship?") >> EmptyOperator(task_id="ship")

    async def reject_and_approve(rt, run_id):
        answers = [("ada", False), ("bob", True)]
        tries = [rt.acting_as(by).decide("d", run_id, "review", yes) for by, yes in answers]
        ends = await asyncio.gather(*tries, return_exceptions=True)
        assert {type(end) for end in ends} == {type(None), Conflict}
        return answers[ends.index(None)][0]

    async with start(pipeline) as rt:
        for run_id in "live", "later":
            await reaches(await rt.trigger("d", run_id=run_id), "review", "deferred")
        winners = {"live": await reject_and_approve(rt, "live")}
    async with Client(db) as client:
        winners["later"] = await reject_and_approve(client, "later")
    async with start(pipeline) as rt:
        for run_id, winner in winners.items():
            run = await (await rt.get_run("d", run_id)).wait(timedelta(seconds=30))
            assert (await run.xcom("review"))["by"] == winner


async def test_a_confs_secret_is_hidden_in_an_approval_and_in_listed_values(start):
    @task
    async def header(params=None):
        return f"Bearer {params['api_token']}"

    with DAG("d") as pipeline:
        question = {"subject": "Use {{ params.api_token }}?", "body": "{{ dag_run.conf }}"}
        header() >> ApprovalOperator(task_id="review", **question)
    async with start(pipeline) as rt:
        run = await rt.trigger("d", conf={"api_token": "of-this-conf"})
        await reaches(run, "review", "deferred")
        (waiting,) = await rt.list_waiting()
        assert (waiting.subject, waiting.body) == ("Use ***?", "{'api_token': '***'}")
        assert [xcom.value for xcom in await run.list_xcoms()] == ["Bearer ***"]
        assert await run.xcom("header") == "Bearer of-this-conf"


async def test_a_cancelled_run_stays_cancelled_until_all_of_it_is_redone(start):
    gate = Gate()
    with DAG("d") as pipeline:
        gate.task("a") >> EmptyOperator(task_id="b")
    async with start(pipeline) as rt:
        run = await rt.trigger("d", run_id="r")
        await gate.holds(1)
        await run.cancel()
        await rt.mark("d", "r", "a", "success")
        assert (await run.wait()).state == "cancelled"
        await rt.mark("d", "r", "a", "failed")
        assert (await run.wait()).state == "failed"
        gate.open()
        await rt.clear("d", "r")
        assert (await run.wait()).state == "success"


@pytest.mark.parametrize(
    ("task_id", "index", "remedy"),
    [("each", 3, "from 0 to 2"), ("each", -1, "from 0 to 2"), ("plain", 0, "Leave it out")],
)
async def test_a_map_index_that_a_task_lacks_is_refused(start, task_id, index, remedy):
    @task
    async def each(x): ...

    with DAG("d") as pipeline:
        each.expand(x=[1, 2, 3]), EmptyOperator(task_id="plain")
    async with start(pipeline) as rt:
        await (await rt.trigger("d", run_id="r")).wait()
        with pytest.raises(NotFound, match=remedy):
            await rt.clear("d", "r", task_id, map_index=index)
        with pytest.raises(NotFound, match=remedy):
            await rt.mark("d", "r", task_id, "failed", map_index=index)
