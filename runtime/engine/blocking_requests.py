"""Answers blocking requests on a second event loop, so that they never wait for the first.

A task on the loop that calls `Variable.get` holds the loop until it has the answer. The second loop
has its own thread and its own connections, and is started only if that ever happens.
"""

from __future__ import annotations

import asyncio
import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from runtime.engine.task_requests import TaskRequests
from runtime.sdk.protocol import COMMANDS, Request, RequestFailed
from runtime.sdk.support.semantics import Semantics
from runtime.sdk.workloads import RunInfo
from runtime.stores.background import cancel_and_wait
from runtime.stores.database import Database, connect
from runtime.stores.queries.reader import patiently

if TYPE_CHECKING:
    from runtime.session.session import Session

T = TypeVar("T")


class BlockingRequestLoop:
    """Owns the second loop, its thread and its connection, and picks the loop for each request."""

    def __init__(self, session: Session, main_requests: TaskRequests) -> None:
        self._session = session
        self._main = asyncio.get_running_loop()
        self._main_thread = threading.get_ident()
        self._main_requests = main_requests
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._opening: asyncio.Task[tuple[Database, TaskRequests]] | None = None
        self._closed = False

    def ask_blocking(self, request: Request[T], run: RunInfo | None, semantics: Semantics) -> T:
        if run and (known := self._session.values.recall(request, run.key)) is not None:
            return known
        return self._submit(request, run, semantics).result()

    async def ask(self, request: Request[T], run: RunInfo | None, semantics: Semantics) -> T:
        if threading.get_ident() == self._main_thread:
            return await self._main_requests.answer(request, run, semantics)
        return await asyncio.wrap_future(self._submit(request, run, semantics))

    async def close(self) -> None:
        with self._lock:
            self._closed, loop = True, self._loop
        if loop:
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._wind_up(), loop))
            loop.call_soon_threadsafe(loop.stop)

    def _submit(self, request: Request[T], run: RunInfo | None, semantics: Semantics) -> Future[T]:
        if issubclass(type(request), COMMANDS):
            if threading.get_ident() == self._main_thread:
                raise RequestFailed(
                    "Code on the event loop cannot block while a run is started or changed. "
                    "Make the call in a thread, as with asyncio.to_thread."
                )
            answer = self._main_requests.answer(request, run, semantics)
            return asyncio.run_coroutine_threadsafe(answer, self._main)
        with self._lock:
            if self._closed:
                raise RequestFailed("The runtime has stopped.")
            if self._loop is None:
                self._loop = asyncio.SelectorEventLoop()
                threading.Thread(target=_serve, args=(self._loop,), daemon=True).start()
            return asyncio.run_coroutine_threadsafe(
                self._answer(request, run, semantics), self._loop
            )

    async def _answer(self, request: Request[T], run: RunInfo | None, semantics: Semantics) -> T:
        if self._opening is None or (self._opening.done() and self._opening.exception()):
            self._opening = asyncio.create_task(self._open())
        _, requests = await asyncio.shield(self._opening)
        return await requests.answer(request, run, semantics)

    async def _open(self) -> tuple[Database, TaskRequests]:
        session = self._session
        db = await patiently(connect, session.settings.db, session.settings.db_schema)
        return db, TaskRequests(db, session.values.through(db), session)

    async def _wind_up(self) -> None:
        others: set[asyncio.Task[Any]] = asyncio.all_tasks() - {asyncio.current_task()}
        opening = self._opening
        if opening and opening.done() and not opening.exception():
            await opening.result()[0].close()
        await cancel_and_wait(others)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()
