"""Tables of what was asked for: commands on their way to the leader, and the audit trail."""

from __future__ import annotations

from runtime.stores.table import Index, Row, Table


class CommandRow(Row):
    id: str
    at: float
    body: bytes
    reply: bytes | None = None


class AuditRow(Row):
    id: int
    at: float
    actor: str
    action: str
    dag_id: str | None = None
    run_id: str | None = None
    detail: str | None = None


COMMAND = Table("command", CommandRow, ("id",), (Index("command_open", ("at",), "reply IS NULL"),))
AUDIT = Table("audit", AuditRow, ("id",), (Index("audit_dag", ("dag_id", "id")),))

TABLES = (COMMAND, AUDIT)
