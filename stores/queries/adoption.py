"""What our store knows of Airflow's history, and which of that may still be replaced."""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, Literal

from msgspec import Struct, msgpack

from runtime.stores.database import Database
from runtime.stores.queries.reader import Reader, Rows, fetch_in, row_with, select_in
from runtime.stores.queries.runs import runs_by_name
from runtime.stores.table import Batch
from runtime.stores.tables import TABLES
from runtime.stores.tables.adoption import ADOPTED, AdoptedRow
from runtime.stores.tables.dags import DagRow
from runtime.stores.tables.events import ASSET_USE, AssetUseRow
from runtime.stores.tables.runs import CALLBACK, OF_A_TICK, RUN, RunRow

_OF_RUNS = [table for table in TABLES if "run" in table.columns and table is not CALLBACK]


class Standing(Struct):
    """How one of Airflow's runs stands here."""

    adopted: AdoptedRow | None
    stored: RunRow | None  # The run with its id or, failing that, with its place in the schedule.

    @property
    def is_ours(self) -> bool:
        """Whether it was made, run, changed or deleted here, so that Airflow's must not come."""
        if self.adopted is None:
            return self.stored is not None
        return self.stored is None or stamp(self.stored) != self.adopted.ours


def stamp(value: Any) -> str:
    return blake2b(msgpack.encode(value, enc_hook=str), digest_size=8).hexdigest()


async def standings(db: Reader, dag_id: str, ticks: dict[str, float | None]) -> dict[str, Standing]:
    """`ticks` has the run ids, each with its logical date if it is of a tick of the schedule."""
    adopted = await adopted_among(db, dag_id, "run", list(ticks))
    named = {row.run_id: row for row in await runs_by_name(db, dag_id, list(ticks))}
    dates = [date for name, date in ticks.items() if date is not None and name not in named]
    clause = f"WHERE dag_id = ? AND {OF_A_TICK} AND logical_date IN ..."
    dated = {row.logical_date: row for row in await select_in(db, RUN, clause, dates, dag_id)}
    return {
        name: Standing(adopted.get(name), named.get(name) or dated.get(date))
        for name, date in ticks.items()
    }


async def adopted_among(
    db: Reader, dag_id: str, kind: str, names: Sequence[str]
) -> dict[str, AdoptedRow]:
    clause = "WHERE dag_id = ? AND kind = ? AND name IN ..."
    return {row.name: row for row in await select_in(db, ADOPTED, clause, names, dag_id, kind)}


async def adopted_one(db: Reader, kind: str, dag_id: str = "") -> AdoptedRow | None:
    return await row_with(db, ADOPTED, dag_id=dag_id, kind=kind, name="")


async def adopted_version(db: Reader) -> Literal[2, 3] | None:
    """The Airflow whose history the store has."""
    row = await adopted_one(db, "version")
    return None if row is None else 2 if row.theirs == "2" else 3


async def last_event(db: Reader) -> int:
    """Airflow's id of the last event that has come. Each page leaves a row, so it never falls."""
    pages = "SELECT max(CAST(theirs AS BIGINT)) FROM adopted WHERE dag_id = '' AND kind = 'events'"
    return (await db.fetch(pages))[0][0] or 0


async def takes_paused_flag(db: Reader, dag: DagRow) -> bool:
    """Once a DAG has run here, or was paused or unpaused here, Airflow's flag means nothing."""
    before = await adopted_one(db, "dag", dag.dag_id)
    if before is None or dag.paused:
        return before is None or dag.pause_reason is not None  # A person's pause has no reason.
    return before.ours == str(False) and not await has_run_here(db, dag.dag_id)


async def has_run_here(db: Reader, dag_id: str) -> bool:
    """Whether the DAG's latest run is not one of Airflow's."""
    latest = await db.one(RUN, "WHERE dag_id = ? ORDER BY id DESC LIMIT 1", dag_id)
    return latest is not None and not await adopted_among(db, dag_id, "run", [latest.run_id])


async def taken_keys(db: Reader, table: str, keys: Sequence[int]) -> set[int]:
    return {key for (key,) in await fetch_in(db, f"SELECT id FROM {table} WHERE id IN ...", keys)}


async def uses_among(db: Reader, dag_id: str, events: Sequence[int]) -> list[AssetUseRow]:
    return await select_in(db, ASSET_USE, "WHERE dag_id = ? AND event IN ...", events, dag_id)


async def new_uses(db: Reader, dag_id: str, uses: Sequence[AssetUseRow]) -> list[AssetUseRow]:
    """An event is given to a DAG once, even if the run that it led to has been cleaned since."""
    events = [use.event for use in uses]
    known = {use.event for use in await uses_among(db, dag_id, events)}
    known |= set(map(int, await adopted_among(db, dag_id, "use", [*map(str, events)])))
    return [use for use in uses if use.event not in known]


def delete_contents(batch: Batch, run: int) -> None:
    for table in _OF_RUNS:
        batch.delete(table, run=run)


async def copy_logs(db: Database, keys: Sequence[tuple[int, int]]) -> None:
    """Each pair is the key of a run, and the key of the one that is to replace it."""
    columns = "task_id, map_index, try_number, position, text"
    copy = (
        f"INSERT INTO task_log (run, {columns}) "
        f"SELECT CAST(? AS BIGINT), {columns} FROM task_log WHERE run = ?"
    )
    if keys:
        await db.transact([(copy, [new, old]) for old, new in keys])


async def tries_without_logs(db: Reader, runs: Sequence[int]) -> list[tuple[int, str, int, int]]:
    """Run, task id, map index and try."""
    name = "run, task_id, map_index"
    logs = f"SELECT DISTINCT {name}, try_number FROM task_log WHERE run IN ..."
    logged = set(await fetch_in(db, logs, runs))
    latest: dict[tuple[int, str, int], int] = {}
    for table in ("attempt", "task_instance"):
        rows: Rows = await fetch_in(
            db, f"SELECT {name}, try_number FROM {table} WHERE run IN ...", runs
        )
        for run, task_id, index, number in rows:
            latest[run, task_id, index] = max(number, latest.get((run, task_id, index), 0))
    tries = ((*key, each + 1) for key, number in latest.items() for each in range(number))
    return [each for each in tries if each not in logged]
