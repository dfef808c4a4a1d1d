"""Records the partitions that a run is made for, and marks them when an event brings them again."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runtime.core.changes import Changes
from runtime.sdk.support.uris import normal_uri
from runtime.stores.dialect import storable_text
from runtime.stores.queries import consumed as stored
from runtime.stores.queries.reader import rows_among
from runtime.stores.queries.runs import runs_of_partitions
from runtime.stores.tables.consumed import CONSUMED, PARTITION, ConsumedRow
from runtime.stores.tables.events import ASSET_EVENT, AssetEventRow
from runtime.stores.tables.partitions import PARTITION_USE, PartitionUseRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine


async def record_partitions(engine: Engine, changes: Changes) -> None:
    uses = [PartitionUseRow(*row) for (t, _), row in changes.rows.items() if t is PARTITION_USE]
    if not uses:
        return
    rows = await rows_among(engine.db, ASSET_EVENT, "id", list({use.event for use in uses}))
    events, runs = {row.id: row for row in rows}, {use.run for use in uses}
    keys = defaultdict(list)
    for run in filter(None, map(changes.runs.get, runs)):
        keys[run.row.dag_id].append(run.row.partition_key or "")
    for key in runs:
        changes.batch.delete(CONSUMED, run=key, how=PARTITION)
    for dag_id in keys:  # The newest run of a key counts, so the others can be stale no more.
        for key in {r.id for r in await runs_of_partitions(engine.db, dag_id, keys[dag_id])} - runs:
            changes.batch.delete(CONSUMED, run=key)
    for use in uses:
        if event := events.get(use.event):
            changes.put(CONSUMED, _row_of(use.run, event))


async def corrected_partitions(engine: Engine, changes: Changes) -> list[ConsumedRow]:
    """The stored rows of the partitions that these changes bring again."""
    events: dict[str, dict[str, AssetEventRow]] = defaultdict(dict)
    for (table, _), values in changes.rows.items():
        if table is ASSET_EVENT and (event := AssetEventRow(*values)).partition_key:
            events[normal_uri(event.uri)][event.partition_key] = event
    found = []
    for uri, by_key in events.items():
        if storable_text(uri) != uri:
            continue  # The commit will refuse the event, and lay that at its maker.
        for row in await stored.of_partitions(engine.db, uri, list(by_key)):
            event = by_key[row.partition_key or ""]
            if (event.dag_id, event.task_id) == (row.up_dag, row.up_task):
                row = replace(row, up_run_id=event.run_id or "")
            found.append(row)
    return found


def _row_of(run: int, event: AssetEventRow) -> ConsumedRow:
    uri, key = normal_uri(event.uri), event.partition_key
    maker = event.dag_id or "", event.task_id or ""
    item = f"{uri}\n{key}"
    return ConsumedRow(
        run, "", -1, PARTITION, *maker, item, event.run_id or "", uri=uri, partition_key=key
    )
