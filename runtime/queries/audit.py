"""Reads the audit trail. A project sees the entries about its DAGs."""

from __future__ import annotations

from runtime.principal import Scope
from runtime.queries.hidden import hidden_among
from runtime.stores.queries.lineage import last_projects
from runtime.stores.queries.reader import Reader, Where
from runtime.stores.tables.commands import AUDIT, AuditRow

SEARCHED = ("actor", "action", "dag_id", "run_id", "detail")
TEXT = " || ' ' || ".join(f"coalesce({column}, '')" for column in SEARCHED)
HIDDEN_TASK = "a task of another project"


async def entries(
    db: Reader,
    scope: Scope,
    limit: int,
    after: int | None,
    *,
    dag_id: str | None,
    search: str | None,
) -> list[AuditRow]:
    """Newest first."""
    found: list[AuditRow] = []
    while True:
        where = Where(dag_id=dag_id).add("id < ?", after).contains(TEXT, search).within(scope)
        if scope.is_everything:
            return await where.first(db, AUDIT, limit, by="id DESC")
        # An earlier DAG with the same id may have been another project's.
        where.add("at >= (SELECT created_at FROM dag WHERE dag.dag_id = audit.dag_id)")
        rows = await where.first(db, AUDIT, limit, by="id DESC")
        await _hide_tasks(db, scope, rows)
        found += [row for row in rows if row.actor != HIDDEN_TASK or _holds(row, search or "")]
        if len(rows) < limit or len(found) >= limit:
            return found[:limit]
        after = rows[-1].id


async def _hide_tasks(db: Reader, scope: Scope, rows: list[AuditRow]) -> None:
    """What a task does is recorded under the ids of its DAG and its run."""
    first_words = {row.actor.partition(" ")[0] for row in rows if " " in row.actor}
    hidden = await hidden_among(db, scope, await last_projects(db, list(first_words)))
    for row in rows:
        if " " in row.actor and row.actor.partition(" ")[0] in hidden:
            row.actor = HIDDEN_TASK


def _holds(row: AuditRow, text: str) -> bool:
    return text.lower() in " ".join(getattr(row, column) or "" for column in SEARCHED).lower()
