"""Gets a commit past rows that the database will never take, and lays them at their owners.

The rows are found by rehearsals, which write nothing. So what is left is still one transaction.
"""

from __future__ import annotations

import contextlib
import logging
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from msgspec import msgpack

from runtime.core.changes import Changes
from runtime.core.containment import contain, describe, set_aside
from runtime.core.model import Instance, LiveRun
from runtime.sdk.workloads import Error
from runtime.states import FAILED, SUCCESS
from runtime.stores.errors import BatchRefused
from runtime.stores.queries.reader import patiently, row_with
from runtime.stores.queries.runs import runs_by_key
from runtime.stores.table import Batch, Table, Values
from runtime.stores.tables.dags import DAG, POOL, VERSION
from runtime.stores.tables.events import ASSET_EVENT, ASSET_USE, AssetEventRow, AssetUseRow
from runtime.stores.tables.lineage import EDGE, ERA
from runtime.stores.tables.runs import RUN, TASK
from runtime.stores.tables.runs import TABLES as OF_RUNS
from runtime.stores.tables.steps import CHILD, STEP
from runtime.stores.tables.tallies import UNTALLIED

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

log = logging.getLogger("runtime")


class Part(NamedTuple):
    """The rows of one table that stand or fall together: a run's, a DAG's, or a single one."""

    kind: Literal["run", "dag", "row"]
    owner: Any
    table: Table[Any]


class Salvage:
    """Owns the changes of one refused commit until the rest of them is committed."""

    def __init__(self, engine: Engine, changes: Changes) -> None:
        self._engine, self._core, self._changes = engine, engine.core, changes
        self._refusals = Counter[Part]()
        self._withdrawn: set[tuple[str, Any]] = set()  # Owners of which nothing is written.

    def seal(self) -> Batch:
        """Gather the rows, once the runs with a detail that cannot be encoded are set aside."""
        core, changes = self._core, self._changes
        core.changes = changes
        holders: list[Instance | LiveRun] = [*changes.instances.values(), *changes.runs.values()]
        for holder in holders:
            try:
                msgpack.encode(holder.detail)
            except Exception as error:
                holder.detail = None
                contain(core, error, holder)
        return core.take_changes().seal()

    async def commit(self) -> None:
        """A part that is refused gets one more try, since failing its owner rewrites some rows."""
        self._core.changes = changes = self._changes
        while True:
            parts = self._parts(changes.seal())
            refused = await self._find_refused([], list(parts.items()))
            if not refused:
                break
            for part, refusal in refused:
                self._refusals[part] += 1
                if self._refusals[part] == 1:
                    await self._blame(part, refusal)
        self._core.take_changes()
        batch = _joined(list(parts.values()))
        batch.notify = True
        await self._engine.commit(batch)
        changes.xcoms = {}
        self._engine.services.xcom_cache.clear()
        for part in self._refusals.keys() - parts.keys():
            changes.rows.pop((part.table, part.owner), None)

    def _parts(self, batch: Batch) -> dict[Part, Batch]:
        parts: dict[Part, Batch] = defaultdict(Batch)
        for (table, columns), rows in batch.deletes.items():
            for row in rows:
                equal = dict(zip(columns, row, strict=True))
                parts[_part_of(table, equal)].delete(table, **equal)
        for table, rows in batch.puts.items():
            for row in rows:
                values = dict(zip(table.columns, row, strict=True))
                parts[_part_of(table, values)].put_values(table, [row])
        return {
            part: rows
            for part, rows in parts.items()
            if self._refusals[part] < 2 and part[:2] not in self._withdrawn
        }

    async def _find_refused(
        self, accepted: list[Batch], parts: list[tuple[Part, Batch]]
    ) -> list[tuple[Part, BatchRefused]]:
        """Halve the parts. Each half is tried with those accepted, as two may only clash."""
        batches = [batch for _, batch in parts]
        try:
            if parts:
                await patiently(self._engine.services.db.rehearse, _joined(accepted + batches))
        except BatchRefused as refusal:
            if len(parts) == 1:
                return [(parts[0][0], refusal)]
            half = len(parts) // 2
            first = await self._find_refused(accepted, parts[:half])
            return first + await self._find_refused(accepted, parts[half:])
        accepted += batches
        return []

    async def _blame(self, part: Part, refusal: BatchRefused) -> None:
        engine, table = self._engine, part.table
        reason = f"The database refuses a row of {table.name}. {describe(refusal)}"
        log.error("%s It is of the %s %.200r.", reason, part.kind, part.owner)
        if part.kind == "run":
            await self._blame_run(part.owner, table, reason)
        elif part.kind == "dag" and engine.catalog.take_back(part.owner, reason):
            self._withdrawn.add(part[:2])
        elif part.kind == "dag" and part.owner in self._core.dags:
            self._core.schedules.note_error(self._core.dags[part.owner], reason)
        else:
            engine.inbox.refuse(table, part.owner, reason)
            await self._undo_row(table, part.owner, reason)

    async def _undo_row(self, table: Table[Any], key: Values, reason: str) -> None:
        core, changes = self._core, self._changes
        if table is POOL:
            stored = None
            with contextlib.suppress(BatchRefused):  # The name may be what it refuses.
                stored = await row_with(self._engine.db, POOL, name=key[0])
            core.placer.set_pool(key[0], stored)
        elif table is ASSET_EVENT:
            event = AssetEventRow(*changes.rows[table, key])
            for dag in core.dags.values():
                if use := changes.rows.pop((ASSET_USE, (dag.row.dag_id, event.id)), None):
                    uri = AssetUseRow(*use).uri
                    left = [each for each in dag.asset_events.pop(uri, ()) if each != event.id]
                    dag.asset_events |= {uri: left} if left else {}
            for run in {instance.task.run for instance in changes.instances.values()}:
                if (run.row.dag_id, run.row.run_id) == (event.dag_id, event.run_id):
                    await self._blame_run(run.key, table, reason)

    async def _blame_run(self, key: int, table: Table[Any], reason: str) -> None:
        core, changes = self._core, self._changes
        run = core.runs.live.get(key) or changes.runs.get(key)
        if run is None:
            return
        for instance in changes.instances.values():
            if instance.key[0] == key and instance.state == SUCCESS:  # Its results may be lost.
                instance.state = FAILED
                instance.ensure_detail().error = Error("BatchRefused", reason)
        if table in (RUN, TASK) or key not in core.runs.live:
            set_aside(core, run, reason, at_once=table is RUN)
        else:
            try:
                core.runs.halt(run, FAILED, reason)
            except Exception as error:
                contain(core, error, run)
        if table is RUN:
            core.schedules.note_error(run.dag, f"Run {run.row.run_id!r} is not stored. {reason}")
            if not await runs_by_key(self._engine.db, [key]):
                self._withdraw(run, reason)

    def _withdraw(self, run: LiveRun, reason: str) -> None:
        """Undo the making of a run that was never stored."""
        core, changes = self._core, self._changes
        self._withdrawn.add(("run", run.key))
        self._engine.inbox.refuse(RUN, (run.key,), reason)
        del changes.runs[run.key]
        changes.instances = {key: i for key, i in changes.instances.items() if key[0] != run.key}
        for callback in [c for c in core.callbacks.pending.values() if c.row.run == run.key]:
            core.callbacks.give_up(callback)
        for (table, _), values in list(changes.rows.items()):
            if table is ASSET_USE and (use := AssetUseRow(*values)).run == run.key:
                run.dag.asset_events.setdefault(use.uri, []).append(use.event)
                changes.put(ASSET_USE, AssetUseRow(use.dag_id, use.event, use.uri))


def _part_of(table: Table[Any], values: dict[str, Any]) -> Part:
    run = values.get("id" if table in (RUN, UNTALLIED) else "run")
    if table in (*OF_RUNS, STEP, CHILD, UNTALLIED) and run is not None:
        return Part("run", run, table)
    if table in (DAG, VERSION, ERA, EDGE):
        return Part("dag", values.get("dag_id"), table)
    return Part("row", tuple(values.get(name) for name in table.key), table)


def _joined(batches: list[Batch]) -> Batch:
    whole = Batch()
    for batch in batches:
        for table, rows in batch.puts.items():
            whole.put_values(table, rows)
        for form, rows in batch.deletes.items():
            whole.deletes.setdefault(form, []).extend(rows)
    return whole
