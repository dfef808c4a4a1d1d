"""With a long history stored, no read that a start, a run or a first page makes goes through it."""

import asyncio
import contextlib
import json
import sqlite3
from datetime import UTC, datetime

import pytest
from sqlalchemy import func

from runtime import Runtime
from runtime.airflow.instance import DagRun, TaskInstance
from runtime.airflow.orm.session import Session
from runtime.airflow.orm.xcoms import XCom
from runtime.engine.channel import ImportChannel
from runtime.sdk import DAG, task
from runtime.sdk.protocol import current_channel
from runtime.sdk.support.semantics import NATIVE
from runtime.stores.database import connect
from runtime.stores.queries import runs, xcoms
from runtime.stores.table import Batch
from runtime.stores.tables.commands import AUDIT, AuditRow
from runtime.stores.tables.events import ASSET_EVENT, ASSET_USE, AssetEventRow, AssetUseRow
from runtime.stores.tables.runs import ATTEMPT, LOG, RUN, TASK, AttemptRow, LogRow
from tests.stores.rows import run_row, task_row, xcom

HISTORY = 10_000
LONG_AGO = [datetime.fromtimestamp(moment, UTC) for moment in (10, 20)]


def make_dag(dag_id):
    with DAG(dag_id) as dag:

        @task(depends_on_past=True)
        async def numbers():
            print("A line for the log.")
            return [1, 2]

        @task
        async def double(number):
            return 2 * number

        double.expand(number=numbers())
    return dag


def history():
    """One DAG has nearly all of it. The oldest few rows are the only ones of their kind."""
    batch = Batch()
    for id in range(1, HISTORY):
        dag_id, state = ("quiet", "failed") if id < 3 else ("busy", "success")
        kind = "backfill" if id < 3 else "scheduled"
        batch.put(RUN, run_row(id, dag_id, state=state, kind=kind, logical_date=id, conf=b"\x80"))
        batch.put(TASK, task_row(id, "numbers"))
        batch.put(*xcom("k", run=id))
        batch.put(ATTEMPT, AttemptRow(id, "numbers", -1, 1, "failed", 1.0, 2.0, None))
        batch.put(LOG, LogRow(id, "numbers", -1, 1, 1, b"text"))
        batch.put(AUDIT, AuditRow(id, 1.0, "me", "trigger", dag_id))
        batch.put(ASSET_EVENT, AssetEventRow(id, dag_id, b"\x80", 1.0))
        batch.put(ASSET_USE, AssetUseRow(dag_id, id, dag_id, id))
    return batch


async def use_everything(url, dags):
    async with Runtime(url, dags) as rt:
        run = await (await rt.trigger("busy", run_id="new")).wait(timeout=60)
        assert await run.xcom("double") == [2, 4]
        await rt.clear("busy", "new", "numbers", downstream=True)
        await run.wait(timeout=60)
        for read in (run.tasks, run.list_xcoms, rt.list_dags, rt.list_backfills, rt.list_signals):
            await read()
        for read in (run.attempts, run.log, run.rendered, run.task):
            await read("numbers")
        for dag_id in (None, "busy", "quiet"):
            for state in (None, "queued", "running", "success", "failed", "cancelled"):
                await rt.list_runs(dag_id, state=state, limit=20)
            for kind in ("manual", "scheduled", "backfill", "asset_triggered"):
                await rt.list_runs(dag_id, kind=kind, limit=20)
            await rt.list_runs(dag_id, since=LONG_AGO[0], until=LONG_AGO[1], limit=20)
            await rt.list_runs(dag_id, after=str(HISTORY // 2), limit=20)
            await rt.list_audit(dag_id, limit=20)
            await rt.list_asset_events(dag_id, limit=20)
        await rt.list_runs(backfill_id=1)
        for _ in range(2):
            await rt.trigger("quiet", key="ann", debounce=600)
        for dag_id in (None, "busy"):
            await rt.list_runs(dag_id, key="ann", limit=20)

        db = rt.session.db
        found = await runs.runs_between(db, "busy", 10.0, 20.0)
        await runs.runs_between(db, "busy", None, None, "r10")
        await runs.runs_by_name(db, "busy", ["r10", "r11"])
        await runs.statuses(db, found, ["numbers", "double"])
        await runs.previous_run(db, "busy", HISTORY / 2, state="success", manual=False)
        await xcoms.latest_value(db, "busy", HISTORY / 2, "t", -1, "k")
        await xcoms.indexes(db, 10, "t", "k")
        await asyncio.to_thread(query_as_airflow, ImportChannel(rt.session.leader.services, NATIVE))


def query_as_airflow(channel):
    current_channel.set(channel)
    session, (since, until) = Session(), LONG_AGO
    busy = session.query(DagRun).filter(DagRun.dag_id == "busy")
    instances = session.query(TaskInstance).filter(TaskInstance.dag_id == "busy")
    newest = DagRun.execution_date.desc()
    assert busy.filter(DagRun.state == "success").order_by(newest).first()
    assert busy.filter(DagRun.execution_date.between(since, until)).count() == 11
    assert busy.with_entities(func.max(DagRun.execution_date)).scalar()
    assert busy.filter(DagRun.state.in_(["queued", "running"])).count() == 0
    assert session.query(DagRun).filter_by(state="failed").count() == 2
    assert session.query(TaskInstance).filter_by(state="running").count() == 0
    assert instances.filter(TaskInstance.execution_date == since).count() == 1
    assert instances.filter_by(state="success").order_by(TaskInstance.execution_date.desc()).first()
    assert session.query(XCom).filter_by(dag_id="busy", run_id="r10").count() == 1
    assert DagRun.find("busy", state="running") == []
    assert DagRun.find("busy", "r20")[0].get_previous_dagrun("success").task_instances


def sqlite_work(store, sql, args):
    """The steps of SQLite's machine. Passing over a row takes at least two."""
    steps = []
    with contextlib.closing(sqlite3.connect(store.name)) as raw:
        raw.execute("SELECT 1 FROM lease")  # Reads the schema.
        raw.set_progress_handler(lambda: steps.append(1), 100)
        raw.execute(sql, args).fetchall()
    return 100 * len(steps) // 2


async def postgres_work(store, sql, args):
    """The most rows that any step of the plan handles."""

    def rows(step):
        own = (step["Actual Rows"] + step.get("Rows Removed by Filter", 0)) * step["Actual Loops"]
        return max([own, *map(rows, step.get("Plans", []))])

    [(plans,)] = await store.fetch(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}", *args)
    return rows(json.loads(plans)[0]["Plan"])


async def test_no_read_grows_with_the_history(db, monkeypatch):
    dags = [make_dag("busy"), make_dag("quiet")]
    async with Runtime(db, dags):
        pass
    store = await connect(db)
    try:
        await store.write(history())
        await store.transact([("UPDATE dag SET last_start = ?", [HISTORY])])
        if db.startswith("postgres"):
            await store.transact([("ANALYZE", ())])  # As autovacuum would.
        reads = []

        def recorded(fetch):
            def read(self, sql, *args, **options):
                reads.append((sql, args))
                return fetch(self, sql, *args, **options)

            return read

        with monkeypatch.context() as patch:
            for name in ("fetch", "fetch_aside"):
                patch.setattr(type(store), name, recorded(getattr(type(store), name)))
            await use_everything(db, dags)

        slow = []
        for sql, args in dict.fromkeys(reads):
            if db.startswith("sqlite"):
                work = sqlite_work(store, sql, args)
            else:
                work = await postgres_work(store, sql, args)
            if work > HISTORY / 4:
                slow.append(f"{work}: {sql[sql.index(' FROM ') :]} {args}")
    finally:
        await store.close()
    assert len(reads) > 60
    if slow:
        pytest.fail("These go through the history:\n" + "\n".join(slow))
