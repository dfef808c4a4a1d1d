"""Records the partitions that a run is made for, and marks them when an event brings them again."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runtime.core.changes import Changes
from runtime.core.consumption import partition_row
from runtime.sdk.protocol import SeenPartition
from runtime.sdk.support.uris import normal_uri
from runtime.states import SUCCESS
from runtime.stores.dialect import storable_text
from runtime.stores.queries import consumed as stored
from runtime.stores.queries.reader import rows_among
from runtime.stores.queries.runs import runs_of_partitions
from runtime.stores.tables.consumed import CONSUMED, OWED, PARTITION, ConsumedRow
from runtime.stores.tables.events import ASSET_EVENT, AssetEventRow
from runtime.stores.tables.partitions import PARTITION_USE, PartitionUseRow
from runtime.stores.tables.runs import RunRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine


async def record_partitions(engine: Engine, changes: Changes) -> None:
    uses = [PartitionUseRow(*row) for (t, _), row in changes.rows.items() if t is PARTITION_USE]
    if not uses:
        return
    rows = await rows_among(engine.db, ASSET_EVENT, "id", list({use.event for use in uses}))
    events, runs = {row.id: row for row in rows}, {use.run for use in uses}
    newest: dict[str, dict[str, RunRow]] = defaultdict(dict)
    for run in filter(None, map(changes.runs.get, runs)):
        newest[run.row.dag_id][run.row.partition_key or ""] = run.row
    for key in runs:
        changes.batch.delete(CONSUMED, run=key, how=PARTITION)
    for dag_id, by_key in newest.items():
        others = await runs_of_partitions(engine.db, dag_id, list(by_key))
        heirs = {run.id: by_key[run.partition_key or ""] for run in others if run.id not in runs}
        await _hand_over(engine, changes, heirs)
    for use in uses:
        if event := events.get(use.event):
            changes.put(CONSUMED, _row_of(use.run, event))


async def _hand_over(engine: Engine, changes: Changes, heirs: dict[int, RunRow]) -> None:
    """Only one run of a key can be stale. It owes what the others missed, until it succeeds."""
    for key in heirs:
        changes.batch.delete(CONSUMED, run=key)
    for row in await stored.outdated_of(engine.db, list(heirs)):
        if not row.task_id and (heir := heirs[row.run]).state != SUCCESS:
            changes.put(CONSUMED, replace(row, run=heir.id, how=OWED))


async def corrected_partitions(engine: Engine, changes: Changes) -> list[ConsumedRow]:
    """The stored rows of the partitions that these changes bring again."""
    found = []
    for uri, by_key in _new_events(changes).items():
        if storable_text(uri) != uri:
            continue  # The commit will refuse the event, and lay that at its maker.
        for row in await stored.of_partitions(engine.db, uri, list(by_key)):
            event = by_key[row.partition_key or ""]
            if (event.dag_id, event.task_id) == (row.up_dag, row.up_task):
                row = replace(row, up_run_id=event.run_id or "")
            found.append(row)
    return found


async def mark_overtaken(engine: Engine, changes: Changes) -> bool:
    """Outdate what sensors saw if it was corrected before this commit. Return whether any was."""
    keys, events = defaultdict(list), _new_events(changes)
    for _, seen in changes.sensed:
        keys[seen.uri].append(seen.key)
    last = {uri: await stored.last_updates(engine.db, uri, keys[uri]) for uri in keys}
    overtaken = [
        row
        for row, seen in changes.sensed
        if seen.key in events[normal_uri(seen.uri)] or last[seen.uri].get(seen.key, 0) > seen.at
    ]
    for row in overtaken:
        changes.put(CONSUMED, replace(row, outdated=engine.core.new_id()))
    return bool(overtaken)


def _new_events(changes: Changes) -> defaultdict[str, dict[str, AssetEventRow]]:
    """By normal URI and key."""
    events = defaultdict[str, dict[str, AssetEventRow]](dict)
    for (table, _), values in changes.rows.items():
        if table is ASSET_EVENT and (event := AssetEventRow(*values)).partition_key:
            events[normal_uri(event.uri)][event.partition_key] = event
    return events


def _row_of(run: int, event: AssetEventRow) -> ConsumedRow:
    maker = event.dag_id or "", event.task_id or "", event.run_id or ""
    seen = SeenPartition(event.uri, event.partition_key or "", event.at, *maker)
    return partition_row((run, "", -1), PARTITION, seen)
