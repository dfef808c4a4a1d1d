"""Operations on backfills."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from msgspec.structs import replace

from runtime.commands import BackfillPlan, CancelBackfill, StartBackfill
from runtime.commands.partitions import require_key
from runtime.commands.revisions import backfill_revision, require_revision, revision_of
from runtime.errors import InvalidInput, unknown_backfill
from runtime.lineage.records import CascadedPlan
from runtime.operations.about import a_backfill, a_dag, require_on_cascade, their_dags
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
from runtime.queries import listings
from runtime.queries.hidden import hidden_among
from runtime.queries.records import BackfillView, Page, when
from runtime.session.conf import encode_conf
from runtime.states import CANCELLED, FAILED, QUEUED, RUNNING, SUCCESS, UNSUCCESSFUL
from runtime.stores.queries import backfills as stored
from runtime.stores.queries.consumed import repair_progress
from runtime.stores.queries.reader import row_with
from runtime.stores.tables.events import BACKFILL, BackfillRow

if TYPE_CHECKING:
    from runtime.operations import Operations


@operation(role=OPERATOR, about=a_dag)
async def backfill(
    self: Operations,
    dag_id: str,
    since: When | None = None,
    until: When | None = None,
    *,
    partition_keys: Sequence[str] | None = None,
    max_active_runs: int = 16,
    reverse: bool = False,
    redo: Literal["none", "failed", "all"] = "none",
    conf: Mapping[str, Any] | None = None,
    cascade: bool = False,
    dry_run: bool = False,
    revision: str | None = None,
) -> CascadedPlan:
    """Run a DAG for each of its logical dates in a span, both ends included.

    A date with no time zone is in the DAG's. A DAG with partitions runs for those whose dates
    are in the span, or for `partition_keys`.
    `redo` says what becomes of dates that have a finished run. `conf` replaces their own.
    With `cascade`, the DAGs that wait for those runs get a backfill each, without `conf`.
    """
    require_choice("choice for redo", redo, ("none", "failed", "all"))
    require_count("max_active_runs", max_active_runs)
    named = [partition_keys] if isinstance(partition_keys, str) else partition_keys or ()
    span = await _span(self, dag_id, since, until, has_keys=bool(named))
    if cascade and (named or (await self.session.dag(dag_id)).date_column != "logical_date"):
        raise InvalidInput(
            "What is scheduled on these partitions runs again by itself. Leave out `cascade`."
        )
    encoded = await encode_conf(self.session, await self.session.spec(dag_id), conf)
    command = StartBackfill(
        dag_id,
        *span,
        conf=encoded,
        max_active_runs=max_active_runs,
        reverse=reverse,
        redo=redo,
        dry_run=dry_run,
        partition_keys=tuple(map(require_key, named)),
    )
    if not cascade:
        plan = await self._submit(replace(command, revision=revision))
        return CascadedPlan(plan.id, plan.dates, plan.revision)
    if revision is not None or not self._principal.scope(OPERATOR).is_everything:
        present = await _cascade(self, replace(command, dry_run=True))
        await require_on_cascade(self, (each.dag_id for each in present.downstream))
        require_revision(revision, present.revision, "The backfill's plan")
    return await _cascade(self, command)


async def _span(
    self: Operations, dag_id: str, since: When | None, until: When | None, *, has_keys: bool
) -> tuple[float, float]:
    if has_keys and since is None and until is None:
        return 0.0, 0.0
    if has_keys or since is None or until is None:
        raise InvalidInput("A backfill takes either both `since` and `until`, or partition keys.")
    zone = await self._zone(dag_id)
    span = self._given_moment("since", since, zone), self._given_moment("until", until, zone)
    if span[0] > span[1]:
        raise InvalidInput(f"The span ends ({until}) before it begins ({since}). Swap the two.")
    return span


async def _cascade(self: Operations, command: StartBackfill) -> CascadedPlan:
    from runtime.lineage.cascade import backfill_downstream

    async def start(
        other: str, dates: tuple[float, float], follows: tuple[int, ...]
    ) -> BackfillPlan:
        empty = await encode_conf(self.session, await self.session.spec(other), None)
        since, until = dates
        return await self._submit(
            replace(command, dag_id=other, since=since, until=until, conf=empty, follows=follows)
        )

    plan = await self._submit(command)
    downstream = await backfill_downstream(self.session, command.dag_id, plan, start)
    revision = revision_of((plan.revision, downstream))
    return CascadedPlan(plan.id, plan.dates, revision, downstream)


@operation(role=VIEWER, about=a_backfill)
async def get_backfill(self: Operations, backfill_id: int) -> BackfillView:
    """A backfill, with its runs counted by state."""
    row = await row_with(self.session.db, BACKFILL, id=backfill_id)
    if row is None:
        raise unknown_backfill(backfill_id)
    return (await _views(self, [row]))[row.id]


@operation(role=VIEWER, about=their_dags)
async def list_backfills(
    self: Operations, dag_id: str | None = None, *, limit: int = PAGE, after: str | None = None
) -> Page[BackfillView]:
    """Backfills, newest first."""
    rows = await listings.backfills(
        self.session.db, self._scope, one_more(limit), number_after(after), dag_id=dag_id
    )
    views = await _views(self, rows)
    return page_of(rows, limit, lambda row: views[row.id], lambda row: row.id)


@operation(role=OPERATOR, about=a_backfill)
async def cancel_backfill(
    self: Operations, backfill_id: int, *, revision: str | None = None
) -> None:
    """Cancel a backfill's unfinished runs, and those of the backfills that it cascaded to."""
    if not self._principal.scope(OPERATOR).is_everything:
        below = (await stored.cascaded_from(self.session.db, [backfill_id]))[backfill_id]
        views = await _views(self, below)
        await require_on_cascade(self, (v.dag_id for v in views.values() if v.state == RUNNING))
        await require_on_cascade(
            self, (await repair_progress(self.session.db, [backfill_id]))[backfill_id]
        )
    await self._submit(CancelBackfill(backfill_id, revision))


async def _views(self: Operations, rows: list[BackfillRow]) -> dict[int, BackfillView]:
    db, ids = self.session.db, [row.id for row in rows]
    own, redone = await stored.progress(db, ids), await stored.redone(db, ids)
    cascaded = await stored.cascaded_from(db, ids)
    named = (each.dag_id for below in cascaded.values() for each in below)
    hidden = await hidden_among(db, self._scope, named)
    cascaded = {key: [b for b in cascaded[key] if b.dag_id not in hidden] for key in cascaded}
    views = {row.id: _view(row, own[row.id], redone[row.id], cascaded[row.id]) for row in rows}
    repairs = {row.id: row for row in rows if row.is_repair}
    for key, by_dag in (await repair_progress(db, list(repairs))).items():
        hidden = await hidden_among(db, self._scope, by_dag)
        views[key] = _repair_view(repairs[key], by_dag, hidden)
    return views


def _repair_view(
    row: BackfillRow, by_dag: Mapping[str, Counter[str]], hidden: set[str]
) -> BackfillView:
    """Its state is that of the whole, and its counts are of the DAGs that may be seen."""
    seen = sorted(by_dag.keys() - hidden)
    return replace(
        _view(row, sum(by_dag.values(), Counter()), Counter(), []),
        runs=dict(sum((by_dag[dag_id] for dag_id in seen), Counter())),
        target=None if hidden else row.target,
        dag_ids=seen,
    )


def _view(
    row: BackfillRow, own: Counter[str], redone: Counter[str], cascaded: list[BackfillRow]
) -> BackfillView:
    runs = dict(own + redone)
    if QUEUED in runs or RUNNING in runs:
        state = RUNNING
    else:
        state = CANCELLED if row.cancelled else FAILED if runs.keys() & UNSUCCESSFUL else SUCCESS
    return BackfillView(
        id=row.id,
        dag_id=row.dag_id,
        since=when(row.first_date),
        until=when(row.last_date),
        reverse=row.reverse,
        redo=row.redo,
        max_active_runs=row.max_active_runs,
        created_at=when(row.created_at),
        state=state,
        runs=runs,
        redone=redone.total(),
        downstream=[each.id for each in cascaded],
        revision=backfill_revision(is_cancelled=row.cancelled, is_running=state == RUNNING),
    )
