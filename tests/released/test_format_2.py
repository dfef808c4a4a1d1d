"""What format 2 added opens whole in this version, and its unfinished work resumes."""

from datetime import timedelta

import pytest

from runtime import Runtime
from runtime.testing import VirtualClock
from tests.released import contents, contents_2, stores
from tests.released.contents import SECRET_KEY, START
from tests.support import eventually


@pytest.fixture(params=[number for number in stores.FORMATS if number >= 2])
def restored(request, db):
    stores.restore(request.param, db)
    return db


def resumed(db, *more):
    clock = VirtualClock(START + timedelta(hours=2, seconds=2))
    dags = [*contents.dags(is_resumed=True), *contents_2.dags(is_resumed=True), *more]
    return Runtime(db, dags, clock=clock, secret_key=SECRET_KEY), clock


async def test_steps_keys_and_schedules_go_on(restored):
    rt, clock = resumed(restored)
    async with rt:
        await rt.loaded()
        await clock.advance(timedelta(hours=2))
        run = await (await rt.get_run("durable", "live")).wait()
        assert await run.xcom("talks") == (False, ["one", "two"], True)
        assert [value async for value in run.stream("talks")] == ["no such order"]
        assert await run.xcom("works") == (False, True, 7)
        assert await run.xcom("calls") == "from the child"
        assert len(await rt.list_runs("child")) == 1

        assert {each.run_id for each in await rt.list_runs("keyed", key="a")} == {"done", "later"}
        [scheduled] = await rt.list_runs("keyed", key="b")
        for run_id, conf in ("later", {"n": 1}), (scheduled.run_id, {"n": 2}):
            run = await (await rt.get_run("keyed", run_id)).wait()
            assert await run.xcom("greets") == conf


async def test_projects_notes_and_logs_are_as_they_were(restored):
    rt, _ = resumed(restored)
    async with rt:
        await rt.loaded()
        assert await rt.get_variable("unit", project="shop") == "lb"
        assert [pool.project for pool in await rt.list_pools() if pool.name == "till"] == ["shop"]
        assert [token.projects for token in await rt.list_tokens()] == [{"shop": "operator"}]
        run = await rt.get_run("keyed", "done")
        notes = run.details.user_note.text, (await run.task("greets")).user_note.text
        assert notes == ("Of the run.", "Of the task.")
        assert [hit.run_id for hit in await rt.search_logs("a line to find")] == ["done"]
        assert [each.run_id for each in (await rt.task_history("keyed", "greets")).runs] == ["done"]


async def test_partitions_and_what_is_stale_are_remembered(restored):
    async def is_repaired():
        return (await rt.get_backfill(repair.id)).state == "success"

    rt, clock = resumed(restored)
    async with rt:
        await rt.loaded()
        [orders] = await rt.list_freshness()
        assert orders.updated_at == START + timedelta(hours=2, seconds=1)
        assert await rt.why_partition("revenue", "tuesday") == "It waits for rates."
        assert [(run.dag_id, run.run_id) for run in (await rt.stale()).runs] == [("books", "day")]
        repair = await rt.repair()
        await eventually(is_repaired)
        assert (await rt.stale()).runs == []

        for key in "tuesday", "monday":  # The second is a correction.
            await rt.emit_asset_event("rates", partition_key=key)
        await clock.advance(0)
        keys = sorted(run.partition_key for run in await rt.list_runs("revenue"))
        assert keys == ["monday", "monday", "tuesday"]


async def test_a_live_run_keeps_the_files_of_its_version(restored, tmp_path):
    rt, _ = resumed(restored, contents_2.write_folder(tmp_path / "dags", "new"))
    async with rt:
        await rt.loaded()
        await rt.signal("open")
        old, new = await rt.get_run("versioned", "live"), await rt.trigger("versioned")
        for run, word in (old, "old"), (new, "new"):
            await run.wait()
            assert (await run.xcom("say"), await run.xcom("script")) == ((word, word), word)
