"""Operations on the keys of partitioned DAGs."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from runtime.commands.partitions import date_of_key, require_key
from runtime.operations.about import a_dag
from runtime.operations.base import PAGE, one_more, page_of
from runtime.operations.declaring import VIEWER, operation
from runtime.queries.instances import marker, unmark
from runtime.queries.pending_keys import PendingKeyView, pending_keys
from runtime.queries.records import Page, when

if TYPE_CHECKING:
    from runtime.operations import Operations
    from runtime.sdk.partitions.keys import Keys


@operation(role=VIEWER, about=a_dag)
async def list_pending_keys(
    self: Operations, dag_id: str, *, limit: int = PAGE, after: str | None = None
) -> Page[PendingKeyView]:
    """The partition keys that have an input but no run for it yet, each with what it waits for."""
    dag, last = await self.session.dag(dag_id), unmark(after, (str,))[0] if after else None
    await self.session.vault.mask_readable()
    views = await pending_keys(self.session.db, dag, one_more(limit), after=last)
    return page_of(views, limit, lambda view: view, lambda view: marker(view.key or ""))


@operation(role=VIEWER, about=a_dag)
async def why_partition(self: Operations, dag_id: str, partition_key: str) -> str:
    """What a partition of a DAG is waiting for, whether or not it has a run."""
    from runtime.sdk.partitions.keys import MappedKeys

    keys, date = await checked_partition(self, dag_id, partition_key)
    dag = await self.session.dag(dag_id)
    await self.session.vault.mask_readable()
    for pending in await pending_keys(self.session.db, dag, 1, among=[partition_key]):
        return pending.why
    for view in await self.list_runs(dag_id, partition_key=partition_key, limit=1):
        if view.ended_at:
            return f"Its run {view.run_id!r} has ended ({view.state})."
        run = await self.get_run(dag_id, view.run_id)
        return f"Its run {view.run_id!r} is {view.state}. {await run.why()}"
    if isinstance(keys, MappedKeys):
        with suppress(ValueError):  # A window that refuses the key.
            return f"It waits for {keys.awaited(partition_key, {})}."
    if keys and date is not None and (due := keys.due_at(date)) is not None:
        if due > self.session.clock.now():
            return f"It waits for its schedule, until {when(due).isoformat()} or later."
        return "It has no run, and its time has passed. Backfill it."
    if dag.partitions == "assets":
        return "No event has come for it."
    return "It has no run. Trigger one with this key."


async def checked_partition(
    self: Operations, dag_id: str, key: str
) -> tuple[Keys | None, float | None]:
    """The DAG's keys and this one's date, as far as they are known without the DAG's code."""
    from runtime.sdk.partitions.keys import keys_of

    keys = keys_of((await self.session.spec(dag_id)).schedule)
    return keys, date_of_key(dag_id, keys, require_key(key))
