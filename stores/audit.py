"""Writes the audit entries of changes that are not part of the leader's tick."""

from __future__ import annotations

from secrets import randbelow

from runtime.stores.database import Database
from runtime.stores.table import Batch
from runtime.stores.tables.commands import AUDIT, AuditRow


async def record(
    db: Database,
    now: float,
    actor: str,
    action: str,
    detail: str,
    *,
    dag_id: str | None = None,
    run_id: str | None = None,
) -> None:
    key = int(now * 1e6) * 1000 + 1 + randbelow(999)  # The keys of the tick's entries end in 000.
    batch = Batch()
    batch.put(AUDIT, AuditRow(key, now, actor, action, dag_id, run_id, detail))
    batch.notify = True
    await db.write(batch)
