"""Old history goes, and all that is still needed stays."""

import asyncio

import pytest
from msgspec import msgpack

from runtime.sdk.spec import DagSpec, LinkSpec, TaskSpec
from runtime.stores.care import clean, cleaning, delete_dag_history, holding_history
from runtime.stores.errors import StoreError, StoreUnavailable
from runtime.stores.tables.commands import AUDIT, COMMAND, AuditRow, CommandRow
from runtime.stores.tables.dags import DAG, SOURCE, VERSION, DagRow, SourceRow, VersionRow
from runtime.stores.tables.events import (
    ASSET_EVENT,
    ASSET_USE,
    BACKFILL,
    SIGNAL,
    AssetEventRow,
    AssetUseRow,
    BackfillRow,
    SignalRow,
)
from runtime.stores.tables.runs import CALLBACK, LOG, RUN, TASK, CallbackRow, LogRow
from tests.stores.rows import batch_of, run_row, task_row, xcom

CUTOFF, RECENT = 100.0, 200.0


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(cleaning, "PAGE", 2)
    monkeypatch.setattr(cleaning, "ROWS_AT_ONCE", 2)


def run(id, **fields):
    tasks = [(TASK, task_row(id, map_index=index)) for index in range(3)]
    return [(RUN, run_row(id, **fields)), *tasks, xcom("k", run=id)]


def dag(dag_id="d", texts=("text",), **task):
    """A DAG with one version for each text."""
    spec = msgpack.encode(DagSpec(dag_id, (TaskSpec("t", "Operator", **task),)))
    rows = [(DAG, DagRow(dag_id, len(texts), "origin", "f", "p", "", "", None, None, 1.0))]
    for number, text in enumerate(texts, 1):
        rows.append((VERSION, VersionRow(dag_id, number, "digest", 1.0, spec, b"", text)))
    return rows + [(SOURCE, SourceRow(text, b"")) for text in set(texts)]


async def column(store, table, name):
    return [
        value for (value,) in await store.fetch(f"SELECT DISTINCT {name} FROM {table} ORDER BY 1")
    ]


async def clean_as_foretold(store, tables=None):
    foretold = await clean(store, CUTOFF, tables, dry_run=True)
    assert await clean(store, CUTOFF, tables) == foretold
    assert await clean(store, CUTOFF, tables) == {}
    return foretold


async def test_only_finished_old_runs_that_owe_nothing_go(store):
    old = [row for id in range(1, 6) for row in run(id)]
    owing = [*run(8), (CALLBACK, CallbackRow(1, 8, b""))]
    await store.write(batch_of(*old, *run(6, ended_at=None), *run(7, ended_at=RECENT), *owing))
    assert await clean_as_foretold(store) == {"dag_run": 5, "task_instance": 15, "xcom": 5}
    for table, name in [("dag_run", "id"), ("task_instance", "run"), ("xcom", "run")]:
        assert await column(store, table, name) == [6, 7, 8]


async def test_an_old_version_with_a_recent_run_stays_with_its_source(store):
    versions = dag(texts=["recent", "old", "current", "current"])
    await store.write(batch_of(*versions, *run(1, version=2), *run(2, ended_at=RECENT)))
    counts = await clean_as_foretold(store)
    assert (counts["dag_version"], counts["dag_source"]) == (2, 1)
    assert await column(store, "dag_version", "version") == [1, 4]
    assert await column(store, "dag_source", "digest") == ["current", "recent"]


async def test_runs_that_later_ones_look_back_at_stay(store):
    def daily(dag_id, first, states):
        for day, state in enumerate(states):
            fields = {"kind": "scheduled", "logical_date": float(day), "state": state}
            ended_at = None if state == "running" else 2.0
            yield from run(first + day, dag_id=dag_id, ended_at=ended_at, **fields)

    await store.write(batch_of(*dag("plain"), *daily("plain", 10, ["success"] * 2 + ["failed"])))
    states = ["failed", "failed", "running", "failed", "failed"]
    await store.write(batch_of(*dag("past", depends_on_past=True), *daily("past", 20, states)))
    await clean_as_foretold(store)
    assert await column(store, "dag_run", "id") == [11, 21, 22, 24]


@pytest.mark.parametrize(
    ("match", "kept"), [({"delta": 1.0}, [11, 12, 20]), ({"is_computed": True}, [10, 11, 12, 20])]
)
async def test_runs_that_a_live_or_later_run_will_wait_for_stay(store, match, kept):
    link = LinkSpec("sensor", "up", detail={"match": match})
    above = [row for day in range(3) for row in run(10 + day, dag_id="up", logical_date=float(day))]
    live = run(20, dag_id="down", logical_date=2.0, state="running", ended_at=None)
    await store.write(batch_of(*dag("up"), *above))
    await store.write(batch_of(*dag("down", links=(link,)), *live))
    await clean_as_foretold(store)
    assert await column(store, "dag_run", "id") == kept


async def test_events_and_requests_stay_while_something_needs_them(store):
    uses = {1: None, 2: 1, 3: 2}  # Pending, consumed by the old run, and by the live one.
    await store.write(
        batch_of(
            *dag("user"),
            *run(1, backfill=1),
            *run(2, backfill=2, ended_at=None),
            *((ASSET_EVENT, AssetEventRow(id, "uri", b"", 1.0)) for id in (1, 2, 3, 4)),
            *((ASSET_USE, AssetUseRow("user", event, "uri", by)) for event, by in uses.items()),
            *((BACKFILL, BackfillRow(id, "d", 0, 1, False, "none", 1, 1.0)) for id in (1, 2)),
            *((SIGNAL, SignalRow("go", r and "d", r, b"", 1.0, "me")) for r in ("", "r1", "r2")),
            *((AUDIT, AuditRow(int(at), at, "me", "pause")) for at in (1.0, 2.0, 3.0, RECENT)),
            (COMMAND, CommandRow("open", 1.0, b"")),
            (COMMAND, CommandRow("answered", 1.0, b"", b"")),
        )
    )
    await clean_as_foretold(store)
    assert await column(store, "asset_event", "id") == [1, 3]
    assert await column(store, "asset_use", "event") == [1, 3]
    assert await column(store, "backfill", "id") == [2]
    assert await column(store, "signal", "run_id") == ["", "r2"]
    assert await column(store, "audit", "at") == [RECENT]
    assert await column(store, "command", "id") == ["open"]


async def test_chosen_tables_are_cleaned_alone(store):
    await store.write(batch_of(*run(1), *run(2, ended_at=None)))
    await store.write(batch_of(*((LOG, LogRow(id, "t", -1, 1, 0, b"text")) for id in (1, 2))))
    for table in "task_instance", "xcom":
        with pytest.raises(StoreError, match=f"'{table}' cannot be cleaned by itself"):
            await clean(store, CUTOFF, ["task_log", table])
    assert await clean_as_foretold(store, ["task_log"]) == {"task_log": 1}
    assert await column(store, "task_log", "run") == [2]
    assert await column(store, "task_instance", "run") == [1, 2]


async def test_a_run_that_is_cleared_meanwhile_stays_whole(store, other):
    await store.write(batch_of(*run(1), *run(2)))
    async with holding_history(store):
        cleaner = asyncio.create_task(clean(other, CUTOFF))
        assert not (await asyncio.wait([cleaner], timeout=0.2))[0]
        await store.write(batch_of((RUN, run_row(1, ended_at=None))))
    assert await cleaner == {"dag_run": 1, "task_instance": 3, "xcom": 1}
    assert await store.fetch("SELECT run FROM task_instance") == [(1,)] * 3


async def test_a_cleaning_cut_short_shows_no_half_run_and_the_next_finishes_it(store, other):
    await store.write(batch_of(*run(1)))
    transact, allowed = other.transact, iter([True, True, False])

    async def until_the_database_goes(statements):
        if not next(allowed):
            raise StoreUnavailable("Gone.")
        return await transact(statements)

    other.transact = until_the_database_goes
    with pytest.raises(StoreUnavailable):
        await clean(other, CUTOFF)
    assert await store.select(RUN) == []
    assert await clean(store, CUTOFF) == {"task_instance": 1}


async def test_a_deleted_dag_leaves_nothing_and_takes_nothing_of_others(store):
    for id, name in enumerate(["gone", "kept"], 1):
        await store.write(
            batch_of(
                *dag(name, texts=["shared", name]),
                *run(id, dag_id=name, ended_at=RECENT, backfill=id),
                (ASSET_USE, AssetUseRow(name, 1, "uri")),
                (BACKFILL, BackfillRow(id, name, 0, 1, False, "none", 1, 1.0)),
                (SIGNAL, SignalRow("go", name, f"r{id}", b"", 1.0, "me")),
            )
        )
    await store.transact([("DELETE FROM dag WHERE dag_id = 'gone'", ())])
    await delete_dag_history(store, "gone")
    for table in ("dag_run", "dag_version", "asset_use", "backfill", "signal"):
        assert await column(store, table, "dag_id") == ["kept"]
    assert await column(store, "task_instance", "run") == [2]
    assert await column(store, "dag_source", "digest") == ["kept", "shared"]
