"""What each released format stored opens whole in this version, and its unfinished work resumes."""

import hashlib
from datetime import timedelta

import pytest

from runtime import Client, Runtime
from runtime.stores.signing import signing_key
from runtime.testing import VirtualClock
from tests.released import stores
from tests.released.contents import SECRET_KEY, START, VALUES, dags
from tests.runtime.engine.helpers import history, states
from tests.support import eventually
from tests.support.postgres import execute


@pytest.fixture(params=stores.FORMATS)
def restored(request, db):
    stores.restore(request.param, db)
    return db


@pytest.mark.parametrize("number", stores.DIGESTS)
@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_released_store_is_never_written_again(number, kind):
    with pytest.raises(SystemExit, match="is released"):
        stores.keep(number, kind, b"")
    stored = stores.file_of(number, kind).read_bytes()
    assert hashlib.sha256(stored).hexdigest() == stores.DIGESTS[number][kind]


async def test_a_released_store_opens_whole_and_resumes(restored):
    clock = VirtualClock(START + timedelta(hours=2, seconds=2))
    async with Runtime(restored, dags(is_resumed=True), clock=clock, secret_key=SECRET_KEY) as rt:
        await eventually(lambda: rt.is_leader)
        names = "finished", "live", "queued"
        finished, live, queued = [await rt.get_run("everything", name) for name in names]
        assert (finished.state, finished.conf, queued.state) == ("success", {"n": (1, 2)}, "queued")
        stored = await finished.xcom("values")
        assert [(type(v), repr(v)) for v in stored] == [(type(v), repr(v)) for v in VALUES]
        assert await history(finished, "checking") == ["success", "success"]
        before_the_clear = START + timedelta(hours=2, seconds=0.5)
        then = await rt.cause("everything", "finished", as_of=before_the_clear)
        assert then.steps[0].state == "success"
        assert (await rt.get_connection("shop")).password == "pass"
        audit = [entry for entry in await rt.list_audit() if entry.dag_id != "child"]
        assert {entry.actor for entry in audit} == {"fixture"}
        assert "AssertionError" in await live.log("retrying", try_number=1)
        waiting = await states(live)
        assert [waiting[name] for name in ("retrying", "signalled", "timed")] == [
            "up_for_retry",
            "deferred",
            "deferred",
        ]

        await rt.signal("go", "late")
        await rt.emit_asset_event("s3://fixture/right")
        await eventually(lambda: live.xcom("signalled"))
        await clock.advance(timedelta(hours=2))
        for run in live, queued:
            await run.result()
            assert await run.xcom("running") == [(0, "kg"), (1, "kg"), (2, "kg")]
        assert await history(live, "running", 0) == ["success"]
        assert await history(live, "running", 1) == ["interrupted", "success"]
        assert await live.xcom("values", "reported")
        assert [run.state for run in await rt.list_runs("hourly")] == ["success"] * 4
        assert [run.state for run in await rt.list_runs("consumer")] == ["success"]


@pytest.mark.parametrize("signed", [False, True])
async def test_postgres_that_never_had_a_key_opens_and_goes_on_without(
    postgres_db, monkeypatch, signed
):
    monkeypatch.delenv("RUNTIME_SECRET_KEY")
    stores.restore(1, postgres_db)
    execute(postgres_db, "TRUNCATE variable, connection, signing_key")
    if signed:
        execute(postgres_db, "INSERT INTO signing_key VALUES (1, '', 'in clear')")
    async with Runtime(postgres_db, dags(is_resumed=True), clock=VirtualClock(START)) as rt:
        await rt.loaded()
        assert (await rt.get_run("everything", "finished")).state == "success"
        if signed:
            assert await signing_key(rt.session.db, None) == b"in clear"


async def test_the_runs_of_a_released_store_count_in_the_answers_about_the_past(restored):
    async with Client(restored, secret_key=SECRET_KEY) as client:
        [run] = (await client.task_history("everything", "checking")).runs
        assert (run.run_id, run.state, run.instances) == ("finished", "success", 1)


@pytest.mark.parametrize("restored", [1], indirect=True)
async def test_the_first_leader_derives_the_lineage_rows_again(restored):
    async def is_rebuilt():
        return not await rt.session.db.fetch("SELECT 1 FROM lineage_rebuild WHERE id = 0")

    async with Client(restored, secret_key=SECRET_KEY) as client:
        await client.session.db.transact([("UPDATE lineage SET task_version = 'stale'", ())])
    clock = VirtualClock(START + timedelta(hours=2, seconds=2))
    async with Runtime(restored, dags(is_resumed=True), clock=clock, secret_key=SECRET_KEY) as rt:
        await eventually(is_rebuilt)
        versions = await rt.session.db.fetch("SELECT task_version FROM lineage")
        assert versions and ("stale",) not in versions
