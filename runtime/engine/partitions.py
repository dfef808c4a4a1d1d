"""Makes the runs of DAGs that are scheduled on the partitions of assets.

Keys wait in the store, however many there are. An event goes through three commits: into the
DAG's inbox (`asset_use`), from there to the keys that it maps to, and with each key into a run.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runtime.core.containment import contain, describe
from runtime.core.model import LiveDag
from runtime.core.new_run import new_run
from runtime.sdk.assets import shown_uri
from runtime.stores.dialect import storable_text
from runtime.stores.queries import partitions as stored
from runtime.stores.tables.events import ASSET_USE, AssetUseRow
from runtime.stores.tables.partitions import (
    PARTITION_INPUT,
    PARTITION_USE,
    PENDING_KEY,
    UNMAPPED,
    PartitionInputRow,
    PartitionUseRow,
    PendingKeyRow,
)
from runtime.stores.tables.runs import RunRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine
    from runtime.sdk.partitions.keys import Keys, MappedKeys

AT_ONCE = 256
"""About the most inputs or keys of one DAG in a step, so that the loop is never held for long."""

REST_FOR_A_HELD_KEY = 0.001
"""Seconds between two searches through many held keys, for each of them."""

log = logging.getLogger("runtime")


class Partitions:
    """Owns the way from events with keys to the runs for those keys."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._core = engine, engine.core
        self._resting: dict[LiveDag, bool] = {}  # From searching, with whether one was put off.

    def keys(self, dag: LiveDag) -> Keys | None:
        """None if the DAG has no partitions. Its newest version must be loaded."""
        assert dag.dag_index
        spec = dag.dag_index.spec
        if not (spec.schedule.partitions and spec.schedule.partitions.is_custom and dag.source):
            return dag.dag_index.keys
        from runtime.sdk.partitions.keys import keys_of

        code = self._engine.services.code_cache.get(dag.source, spec.dag_id, even_outdated=True)
        return keys_of(spec.schedule, code and code.timetable)

    async def look(self) -> None:
        """Follow up the DAGs that have news. All are mapped first, as one may hold another back."""
        assets = self._core.assets
        dags, assets.with_news = list(assets.with_news), {}
        for step in self._map, self._free, self._start_due:
            await self._engine.tick.flush()
            for dag in dags:
                if dag.source and dag.row.partitions == "assets" and not dag.row.retired:
                    await self._attempt(step, dag)

    async def renew(self, run: RunRow) -> None:
        """Give a run the newest inputs of its key, so that they cause no other run."""
        if run.partition_key is not None and self._core.dags[run.dag_id].row.partitions == "assets":
            inputs = await stored.inputs_of(self._engine.db, run.dag_id, [run.partition_key])
            if found := inputs[run.partition_key]:
                # Since a deploy, the mappers may send a correction to another key.
                newer = await stored.newer_events(self._engine.db, run.dag_id, run.partition_key)
                found = [replace(row, event=newer.get(row.event, row.event)) for row in found]
                await self._engine.catalog.newest(self._core.dags[run.dag_id])
                self._core.changes.batch.delete(PARTITION_USE, run=run.id)
                self.take(run, found)

    def take(self, run: RunRow, inputs: list[PartitionInputRow]) -> list[PartitionInputRow]:
        """Record which inputs a run consumes, and return those. Its key is pending no more."""
        changes, dag = self._core.changes, self._core.dags[run.dag_id]
        mappers = getattr(self.keys(dag), "mappers", {})
        # Outside a window, an asset's new events take the place of those that a run has had.
        renewed = {row.uri for row in inputs if row.run is None}
        replaced = {uri for uri in renewed if uri in mappers and not mappers[uri].is_rollup}
        taken = []
        for row in inputs:
            if row.uri not in dag.row.assets.splitlines() or (row.run and row.uri in replaced):
                self._forget(row)
                continue
            row.run = run.id
            changes.put(PARTITION_INPUT, row)
            changes.put(PARTITION_USE, PartitionUseRow(run.id, row.event, row.uri))
            taken.append(row)
        changes.batch.delete(PENDING_KEY, dag_id=run.dag_id, key=run.partition_key)
        return taken

    async def _attempt(self, step: Callable[[LiveDag], Awaitable[None]], dag: LiveDag) -> None:
        try:
            await step(dag)
        except (Exception, SystemExit) as error:
            if isinstance(error, Exception) and self._engine.tick.is_fatal(error):
                raise
            contain(self._core, error if isinstance(error, Exception) else Exception(error), dag)

    async def _map(self, dag: LiveDag) -> None:
        core, dag_id = self._core, dag.row.dag_id
        if await self._return_outdated(dag):
            core.assets.look_at(dag)
            return
        events = await stored.unmapped_events(self._engine.db, dag_id, AT_ONCE)
        if not events:
            return
        keys, arrived = self._mapped_keys(dag), list[PartitionInputRow]()
        for event, uri, key, date in events:
            if len(arrived) >= AT_ONCE:
                break
            arrived += self._inputs_from(
                dag, keys, PartitionInputRow(dag_id, UNMAPPED, uri, key or "", event, date)
            )
            core.changes.batch.delete(ASSET_USE, dag_id=dag_id, event=event)
        if len(events) == AT_ONCE or len(arrived) >= AT_ONCE:
            core.assets.look_at(dag)
        by_key = defaultdict(list)
        for row in arrived:
            by_key[row.key].append(row)
        known = await stored.inputs_of(self._engine.db, dag_id, list(by_key))
        for key, rows in by_key.items():
            self._add(dag, keys, known[key], rows)

    def _mapped_keys(self, dag: LiveDag) -> MappedKeys:
        from runtime.sdk.partitions.keys import MappedKeys

        keys = self.keys(dag)
        if not isinstance(keys, MappedKeys):
            raise LookupError("Its mappers are its own code, which cannot be loaded here.")
        return keys

    def _inputs_from(
        self, dag: LiveDag, keys: MappedKeys, event: PartitionInputRow
    ) -> list[PartitionInputRow]:
        """An event that the mapper refuses is kept, since a later version may take it."""
        dag_id, uri, source_key = event.dag_id, event.uri, event.source_key
        if uri not in keys.mappers:
            return []
        try:
            if not source_key:
                raise ValueError("It has no partition key.")
            mapped = keys.of_event(uri, source_key, event.date)
        except (Exception, SystemExit) as error:  # A mapper may be the user's code.
            cause = storable_text(
                f"{shown_uri(uri)} with the key {source_key!r}: {describe(error)}"
            )
            log.warning("DAG %r gets no run for an event of %s", dag_id, cause)
            pending = PendingKeyRow(
                dag_id, UNMAPPED, None, False, cause, dag.row.version, event.event
            )
            self._core.changes.put(PENDING_KEY, pending)
            self._core.changes.put(PARTITION_INPUT, event)
            return []
        return [PartitionInputRow(dag_id, k, uri, source_key, event.event, d) for k, d in mapped]

    def _add(
        self,
        dag: LiveDag,
        keys: MappedKeys,
        known: list[PartitionInputRow],
        arrived: list[PartitionInputRow],
    ) -> None:
        """Store a key's new inputs, and what it still waits for."""
        inputs = {(row.uri, row.source_key): row for row in known}
        for row in arrived:
            earlier = inputs.get((row.uri, row.source_key))
            if earlier is None or earlier.event < row.event:
                inputs[row.uri, row.source_key] = row
                self._core.changes.put(PARTITION_INPUT, row)
        if not (news := [row.event for row in inputs.values() if row.run is None]):
            return
        key, date = arrived[0].key, None
        try:
            date = keys.date_from(key, ((row.uri, row.date) for row in inputs.values()))
            awaits = keys.awaited(key, _keys_by_uri(inputs.values()))
        except (Exception, SystemExit) as error:
            awaits = f"a mapper that works. This one fails with {describe(error)}"
        awaits = awaits and storable_text(awaits)
        pending = PendingKeyRow(
            dag.row.dag_id, key, date, not awaits, awaits, dag.row.version, min(news)
        )
        self._core.changes.put(PENDING_KEY, pending)

    async def _return_outdated(self, dag: LiveDag) -> bool:
        """Put back in the inbox some of what an earlier version mapped and no run consumed."""
        db, changes, left = self._engine.db, self._core.changes, AT_ONCE
        outdated = await stored.outdated_keys(db, dag.row.dag_id, dag.row.version, AT_ONCE)
        for pending in outdated:
            inputs = await stored.unconsumed_inputs(db, pending, left)
            for row in inputs:
                self._forget(row)
                changes.put(ASSET_USE, AssetUseRow(row.dag_id, row.event, row.uri))
            if (left := left - len(inputs)) == 0:
                break
            changes.batch.delete(PENDING_KEY, dag_id=pending.dag_id, key=pending.key)
        return bool(outdated)

    async def _free(self, dag: LiveDag) -> None:
        """Make due again the keys whose holds ended with no event, as when a producer failed.

        An event frees its own keys. So a search through many may be put off, or the end of each
        run in a large backfill would cost a pass over all the keys that the others hold.
        """
        core, db, dag_id = self._core, self._engine.db, dag.row.dag_id
        core.assets.held.pop(dag, None)
        if dag in self._resting:
            self._resting[dag] = True
            return
        held = await stored.count_held(db, dag_id)
        freed = await stored.freed_keys(db, dag_id, AT_ONCE) if held else []
        for pending in freed:
            core.changes.put(PENDING_KEY, replace(pending, is_due=True))
        if len(freed) == AT_ONCE:
            core.assets.look_at(dag)
        elif held > len(freed):
            core.assets.held[dag] = None
            if held > AT_ONCE:
                self._resting[dag] = False
                core.timers.add(core.now + held * REST_FOR_A_HELD_KEY, self._end_rest, dag)

    def _end_rest(self, dag: LiveDag) -> None:
        if self._resting.pop(dag):
            self._core.assets.look_at(dag)

    async def _start_due(self, dag: LiveDag) -> None:
        core, db, dag_id = self._core, self._engine.db, dag.row.dag_id
        if dag in core.assets.with_news or not core.assets.may_start(dag):
            return  # What gives it room also has it looked at.
        room = min(core.schedules.room(dag), AT_ONCE)
        due = await stored.due_keys(db, dag_id, room)
        inputs = await stored.inputs_of(db, dag_id, [row.key for row, held in due if not held])
        for pending, is_held in due:
            if is_held:
                core.changes.put(PENDING_KEY, replace(pending, is_due=False))
                core.assets.held[dag] = None
            elif core.schedules.has_room(dag):
                self._start(dag, pending.key, pending.date, inputs[pending.key])
        if len(due) == room and core.schedules.has_room(dag):
            core.assets.look_at(dag)

    def _start(
        self, dag: LiveDag, key: str, date: float | None, inputs: list[PartitionInputRow]
    ) -> None:
        run = new_run(self._core, dag, kind="asset_triggered", partition=(key, date))
        self.take(run.row, inputs)

    def _forget(self, row: PartitionInputRow) -> None:
        key = {name: getattr(row, name) for name in PARTITION_INPUT.key}
        self._core.changes.batch.delete(PARTITION_INPUT, **key)


def _keys_by_uri(inputs: Iterable[PartitionInputRow]) -> dict[str, set[str]]:
    found = defaultdict(set)
    for row in inputs:
        found[row.uri].add(row.source_key)
    return found
