"""Tables by which old history is deleted in small steps beside a running scheduler."""

from __future__ import annotations

from runtime.stores.table import Row, Table


class DoomedRow(Row):
    """A run that is gone, and whose other rows are still to be deleted."""

    id: int


class HoldRow(Row):
    """While there is one, no run is deleted."""

    token: str
    until: float  # On the database's clock.


DOOMED = Table("doomed_run", DoomedRow, ("id",))
HOLD = Table("history_hold", HoldRow, ("token",))

TABLES = (DOOMED, HOLD)
