"""Reads the stored signals of many waits at once."""

from __future__ import annotations

from collections.abc import Sequence

from runtime.stores.queries.reader import Reader, select_in
from runtime.stores.tables.events import SIGNAL, SignalRow


async def signals_to_runs(db: Reader, dag_id: str, run_ids: Sequence[str]) -> list[SignalRow]:
    return await select_in(db, SIGNAL, "WHERE dag_id = ? AND run_id IN ...", run_ids, dag_id)


async def signals_to_all(db: Reader, names: Sequence[str]) -> list[SignalRow]:
    return await select_in(db, SIGNAL, "WHERE dag_id = '' AND run_id = '' AND name IN ...", names)
