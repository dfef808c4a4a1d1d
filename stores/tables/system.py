"""Tables about the store itself: its format and who leads it. Each has exactly one row."""

from __future__ import annotations

from runtime.stores.table import Row, Table


class FormatRow(Row):
    format: int


class LeaseRow(Row):
    id: int
    term: int  # Rises with each new leader.
    tick: int  # The last batch committed in this term.
    expires_at: float  # On the database's clock. Zero once released.
    holder: str
    host: str
    pid: int
    sign: str  # Names something that lasts only as long as the holder does. May be empty.
    token: str  # Names the term for good. A database that loses commits may repeat its number.
    tick_before: int  # The last batch of the term before.


FORMAT = Table("runtime_format", FormatRow, ("format",))
LEASE = Table("lease", LeaseRow, ("id",))

TABLES = (FORMAT, LEASE)
