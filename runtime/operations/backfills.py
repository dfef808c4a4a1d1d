"""Operations on backfills."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from msgspec.structs import replace

from runtime.commands import BackfillPlan, CancelBackfill, StartBackfill
from runtime.errors import InvalidInput, NotFound
from runtime.lineage.records import CascadedPlan
from runtime.operations.base import (
    PAGE,
    When,
    number_after,
    one_more,
    page_of,
    require_choice,
    require_count,
)
from runtime.operations.declaring import OPERATOR, VIEWER, operation
from runtime.queries.records import BackfillView, Page, when
from runtime.states import CANCELLED, FAILED, QUEUED, RUNNING, SUCCESS
from runtime.stores.queries.reader import Where, in_lists
from runtime.stores.tables.events import BACKFILL, BackfillRow

if TYPE_CHECKING:
    from runtime.operations import Operations


@operation(role=OPERATOR)
async def backfill(
    self: Operations,
    dag_id: str,
    since: When,
    until: When,
    *,
    max_active_runs: int = 16,
    reverse: bool = False,
    redo: Literal["none", "failed", "all"] = "none",
    conf: Mapping[str, Any] | None = None,
    cascade: bool = False,
    dry_run: bool = False,
) -> CascadedPlan:
    """Run a DAG for each of its logical dates in a span, both ends included.

    `redo` says what becomes of dates that have a finished run. `conf` replaces their own.
    With `cascade`, the DAGs that wait for those runs get a backfill each, without `conf`.
    """
    require_choice("choice for redo", redo, ("none", "failed", "all"))
    require_count("max_active_runs", max_active_runs)
    span = self._given_moment("since", since), self._given_moment("until", until)
    if span[0] > span[1]:
        raise InvalidInput(f"The span ends ({until}) before it begins ({since}). Swap the two.")
    encoded = self.session.encode_conf(await self.session.spec(dag_id), conf)
    command = StartBackfill(dag_id, *span, encoded, max_active_runs, reverse, redo, dry_run)
    plan = await self._submit(command)
    if not cascade:
        return CascadedPlan(plan.id, plan.dates)
    from runtime.lineage.cascade import backfill_downstream

    async def start(other: str, dates: tuple[float, float]) -> BackfillPlan:
        empty = self.session.encode_conf(await self.session.spec(other), None)
        since, until = dates
        return await self._submit(
            replace(command, dag_id=other, since=since, until=until, conf=empty)
        )

    downstream = await backfill_downstream(self.session, dag_id, plan, start)
    return CascadedPlan(plan.id, plan.dates, downstream)


@operation(role=VIEWER)
async def get_backfill(self: Operations, backfill_id: int) -> BackfillView:
    row = await self.session.db.one(BACKFILL, "WHERE id = ?", backfill_id)
    if row is None:
        raise NotFound(f"There is no backfill {backfill_id}. See `runtime backfill list`.")
    return _view(row, (await _progress(self, [row]))[row.id])


@operation(role=VIEWER)
async def list_backfills(
    self: Operations, dag_id: str | None = None, *, limit: int = PAGE, after: str | None = None
) -> Page[BackfillView]:
    where = Where().add("dag_id = ?", dag_id).add("id < ?", number_after(after))
    clause = f"{where} ORDER BY id DESC LIMIT ?"
    rows = await self.session.db.select(BACKFILL, clause, *where.args, one_more(limit))
    progress = await _progress(self, rows)
    return page_of(rows, limit, lambda row: _view(row, progress[row.id]), lambda row: row.id)


@operation(role=OPERATOR)
async def cancel_backfill(self: Operations, backfill_id: int) -> None:
    await self._submit(CancelBackfill(backfill_id))


async def _progress(self: Operations, rows: list[BackfillRow]) -> dict[int, dict[str, int]]:
    progress: dict[int, dict[str, int]] = {row.id: {} for row in rows}
    for marks, keys in in_lists(list(progress)):
        query = f"SELECT backfill, state, count(*) FROM dag_run WHERE backfill IN {marks}"
        for key, state, count in await self.session.db.fetch(f"{query} GROUP BY 1, 2", *keys):
            progress[key][state] = count
    return progress


def _view(row: BackfillRow, runs: dict[str, int]) -> BackfillView:
    if QUEUED in runs or RUNNING in runs:
        state = RUNNING
    else:
        state = CANCELLED if row.cancelled else FAILED if runs.keys() - {SUCCESS} else SUCCESS
    span, options = (when(row.first_date), when(row.last_date)), (row.reverse, row.redo)
    return BackfillView(
        row.id, row.dag_id, *span, *options, row.max_active_runs, when(row.created_at), state, runs
    )
