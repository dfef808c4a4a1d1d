"""Reads the stored signals of one wait, or of many at once."""

from __future__ import annotations

from collections.abc import Sequence

from runtime.stores.queries.reader import Reader, select_in
from runtime.stores.tables.events import SIGNAL, SignalRow


async def signals_for(db: Reader, name: str, dag_id: str, run_id: str) -> list[SignalRow]:
    """One sent to the run comes before one sent to all."""
    clause = "WHERE name = ? AND dag_id IN (?, '') AND run_id IN (?, '') ORDER BY run_id DESC"
    return await db.select(SIGNAL, clause, name, dag_id, run_id)


async def signals_to_runs(db: Reader, dag_id: str, run_ids: Sequence[str]) -> list[SignalRow]:
    return await select_in(db, SIGNAL, "WHERE dag_id = ? AND run_id IN ...", run_ids, dag_id)


async def signals_to_all(db: Reader, names: Sequence[str]) -> list[SignalRow]:
    return await select_in(db, SIGNAL, "WHERE dag_id = '' AND run_id = '' AND name IN ...", names)
