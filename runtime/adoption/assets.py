"""Copies asset events, and says which of them a DAG has used or has yet to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from runtime.adoption.values import NotAdoptable, json_value
from runtime.core.assets import uris
from runtime.sdk import codec
from runtime.sdk.assets import BY_NAME
from runtime.sdk.model.asset_events import ADDED
from runtime.sdk.spec import DagSpec
from runtime.sdk.support.uris import normal_uri
from runtime.stores.airflow_history.schema import moment
from runtime.stores.airflow_history.state import Aliases, aliases_of, asset_events
from runtime.stores.queries import adoption
from runtime.stores.queries.partitions import unnoted_inputs
from runtime.stores.table import Batch
from runtime.stores.tables.adoption import ADOPTED, AdoptedRow
from runtime.stores.tables.events import ASSET_EVENT, AssetEventRow, AssetUseRow
from runtime.stores.tables.partitions import PARTITION_INPUT

if TYPE_CHECKING:
    from runtime.adoption.transfer import Transfer

INPUTS_AT_ONCE = 5000
ALIAS = "alias:"


def _key(airflow_id: int, at: Any) -> int:
    """It follows the time, as ours do, and is the same at each adoption."""
    return int((moment(at) or 0) * 1000) * 1000 + airflow_id % 1000


def _alias_key(airflow_id: int, at: Any, alias_id: int) -> int:
    """Here an alias has events of its own. Their keys lie far from those of that millisecond."""
    return _key(airflow_id + 100 + alias_id * 37 % 800, at)


async def copy_events(transfer: Transfer) -> None:
    before = await adoption.adopted_one(transfer.db, "events")
    async for rows in asset_events(transfer.airflow, after=int(before.theirs) if before else 0):
        batch, keyed = Batch(), {_key(row[0], row[1]): row for row in rows}
        taken = await adoption.taken_keys(transfer.db, ASSET_EVENT.name, list(keyed))
        aliases = await aliases_of(transfer.airflow, [row[0] for row in rows])
        for key in keyed.keys() - taken:
            theirs, at, uri, stored, dag_id, run_id, task_id, index, partition, date = keyed[key]
            try:
                extra = codec.encode(value := json_value(stored) or {})
            except NotAdoptable as kind:
                transfer.report.leave(f"Extras of asset events that are {kind}", f"{uri} {at}")
                extra = codec.encode(value := {})
            event = AssetEventRow(key, normal_uri(uri), extra, moment(at) or 0, dag_id, run_id)
            event.task_id, event.map_index = task_id, -1 if index is None else index
            event.partition_key, event.partition_date = partition, moment(date)
            batch.put(ASSET_EVENT, event)
            for alias_id, name in aliases.get(theirs, ()):
                added = codec.encode({ADDED: [(event.uri, value)]})
                key = _alias_key(theirs, at, alias_id)
                batch.put(ASSET_EVENT, replace(event, id=key, uri=ALIAS + name, extra=added))
            transfer.report.copied["asset event"] += 1
        batch.put(ADOPTED, AdoptedRow("", "events", "", theirs=str(rows[-1][0])))
        await transfer.write(batch)


async def aliases_for(transfer: Transfer, spec: DagSpec, events: Sequence[int]) -> Aliases:
    has_alias = any(uri.startswith(ALIAS) for uri in uris(spec.schedule.assets))
    return await aliases_of(transfer.airflow, events) if has_alias else {}


def asset_uses(
    spec: DagSpec, events: Iterable[Sequence[Any]], aliases: Aliases, *, run: int | None = None
) -> list[AssetUseRow]:
    """`events` have Airflow's id, time, URI and name. A use has the URI as the DAG spells it."""
    spelt = {normal_uri(uri): uri for uri in uris(spec.schedule.assets)}
    uses = []
    for key, at, uri, name in events:
        known = spelt.get(normal_uri(uri)) or spelt.get(normal_uri(BY_NAME + name))
        through = [
            AssetUseRow(spec.dag_id, _alias_key(key, at, alias_id), ALIAS + alias, run)
            for alias_id, alias in aliases.get(key, ())
            if ALIAS + alias in spelt.values()
        ]
        uses += through
        if known or not through:
            uses.append(AssetUseRow(spec.dag_id, _key(key, at), known or uri, run))
    return uses


async def note_inputs(transfer: Transfer, dag_id: str) -> None:
    """Let a correction find the other inputs of the partitions that Airflow has run."""
    inputs = await unnoted_inputs(transfer.db, dag_id)
    for start in range(0, len(inputs), INPUTS_AT_ONCE):
        batch = Batch()
        batch.put_values(PARTITION_INPUT, inputs[start : start + INPUTS_AT_ONCE])
        await transfer.write(batch)
