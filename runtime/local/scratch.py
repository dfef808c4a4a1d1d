"""The throwaway store that stands where Airflow's tests have its database."""

from __future__ import annotations

import atexit
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from msgspec import msgpack

from runtime.local import project
from runtime.local.store import Store, Work
from runtime.sdk.protocol import GetConnection, GetVariable, Request, SetVariable
from runtime.sdk.support.semantics import Semantics
from runtime.sdk.workloads import RunInfo, XCom
from runtime.settings import Settings
from runtime.stores.queries import runs
from runtime.stores.queries.leader import highest_key
from runtime.stores.table import Batch
from runtime.stores.tables.runs import (
    OF_A_RUN,
    RUN,
    TASK,
    XCOM,
    RunRow,
    TaskDetail,
    TaskRow,
    XComRow,
)
from runtime.stores.tables.tallies import REPLACED, UNTALLIED, UntalliedRow

T = TypeVar("T")

SECRETS = (GetVariable, SetVariable, GetConnection)

_KEPT_SETTINGS = ("default_timezone", "secrets_backend", "max_xcom_size", "max_map_length")
"""The others could lead a test to a deployment's database, executors or buckets."""


class ScratchStore(Store):
    """Owns a temporary database, with the runs, XComs and variables that tests have made."""

    def __init__(self) -> None:
        self._folder, self._pid = temporary_folder(), os.getpid()
        given = project.current().settings
        kept = {name: getattr(given, name) for name in _KEPT_SETTINGS}
        url = f"sqlite:///{self._folder.name}/state.db"
        super().__init__(Settings(db=url, **kept), is_ours=True)
        self.secrets_from: Store | None = None
        """Has the variables and connections, in the place of this one."""
        self.asked_first: Any = None
        """One of Airflow's secrets backends, which comes before all others."""

    async def answer(self, request: Request[T], run: RunInfo | None, semantics: Semantics) -> T:
        found: Any = None
        if self.asked_first and isinstance(request, GetVariable):
            found = self.asked_first.get_variable(request.key)
        elif self.asked_first and isinstance(request, GetConnection):
            found = (found := self.asked_first.get_connection(request.conn_id)) and found.to_data()
        return await self.requests.answer(request, run, semantics) if found is None else found

    def push(self, work: Work, xcoms: Iterable[XCom]) -> None:
        batch, place = Batch(), (work.run.key, work.task_id or "", work.map_index)
        for xcom in xcoms:
            batch.put(XCOM, XComRow(*place, xcom.key, xcom.value))
        self.write(batch)

    def write(self, batch: Batch) -> None:
        if batch:
            self.call(self.db.write(batch))
            self.session.values.clear()

    def find_run(self, dag_id: str, run_id: str | None, date: float | None) -> RunRow | None:
        """By its id or, with none, by its logical date."""
        if run_id is not None:
            return self.call(runs.find_run(self.db, dag_id, run_id))
        found = [] if date is None else self.call(runs.runs_between(self.db, dag_id, date, date))
        return found[-1] if found else None

    def forget_run(self, dag_id: str, run_id: str, date: float | None) -> None:
        """Make room for a run. Each test makes its own, and many use one id or date."""
        batch = Batch()
        for row in filter(None, (self.find_run(dag_id, name, date) for name in (run_id, None))):
            batch.delete(RUN, id=row.id)
            batch.put(UNTALLIED, UntalliedRow(row.id, REPLACED))
            for table in OF_A_RUN:
                batch.delete(table, run=row.id)
        self.write(batch)

    def clear_runs(self, dag_id: str, since: float | None, until: float | None) -> None:
        """The runs stay, with nothing done in them."""
        batch = Batch()
        for row in self.call(runs.runs_between(self.db, dag_id, since, until)):
            batch.put(UNTALLIED, UntalliedRow(row.id, REPLACED))
            for table in OF_A_RUN:
                batch.delete(table, run=row.id)
        self.write(batch)

    def add_run(self, row: RunRow) -> None:
        """Gives the row its key."""
        self.forget_run(row.dag_id, row.run_id, row.logical_date)
        row.id = max(self.call(highest_key(self.db)) + 1, int(time.time() * 1e6))
        self.save_run(row)

    def save_run(self, row: RunRow) -> None:
        batch = Batch()
        batch.put(RUN, row)
        self.write(batch)

    def save_task(self, row: TaskRow, xcoms: Iterable[XCom] = ()) -> None:
        lengths = {xcom.key: xcom.length for xcom in xcoms if xcom.length is not None}
        row.detail = msgpack.encode(TaskDetail(lengths=lengths)) if lengths else None
        batch = Batch()
        batch.put(TASK, row)
        self.write(batch)

    def clear_xcoms(self, run: int, task_id: str, map_index: int) -> None:
        batch = Batch()
        batch.delete(XCOM, run=run, task_id=task_id, map_index=map_index)
        self.write(batch)

    def close(self) -> None:
        if os.getpid() == self._pid:
            super().close()
            self._folder.cleanup()


def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # No disk to wait for.
    return tempfile.TemporaryDirectory(prefix="runtime-", dir=memory)


_open: dict[int, ScratchStore] = {}  # By process, since a fork has not got the store's thread.


def scratch() -> ScratchStore:
    """The store of this process, which is made when it is first needed."""
    if (pid := os.getpid()) not in _open:
        _open[pid] = ScratchStore()
        atexit.register(_open[pid].close)
    return _open[pid]


@contextmanager
def empty_scratch() -> Iterator[ScratchStore]:
    """Another store takes its place meanwhile."""
    before, store = dict(_open), ScratchStore()
    _open[os.getpid()] = store
    try:
        yield store
    finally:
        _open.clear()
        _open.update(before)
        store.close()
