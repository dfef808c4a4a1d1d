"""The tables that account for what is in object storage, from before it is there."""

from __future__ import annotations

from runtime.stores.table import Index, Row, Table

MARK = b"\xc1"
"""Starts a reference. Neither an encoded value nor UTF-8 text can start with it."""


class ObjectRow(Row):
    """It has no column `run`, as it must outlast its run until the object is deleted."""

    reference: bytes  # What stands in the XCom's or the log's row.
    of_run: int
    task_id: str
    map_index: int
    term: int  # Of the leader that wrote it.
    created_at: float
    is_settled: bool = False  # The reference is committed by now, or never will be.


class UncopiedRow(Row):
    """A log whose copy for Airflow's remote logging is missing or behind."""

    run: int
    task_id: str
    map_index: int
    try_number: int
    position: int  # Of the log's last piece.
    folder: str  # The DAG folder and the version of Airflow, whose settings name the bucket.
    airflow: int


OBJECT = Table(
    "stored_object",
    ObjectRow,
    ("reference",),
    (Index("object_of_task", ("of_run", "task_id", "map_index", "reference")),),
)
UNCOPIED = Table("uncopied_log", UncopiedRow, ("run", "task_id", "map_index", "try_number"))

TABLES = (OBJECT, UNCOPIED)
