"""The records of an asset's page: who makes and uses it, and how its partitions stand."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from msgspec import Struct

from runtime.queries.freshness import Freshness

PartitionState = Literal["present", "stale", "running", "failed", "missing"]
Grain = Literal["hour", "day", "month"]


class Neighbour(Struct, frozen=True, order=True):
    """A task or a DAG beside an asset in lineage, with the kind of its edge."""

    dag_id: str
    task_id: str  # Empty for a DAG that is scheduled on it.
    kind: str


class AssetDetails(Struct):
    """It is empty for an asset that nothing has named or updated."""

    updated_at: datetime | None  # Of its last event.
    freshness: Freshness | None
    producers: list[Neighbour]
    consumers: list[Neighbour]
    hidden: int  # How many DAGs that may not be seen make or use it too.
    stale_runs: int  # What `stale` lists for it.


class PartitionView(Struct, gc=False):
    """One key of an asset. The run is the one that made it, or that fails or runs for it."""

    key: str
    state: PartitionState
    date: datetime | None = None
    updated_at: datetime | None = None
    dag_id: str | None = None
    run_id: str | None = None
    reasons: list[str] = []  # Why it is stale, or what a missing one waits for.


class Partitions(Struct):
    """Keys that are times come newest first, from `since` to `until`, and `counts` is of all those.

    Other keys come in their own order, and have only `items` and `next`.
    """

    items: list[PartitionView]
    next: str | None = None
    grain: Grain | None = None
    timezone: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    earlier: datetime | None = None  # Give it as `until` for the span before, if there is one.
    later: datetime | None = None  # Give it as `since` for the span after.
    counts: dict[str, int] = {}
    days: dict[str, dict[str, int]] = {}  # The same for each day in `timezone` that has a key.
