"""Tables of the assets that have a `fresh_within`."""

from __future__ import annotations

from runtime.stores.table import Row, Table


class AgeRow(Row):
    """How old an asset is. It outlasts the events that it was worked out from."""

    uri: str
    watched_since: float  # An asset that was never updated ages from here.
    updated_at: float | None = None
    covers_until: float | None = None  # The end of the latest period that an update was for.

    @property
    def counted_from(self) -> float:
        return self.watched_since if self.updated_at is None else self.updated_at


class BoundRow(Row):
    """One DAG's word on how old an asset may get. It does not hold while the DAG is retired."""

    uri: str
    dag_id: str
    seconds: float
    callback: str  # A digest of `on_stale_callback`, or empty.
    told: float | None = None  # The `counted_from` of the last lapse that was reported.


AGE = Table("asset_age", AgeRow, ("uri",))
BOUND = Table("asset_bound", BoundRow, ("uri", "dag_id"))

TABLES = (AGE, BOUND)
