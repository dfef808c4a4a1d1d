"""Reads what the age of an asset is first worked out from."""

from __future__ import annotations

from runtime.stores.queries.reader import Reader, select_in
from runtime.stores.tables.events import ASSET_EVENT, AssetEventRow
from runtime.stores.tables.runs import RUN, RunRow

LOOKED_AT = 400


async def last_updates(db: Reader, uri: str) -> list[tuple[AssetEventRow, RunRow | None]]:
    """The newest events, oldest first, each with the run that made it."""
    events = await db.select(ASSET_EVENT, "WHERE uri = ? ORDER BY id DESC LIMIT ?", uri, LOOKED_AT)
    runs: dict[tuple[str | None, str | None], RunRow] = {}
    for dag_id in {event.dag_id for event in events if event.dag_id}:
        run_ids = list({event.run_id for event in events if event.dag_id == dag_id})
        for run in await select_in(db, RUN, "WHERE dag_id = ? AND run_id IN ...", run_ids, dag_id):
            runs[dag_id, run.run_id] = run
    return [(event, runs.get((event.dag_id, event.run_id))) for event in reversed(events)]
