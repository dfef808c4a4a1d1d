"""A store for code that has no event loop: it is open on a loop of its own, in another thread."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

from runtime.clock import Clock
from runtime.engine.task_requests import TaskRequests
from runtime.errors import NotAllowed
from runtime.sdk.protocol import Request
from runtime.sdk.spec import EVERY_INSTANCE
from runtime.sdk.support.semantics import Semantics
from runtime.sdk.workloads import ExecuteCallback, ExecuteTask, RunInfo, XCom
from runtime.session.session import Session
from runtime.settings import Settings
from runtime.stores.database import connect
from runtime.stores.queries import runs
from runtime.stores.tables.runs import ExpansionRow, TaskRow

T = TypeVar("T")

Work = ExecuteTask | ExecuteCallback


class _Requests(TaskRequests):
    """The leader's answers, from a process that does not lead."""

    async def confirm_absence(self) -> None:
        """It remembers no commit that the database could have lost."""


class Store(ABC):
    """Owns the open database and its loop. All its methods but the coroutines block."""

    def __init__(self, settings: Settings, *, is_ours: bool) -> None:
        self.settings = settings
        self._loop = asyncio.SelectorEventLoop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="runtime", daemon=True)
        self._thread.start()
        try:
            self.session = self.call(self._open(is_ours))
        except BaseException:
            self._stop_loop()
            raise
        self.db = self.session.db
        self.requests = _Requests(self.db, self.session.values, self.session)

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        # In the caller's context, the loop's own records would go to the log of the caller's task.
        return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, self._loop)

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        return self.submit(work).result()

    @abstractmethod
    async def answer(self, request: Request[T], run: RunInfo | None, semantics: Semantics) -> T: ...

    @abstractmethod
    def push(self, work: Work, xcoms: Iterable[XCom]) -> None: ...

    def contents(self, run: int) -> tuple[list[TaskRow], list[ExpansionRow]]:
        return self.call(runs.contents(self.db, [run]))[run]

    def lengths(self, run: int) -> dict[str, dict[str, int]]:
        """Of all that a task could be mapped over in the run, by task and key."""
        rows, expansions = self.contents(run)
        found = {each.task_id: {EVERY_INSTANCE: each.length} for each in expansions}
        for row in rows:
            lengths = found.setdefault(row.task_id, {})
            for key, length in (row.decode_detail().lengths or {}).items():
                lengths[key] = length if row.map_index < 0 else lengths.get(key, 0) + 1
        return found

    def close(self) -> None:
        self.call(self.session.close())
        self._stop_loop()

    async def _open(self, is_ours: bool) -> Session:
        url, schema = self.settings.db, self.settings.db_schema
        db = await connect(url, schema, create=is_ours, upgrade=is_ours)
        return Session(db, self.settings, Clock(), _take_no_commands)

    def _stop_loop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


async def _take_no_commands(*_: object) -> None:
    raise NotAllowed("A task that runs by itself cannot ask for changes to runs.")
