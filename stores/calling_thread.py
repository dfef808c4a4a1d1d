"""Lets a coroutine use its blocked caller's thread, for what belongs to that thread."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class CallingThread:
    """Owns the functions that a thread is asked to call while it waits for a coroutine."""

    def __init__(self) -> None:
        self._asked: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()

    def wait_for(self, ending: Future[T]) -> T:
        ending.add_done_callback(lambda _: self._asked.put(None))
        while asked := self._asked.get():
            function, answer = asked
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(function())
                except Exception as error:
                    answer.set_exception(error)
        return ending.result()

    async def call(self, function: Callable[[], T]) -> T:
        answer: Future[T] = Future()
        self._asked.put((function, answer))
        return await asyncio.wrap_future(answer)


calling_thread: ContextVar[CallingThread | None] = ContextVar("calling_thread", default=None)


async def on_calling_thread(function: Callable[[], T]) -> T:
    """With no blocked caller, that is this thread."""
    thread = calling_thread.get()
    return await thread.call(function) if thread else function()
