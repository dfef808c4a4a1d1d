"""Copies asset events, and says which of them a DAG has used or has yet to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from runtime.adoption.values import NotAdoptable, json_value
from runtime.core.assets import uris
from runtime.errors import Conflict
from runtime.sdk import codec
from runtime.sdk.assets import BY_NAME
from runtime.sdk.model.asset_events import ADDED
from runtime.sdk.spec import DagSpec
from runtime.sdk.support.uris import normal_uri
from runtime.stores.airflow_history.schema import moment
from runtime.stores.airflow_history.state import Aliases, aliases_of, asset_events
from runtime.stores.queries import adoption
from runtime.stores.queries.partitions import unnoted_inputs
from runtime.stores.queries.reader import Reader, rows_with
from runtime.stores.table import Batch
from runtime.stores.tables.adoption import ADOPTED, AdoptedRow
from runtime.stores.tables.events import ASSET_EVENT, AssetEventRow, AssetUseRow
from runtime.stores.tables.partitions import PARTITION_INPUT

if TYPE_CHECKING:
    from runtime.adoption.transfer import Transfer

INPUTS_AT_ONCE = 5000
ALIAS = "alias:"


class EventKeys:
    """Owns the keys of Airflow's events, and of the events of its own that an alias has here.

    A key follows the time, as ours do. One that is taken gives way to the next free one, which is
    stored, so that it is the same at each adoption.
    """

    def __init__(self) -> None:
        self._moved: dict[str, int] = {}

    def of(self, airflow_id: int, at: Any, alias_id: int = 0) -> int:
        return self._moved.get(f"{airflow_id} {alias_id}") or _usual_key(at, alias_id)

    async def load(self, db: Reader) -> None:
        rows = await rows_with(db, ADOPTED, dag_id="", kind="event")
        self._moved |= {row.name: int(row.ours) for row in rows}

    async def draw(self, db: Reader, batch: Batch, events: list[tuple[int, Any, int]]) -> None:
        """Each has the arguments of `of`."""
        wanted = sorted((_usual_key(at, alias), key, alias) for key, at, alias in events)
        taken = set[int]()
        while True:
            keys, free = [], 0
            for usual, *_ in wanted:
                free = max(usual, free + 1)
                while free in taken:
                    free += 1
                keys.append(free)
            if not (found := await adoption.taken_keys(db, ASSET_EVENT.name, keys)):
                break
            taken |= found
        for (usual, airflow_id, alias_id), key in zip(wanted, keys, strict=True):
            if key != usual:
                self._moved[name := f"{airflow_id} {alias_id}"] = key
                batch.put(ADOPTED, AdoptedRow("", "event", name, ours=str(key)))


def _usual_key(at: Any, alias_id: int) -> int:
    return round((moment(at) or 0) * 1e6) + alias_id


async def copy_events(transfer: Transfer) -> None:
    db, keys = transfer.db, transfer.event_keys
    async for rows in asset_events(transfer.airflow, after=await adoption.last_event(db)):
        batch, aliases = Batch(), await aliases_of(transfer.airflow, [row[0] for row in rows])
        events = [(row[0], row[1], 0) for row in rows]
        events += [(row[0], row[1], key) for row in rows for key, _ in aliases.get(row[0], ())]
        await keys.draw(db, batch, events)
        if await adoption.last_event(db) >= rows[0][0]:  # It may have taken their keys for them.
            raise Conflict(
                "Another `runtime adopt` is at work on this store. Repeat it afterwards."
            )
        for theirs, at, uri, stored, dag_id, run_id, task_id, index, partition, date in rows:
            try:
                extra = codec.encode(value := json_value(stored) or {})
            except NotAdoptable as kind:
                transfer.report.leave(f"Extras of asset events that are {kind}", f"{uri} {at}")
                extra = codec.encode(value := {})
            key = keys.of(theirs, at)
            event = AssetEventRow(key, normal_uri(uri), extra, moment(at) or 0, dag_id, run_id)
            event.task_id, event.map_index = task_id, -1 if index is None else index
            event.partition_key, event.partition_date = partition, moment(date)
            batch.put(ASSET_EVENT, event)
            for alias_id, name in aliases.get(theirs, ()):
                added = codec.encode({ADDED: [(event.uri, value)]})
                key = keys.of(theirs, at, alias_id)
                batch.put(ASSET_EVENT, replace(event, id=key, uri=ALIAS + name, extra=added))
            transfer.report.copied["asset event"] += 1
        batch.put(ADOPTED, AdoptedRow("", "events", str(rows[-1][0]), theirs=str(rows[-1][0])))
        await transfer.write(batch)
    await keys.load(db)


async def aliases_for(transfer: Transfer, spec: DagSpec, events: Sequence[int]) -> Aliases:
    has_alias = any(uri.startswith(ALIAS) for uri in uris(spec.schedule.assets))
    return await aliases_of(transfer.airflow, events) if has_alias else {}


def asset_uses(
    keys: EventKeys,
    spec: DagSpec,
    events: Iterable[Sequence[Any]],
    aliases: Aliases,
    *,
    run: int | None = None,
) -> list[AssetUseRow]:
    """`events` have Airflow's id, time, URI and name. A use has the URI as the DAG spells it."""
    spelt = {normal_uri(uri): uri for uri in uris(spec.schedule.assets)}
    uses = []
    for key, at, uri, name in events:
        known = spelt.get(normal_uri(uri)) or spelt.get(normal_uri(BY_NAME + name))
        through = [
            AssetUseRow(spec.dag_id, keys.of(key, at, alias_id), ALIAS + alias, run)
            for alias_id, alias in aliases.get(key, ())
            if ALIAS + alias in spelt.values()
        ]
        uses += through
        if known or not through:
            uses.append(AssetUseRow(spec.dag_id, keys.of(key, at), known or uri, run))
    return uses


async def note_inputs(transfer: Transfer, dag_id: str) -> None:
    """Let a correction find the other inputs of the partitions that Airflow has run."""
    inputs = await unnoted_inputs(transfer.db, dag_id)
    for start in range(0, len(inputs), INPUTS_AT_ONCE):
        batch = Batch()
        batch.put_values(PARTITION_INPUT, inputs[start : start + INPUTS_AT_ONCE])
        await transfer.write(batch)
