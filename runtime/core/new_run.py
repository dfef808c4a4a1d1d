"""The one place where a run is made and named, whatever calls for it."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from runtime.core.model import LiveDag, LiveRun
from runtime.sdk import codec
from runtime.states import QUEUED
from runtime.stores.tables.runs import RunRow

if TYPE_CHECKING:
    from runtime.core.core import Core

EMPTY_CONF = codec.encode({})


def new_run(
    core: Core,
    dag: LiveDag,
    *,
    kind: str,
    run_id: str | None = None,
    conf: bytes = EMPTY_CONF,
    run_after: float | None = None,
    logical_date: float | None = None,
    interval: tuple[float | None, float | None] = (None, None),
    backfill: int | None = None,
    user_key: str | None = None,
    partition: tuple[str | None, float | None] = (None, None),
    is_ours: bool = True,
) -> LiveRun:
    """Queue a run of the DAG's newest version. Without a `run_id` it is named after its kind."""
    assert dag.dag_index
    row = RunRow(
        id=core.new_id(),
        dag_id=dag.row.dag_id,
        run_id=run_id or "",
        version=dag.dag_index.version,
        kind=kind,
        state=QUEUED,
        conf=conf,
        created_at=core.now,
        run_after=core.now if run_after is None else run_after,
        logical_date=logical_date,
        interval_start=interval[0],
        interval_end=interval[1],
        backfill=backfill,
        user_key=user_key,
        partition_key=partition[0],
        partition_date=partition[1],
    )
    if run_id is None:
        row.run_id = _name(core, row, by_date=dag.dag_index.spec.schedule.names_runs_by_date)
    run = core.runs.add(dag, row, dag.dag_index, is_ours=is_ours)
    core.changes.runs[run.key] = run
    return run


def _name(core: Core, row: RunRow, *, by_date: bool) -> str:
    if row.kind == "scheduled" and row.partition_key is not None:
        moment = row.run_after
    elif row.kind == "asset_triggered" or row.logical_date is None:
        moment = row.id / 1e6  # Unlike the clock, keys never repeat.
    else:
        moment = row.logical_date if by_date or row.kind == "backfill" else row.run_after
    name = f"{row.kind}__{datetime.fromtimestamp(moment, UTC).isoformat()}"
    if row.kind == "scheduled":
        # One run's logical date is the moment when the run before it was due. So the two would
        # share a name when a DAG changes from naming its runs by the one to naming by the other.
        if name == core.schedules.latest_run_ids.get(row.dag_id):
            name += "__2"
        core.schedules.latest_run_ids[row.dag_id] = name
    return name
