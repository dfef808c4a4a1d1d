"""Short ways to make rows and batches."""

from runtime.stores.dialect import columns_of
from runtime.stores.table import Batch
from runtime.stores.tables import TABLES, system
from runtime.stores.tables.runs import XCOM, RunRow, TaskRow, XComRow

SAMPLES = {int: -(2**63), float: 0.1 + 0.2, str: "é'\"?$1 😀", bytes: b"\0\xff", bool: True}


def sample_rows(nulls):
    """A row for each table, with or without None wherever it may stand."""
    return {
        table: table.row(
            *(None if c.nullable and nulls else SAMPLES[c.kind] for c in columns_of(table))
        )
        for table in TABLES
        if table not in system.TABLES
    }


def batch_of(*puts, notify=False):
    batch = Batch()
    batch.notify = notify
    for table, row in puts:
        batch.put(table, row)
    return batch


def run_row(id, dag_id="d", **fields):
    defaults = {"run_id": f"r{id}", "version": 1, "kind": "manual", "state": "success"}
    defaults |= {"conf": b"", "created_at": 1.0, "run_after": 1.0, "ended_at": 2.0}
    return RunRow(id, dag_id, **(defaults | fields))


def task_row(run, task_id="t", map_index=-1, state="success"):
    return TaskRow(run, task_id, map_index, state, 1, 1.0, None, None)


def xcom(key, value=b"v", run=1):
    return XCOM, XComRow(run, "t", -1, key, value)


async def xcoms(store):
    return dict(await store.fetch("SELECT key, value FROM xcom"))
