"""Operations on the store itself: the audit trail, who leads, and cleaning history."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from runtime.operations.about import no_project, their_dags
from runtime.operations.base import PAGE, When, number_after, one_more, page_of
from runtime.operations.declaring import ADMIN, VIEWER, operation
from runtime.queries import audit
from runtime.queries.records import AuditView, Page, when
from runtime.stores import lease
from runtime.stores.lease import LeaderInfo
from runtime.stores.tables.commands import AuditRow

if TYPE_CHECKING:
    from runtime.operations import Operations


@operation(role=VIEWER, about=no_project)
async def leader(self: Operations) -> LeaderInfo | None:
    return await lease.leader(self.session.db)


@operation(role=VIEWER, about=their_dags)
async def list_audit(
    self: Operations,
    dag_id: str | None = None,
    *,
    search: str | None = None,
    limit: int = PAGE,
    after: str | None = None,
) -> Page[AuditView]:
    """Who asked for what, newest first. `search` is looked for in all but the time."""
    rows = await audit.entries(
        self.session.db,
        self._scope,
        one_more(limit),
        number_after(after),
        dag_id=dag_id,
        search=search,
    )
    return page_of(rows, limit, _view, lambda row: row.id)


@operation(role=ADMIN)
async def clean(
    self: Operations, before: When, *, tables: Sequence[str] | None = None, dry_run: bool = False
) -> dict[str, int]:
    """Delete history from before a moment, and return how many rows that is in each table."""
    from runtime.lineage.staleness import built_on_stale
    from runtime.stores.care import clean

    moment = self._given_moment("before", before)
    db, now = self.session.db, self.session.clock.now()
    built_on = None if dry_run else await built_on_stale(db)
    counts = await clean(db, moment, tables, dry_run, now=now, built_on=built_on)
    if not dry_run:
        await self.session.values.sweep(self.session.db)
        await self._audit("clean", f"before {when(moment).isoformat()}")
    return counts


def _view(row: AuditRow) -> AuditView:
    return AuditView(
        at=when(row.at),
        actor=row.actor,
        action=row.action,
        dag_id=row.dag_id,
        run_id=row.run_id,
        detail=row.detail,
    )
