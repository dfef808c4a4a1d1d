"""Tables about the store itself: its format, who leads it, who waits to, and who serves it."""

from __future__ import annotations

from runtime.stores.table import Row, Table


class FormatRow(Row):
    """The number of the format that the store is in."""

    format: int


class LeaseRow(Row):
    """Who leads, in which term, and until when."""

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
    duration: float  # How long each renewal lasts.


class StandbyRow(Row):
    """A process that would take over. One that stops in order takes its row away."""

    id: str
    term: int  # Of the leader that it last waited behind. It counts for the next ones too.


class ServerRow(Row):
    """A process that serves the pages, or did until it stopped."""

    host: str
    pid: int
    address: str
    started_at: float


FORMAT = Table("runtime_format", FormatRow, ("format",))
LEASE = Table("lease", LeaseRow, ("id",))
STANDBY = Table("standby", StandbyRow, ("id",))
SERVER = Table("server", ServerRow, ("host", "pid"))

TABLES = (FORMAT, LEASE, STANDBY, SERVER)
