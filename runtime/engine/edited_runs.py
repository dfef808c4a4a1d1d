"""Reads the runs that a command is to edit.

They stay frozen until it is done with them, as others tick meanwhile.
"""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from runtime.commands import (
    Selection,
)
from runtime.core.selection import (
    StoredRun,
    check_selection,
)
from runtime.engine.pacing import RUN_WORK
from runtime.engine.rebuilding import load_runs
from runtime.errors import unknown_run
from runtime.stores.queries.runs import contents, runs_between, runs_by_name
from runtime.stores.tables.runs import RunRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

RUNS_AT_ONCE = 500


async def select_runs(engine: Engine, selection: Selection, *, freeze: bool) -> list[StoredRun]:
    dag, run_id, db = engine.catalog.stored(selection.dag_id).row, selection.run_id, engine.db
    dag_id, span = dag.dag_id, (selection.since, selection.until)
    if (names := selection.run_ids) is None:
        read = partial(runs_between, db, dag_id, *span, run_id, by=dag.date_column)
        runs = await _take_runs(engine, read, freeze=freeze)
    else:
        runs = []
        for start in range(0, len(names), RUNS_AT_ONCE):
            read = partial(runs_by_name, db, dag_id, names[start : start + RUNS_AT_ONCE])
            runs += (part := await _take_runs(engine, read, freeze=freeze))
            await engine.pacer.spend(RUN_WORK * len(part))
        runs.sort(key=lambda stored: stored.row.id)
    if run_id is not None and not runs:
        raise unknown_run(dag_id, run_id)
    check_selection(runs, selection)
    return runs


async def read_runs(engine: Engine, rows: list[RunRow]) -> list[StoredRun]:
    stored = await engine.pacer.meanwhile(contents(engine.db, [row.id for row in rows]))
    dags, catalog = engine.core.dags, engine.catalog
    dag_indexes = {
        key: await catalog.dag_index(dags[key[0]], key[1]) for key in set(map(_version, rows))
    }
    return [StoredRun(row, dag_indexes[_version(row)], *stored[row.id]) for row in rows]


@contextlib.contextmanager
def thawing(engine: Engine) -> Iterator[None]:
    try:
        yield
    finally:
        for key in list(engine.core.frozen.keys):
            engine.core.frozen.thaw(key)


async def _take_runs(
    engine: Engine, read: Callable[[], Awaitable[list[RunRow]]], *, freeze: bool
) -> list[StoredRun]:
    await engine.tick.flush()
    rows = await read()
    unloaded = (row for row in rows if row.ended_at is None and row.id not in engine.core.runs.live)
    if half_edited := [row for row in unloaded if _is_half_changed(row)]:
        await load_runs(engine, half_edited)
        return await _take_runs(engine, read, freeze=freeze)
    engine.core.frozen.freeze(row.id for row in rows if freeze)
    return await read_runs(engine, rows)


def _is_half_changed(row: RunRow) -> bool:
    detail = row.decode_detail()
    return bool(detail.edit or detail.half_halted)


def _version(row: RunRow) -> tuple[str, int]:
    return row.dag_id, row.version
