"""Operations on the store itself: the audit trail, who leads, and cleaning history."""

from __future__ import annotations

import secrets
from collections.abc import Sequence

from runtime.operations.base import PAGE, Base, When, number_after, one_more, page_of
from runtime.queries.records import AuditView, Page, when
from runtime.stores.lease import LeaderInfo, leader
from runtime.stores.queries.reader import Where
from runtime.stores.table import Batch
from runtime.stores.tables.commands import AUDIT, AuditRow


class UpkeepOperations(Base):
    async def leader(self) -> LeaderInfo | None:
        return await leader(self.session.db)

    async def list_audit(
        self, dag_id: str | None = None, *, limit: int = PAGE, after: str | None = None
    ) -> Page[AuditView]:
        """Who asked for what, newest first."""
        where = Where().add("dag_id = ?", dag_id).add("id < ?", number_after(after))
        clause = f"{where} ORDER BY id DESC LIMIT ?"
        rows = await self.session.db.select(AUDIT, clause, *where.args, one_more(limit))
        return page_of(rows, limit, _view, lambda row: row.id)

    async def clean(
        self, before: When, *, tables: Sequence[str] | None = None, dry_run: bool = False
    ) -> dict[str, int]:
        """Delete history from before a moment, and return how many rows that is in each table."""
        from runtime.stores.care import clean

        moment = self._given_moment("before", before)
        counts = await clean(self.session.db, moment, tables, dry_run, now=self.session.clock.now())
        if not dry_run:
            await self.session.values.sweep(self.session.db)
            await self._audit("clean", f"before {when(moment).isoformat()}")
        return counts

    async def _audit(self, action: str, detail: str) -> None:
        """Record a change that does not go through the leader, whose keys end in 000."""
        now, batch = self.session.clock.now(), Batch()
        key = int(now * 1e6) * 1000 + 1 + secrets.randbelow(999)
        batch.put(AUDIT, AuditRow(key, now, self._actor, action, detail=detail))
        await self.session.db.write(batch)


def _view(row: AuditRow) -> AuditView:
    return AuditView(when(row.at), row.actor, row.action, row.dag_id, row.run_id, row.detail)
