"""What one tick produced: rows to commit, and what to do once they are committed."""

from __future__ import annotations

from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import astuple

from runtime.core.model import Dispatch, Instance, InstanceKey, LiveDag, LiveRun, TaskInRun
from runtime.sdk.protocol import SeenPartition
from runtime.sdk.workloads import Error, RunInfo
from runtime.stores.table import Batch, R, Table, Values
from runtime.stores.tables.consumed import ConsumedRow
from runtime.stores.tables.dags import DAG
from runtime.stores.tables.runs import RUN, TASK, XCOM
from runtime.stores.tables.steps import STEP
from runtime.stores.tables.tallies import UNTALLIED

pack = msgpack.Encoder().encode
_KIND = STEP.columns.index("kind")


class Failure(Struct, kw_only=True):
    """An attempt that failed, as it stood then."""

    run: RunInfo
    task_id: str
    map_index: int
    try_number: int
    error: Error
    will_retry: bool


class Changes:
    """Objects are written as they stand at the end of the tick, each once."""

    __slots__ = (
        "awaited",
        "batch",
        "dags",
        "failures",
        "instances",
        "past",
        "rows",
        "runs",
        "sensed",
        "starts",
        "stops",
        "xcoms",
    )

    def __init__(self) -> None:
        self.batch = Batch()  # For deletions.
        self.instances: dict[InstanceKey, Instance] = {}
        self.runs: dict[int, LiveRun] = {}
        self.dags: dict[str, LiveDag] = {}
        self.xcoms: dict[InstanceKey, dict[str, bytes]] = {}
        self.rows: dict[tuple[Table[Any], Values], Values] = {}
        self.starts: list[Dispatch] = []
        self.stops: list[Dispatch] = []
        self.failures: list[Failure] = []
        self.past: list[TaskInRun] = []  # Tasks that now wait only for the previous run.
        self.awaited: list[tuple[str, str, str]] = []  # What durable waits now listen for.
        self.sensed: list[tuple[ConsumedRow, SeenPartition]] = []  # It may be outdated by now.

    def put(self, table: Table[R], row: R) -> None:
        self.rows[table, tuple([getattr(row, name) for name in table.key])] = astuple(row)

    def drop(self, table: Table[Any], key: InstanceKey) -> None:
        """Delete a task instance's rows from a table."""
        if table is XCOM:
            self.xcoms.pop(key, None)
        self.batch.delete(table, run=key[0], task_id=key[1], map_index=key[2])

    def seal(self) -> Batch:
        """Gather all that is to be written."""
        batch = Batch()
        batch.deletes, batch.notify = self.batch.deletes, self.batch.notify
        if self.instances:
            batch.puts[TASK] = [
                (*key, i.state, i.try_number, i.started_at, i.ended_at, i.detail and pack(i.detail))
                for key, i in self.instances.items()
            ]
        if self.xcoms:
            batch.puts[XCOM] = [
                (*instance, key, value)
                for instance, values in self.xcoms.items()
                for key, value in values.items()
            ]
        for run in self.runs.values():
            run.row.detail = None if run.detail is None else pack(run.detail)
            batch.put(RUN, run.row)
            if run.row.ended_at is not None:
                batch.notify = True
                change = 2 * len(run.detail.earlier_ends) + 1 if run.detail else 1
                batch.puts.setdefault(UNTALLIED, []).append((run.key, change))
            elif run.detail and run.detail.earlier_ends:  # It counts no more until it ends again.
                batch.puts.setdefault(UNTALLIED, []).append(
                    (run.key, 2 * len(run.detail.earlier_ends))
                )
        for dag in self.dags.values():
            batch.put(DAG, dag.row)
        for (table, _), values in self.rows.items():
            batch.puts.setdefault(table, []).append(values)
        if STEP in batch.puts and any(row[_KIND] == "emit" for row in batch.puts[STEP]):
            batch.notify = True  # The readers of a stream may be in other processes.
        return batch
