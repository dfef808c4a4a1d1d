"""Tables of what was asked for: commands on their way to the leader, and the audit trail."""

from __future__ import annotations

from runtime.stores.table import Index, Row, Table

REPLY_LIFE = 3600.0  # A command's sender may not have read a younger reply.


class CommandRow(Row):
    """The reply is committed with the command's effect, so a command that has one is done."""

    id: str
    at: float  # When it was sent, and then when it was answered.
    body: bytes
    reply: bytes | None = None


class AuditRow(Row):
    """Who did what, and when."""

    id: int
    at: float
    actor: str
    action: str
    dag_id: str | None = None
    run_id: str | None = None
    detail: str | None = None


COMMAND = Table(
    "command",
    CommandRow,
    ("id",),
    (Index("command_open", ("at",), "reply IS NULL"),),
    replaceable="command.reply IS NULL",
)
AUDIT = Table("audit", AuditRow, ("id",), (Index("audit_dag", ("dag_id", "id")),))

TABLES = (COMMAND, AUDIT)
