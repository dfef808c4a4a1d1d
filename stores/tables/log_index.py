"""The table by which a search passes over most of the logs without reading them."""

from __future__ import annotations

from runtime.stores.table import Index, Row, Table

OUTDATED = "NOT is_current"


class LogBlockRow(Row):
    """A summary of the pieces of all logs from one position to another. None rules nothing out."""

    high: int
    low: int
    is_current: bool  # False from when some of its pieces are deleted until it is made again.
    dags: str | None
    shapes: str | None
    words: str | None


LOG_BLOCK = Table(
    "log_block", LogBlockRow, ("high",), (Index("log_block_outdated", ("high",), OUTDATED),)
)

TABLES = (LOG_BLOCK,)
