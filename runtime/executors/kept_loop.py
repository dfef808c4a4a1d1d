"""Lets a thread run one async task after another on one event loop, while they leave it clean."""

from __future__ import annotations

import asyncio
import contextvars
import os
import selectors
from collections.abc import Coroutine
from contextlib import closing
from functools import cached_property
from typing import Any, TypeVar

T = TypeVar("T")


class KeptLoop:
    """Owns one thread's loop. To make and close one costs several times a short task's time.

    A loop on which a task has left anything is closed as `asyncio.run` does it, so the next task
    never meets another's callbacks, sockets or settings.
    """

    def __init__(self) -> None:
        self._runner: asyncio.Runner | None = None
        self._pid = os.getpid()

    def run(self, main: Coroutine[Any, Any, T]) -> T:
        if not self._is_usual or os.getpid() != self._pid or asyncio._get_running_loop():
            return asyncio.run(main)
        self._close_if_used()  # Another thread may have posted a call since.
        self._runner = self._runner or asyncio.Runner(loop_factory=_Loop)
        try:
            asyncio.set_event_loop(self._runner.get_loop())
            return self._runner.run(main, context=contextvars.copy_context())
        except BaseException:
            self.close()  # A stop can be raised anywhere, also inside the loop's own code.
            raise
        finally:
            self._close_if_used()
            asyncio.set_event_loop(None)

    def close(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            runner.close()

    @cached_property
    def _is_usual(self) -> bool:
        """Whether the host has left the kind of loop to asyncio."""
        with closing(asyncio.new_event_loop()) as loop:
            return type(loop) is asyncio.SelectorEventLoop

    def _close_if_used(self) -> None:
        loop = self._runner and self._runner.get_loop()
        if isinstance(loop, _Loop) and not loop.is_clean():
            self.close()


class _Selector(selectors.DefaultSelector):
    """Skips a poll that can find nothing: each system call hands the GIL to another thread."""

    def has_sockets(self) -> bool:
        return len(self.get_map()) > 1  # The loop's own only wakes it from a poll that waits.

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        return super().select(timeout) if timeout != 0 or self.has_sockets() else []


class _Loop(asyncio.SelectorEventLoop):
    """Knows its own tasks, as `asyncio.all_tasks` reads those of every loop in the process."""

    def __init__(self) -> None:
        self._polled = _Selector()
        super().__init__(self._polled)
        self._made: set[asyncio.Task[Any]] = set()
        self._at_first = self._settings()

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task = super().create_task(coro, **options)
        self._made.add(task)
        task.add_done_callback(self._made.discard)
        return task

    def is_clean(self) -> bool:
        state = vars(self)
        return (
            not (self._made or state["_ready"] or state["_asyncgens"] or state["_transports"])
            and all(timer.cancelled() for timer in state["_scheduled"])
            and not self._polled.has_sockets()
            and self._settings() == self._at_first
        )

    def _settings(self) -> tuple[object, ...]:
        hooks = self.get_exception_handler(), self.get_task_factory()
        return *hooks, self.get_debug(), vars(self)["_default_executor"]
