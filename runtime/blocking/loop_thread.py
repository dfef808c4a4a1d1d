"""Keeps a `Client` open on a thread of its own, in whichever process uses it."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar
from weakref import WeakSet

from runtime.client import Client
from runtime.errors import NotRunning
from runtime.stores.calling_thread import CallingThread, calling_thread

T = TypeVar("T")

_every: WeakSet[LoopThread] = WeakSet()
_every_lock = threading.Lock()
_inherited: list[object] = []  # Never freed: closing a parent's connections would break them there.


class LoopThread:
    """Owns the thread, its loop and the opening of the client, which the first call brings about.

    It closes before a fork, so that neither process has the other's connections or thread.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = threading.RLock()
        self._open: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
        self._pid, self._calls = os.getpid(), 0
        self._refusal: str | None = None
        with _every_lock:
            _every.add(self)

    def call(self, begin: Callable[[], Awaitable[T]]) -> T:
        caller = CallingThread()

        async def call() -> T:
            calling_thread.set(caller)
            return await begin()

        self._leave_parent()
        with self._lock:
            loop = self._loop()
            future = asyncio.run_coroutine_threadsafe(call(), loop)
            self._calls += 1
        try:
            return caller.wait_for(future)
        finally:
            future.cancel()  # After Ctrl-C, say.
            with self._lock:
                self._calls -= 1

    def open(self) -> None:
        self._leave_parent()
        with self._lock:
            self._loop()

    def close(self) -> None:
        """Calls that are under way raise `NotRunning`."""
        self._leave_parent()
        with self._lock:
            if self._open is None:
                return
            (loop, thread), self._open = self._open, None
            ending = asyncio.run_coroutine_threadsafe(self._stop(), loop)
            ending.add_done_callback(lambda _: loop.call_soon_threadsafe(loop.stop))
            if thread is not threading.current_thread():  # The collector may run on any.
                thread.join()
                ending.result()

    def close_if_idle(self) -> None:
        self._leave_parent()
        with self._lock:
            if not self._calls:
                self.close()

    async def _stop(self) -> None:
        await self._client.stop()
        if calls := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(calls, timeout=1)

    def _loop(self) -> asyncio.AbstractEventLoop:
        if self._refusal:
            raise NotRunning(self._refusal)
        if self._open is None:
            loop = asyncio.new_event_loop()
            thread = threading.Thread(target=_run, args=(loop,), name="runtime-client", daemon=True)
            thread.start()
            self._open = loop, thread
            try:
                asyncio.run_coroutine_threadsafe(self._client.start(), loop).result()
            except BaseException:
                self.close()
                raise
        return self._open[0]

    def _leave_parent(self) -> None:
        """For a fork that came in the middle of a call, or that told Python only afterwards."""
        if self._pid == os.getpid():
            return
        self._lock, self._calls = threading.RLock(), 0
        if self._open:
            _inherited.append((self._open, self._client._session))
            self._open = self._client._session = None
            if not self._client.settings.db.startswith("postgres"):
                # SQLite would count on the parent's file locks, which a fork does not have.
                self._refusal = (
                    "This process was forked while its SyncClient had SQLite open, which is "
                    "unsafe to use here. Call close() before the fork, or use PostgreSQL."
                )
        self._pid = os.getpid()


def _run(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.get_loop().run_forever()


def _before_fork() -> None:
    with _every_lock:
        every = list(_every)
    for each in every:
        each.close_if_idle()


def _in_child() -> None:
    global _every_lock
    _every_lock = threading.Lock()
    for each in _every:
        each._leave_parent()


os.register_at_fork(before=_before_fork, after_in_child=_in_child)
