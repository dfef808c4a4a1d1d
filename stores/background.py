"""Background work whose failure is always heard of, and ways to wait for it and to end it."""

from __future__ import annotations

import asyncio
import contextvars
import logging
from collections.abc import Callable, Collection, Coroutine
from contextlib import suppress
from typing import Any

import anyio

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 60.0

Service = Callable[[], Coroutine[Any, Any, None]]

log = logging.getLogger("runtime")


def in_background(
    work: Coroutine[Any, Any, None],
    name: str,
    on_error: Callable[[Exception], object] | None = None,
) -> asyncio.Task[None]:
    """A task that outlives its caller, and so must not keep the caller's context.

    If it raises, `on_error` is told. Without one, the error is logged.
    """

    def ended(task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if on_error and isinstance(error, Exception):
            on_error(error)
        elif error:
            log.error("The task %r failed.", name, exc_info=error)

    task = asyncio.create_task(work, name=name, context=contextvars.Context())
    task.add_done_callback(ended)
    return task


class Background(set[asyncio.Task[None]]):
    """The tasks that one owner has in the background. Each leaves the set when it ends."""

    def start(
        self,
        work: Coroutine[Any, Any, None],
        name: str,
        on_error: Callable[[Exception], object] | None = None,
    ) -> asyncio.Task[None]:
        task = in_background(work, name, on_error)
        self.add(task)
        task.add_done_callback(self.discard)
        return task


async def keep_running(name: str, first: Service, *others: Service) -> None:
    """Run services together until they return. If one fails, log that and start them again."""
    pause = FIRST_PAUSE
    while True:
        try:
            async with anyio.create_task_group() as group:
                for service in others:
                    group.start_soon(service)
                await first()  # Here it is cancelled only once, and so may await its clean-up.
        except Exception:
            log.exception("The service %r failed, and starts again in %g s.", name, pause)
        else:
            return
        await asyncio.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE)


def start_service(name: str, *services: Service) -> asyncio.Task[None]:
    """For an owner that lives in no task of its own. It cancels the result when it closes."""
    return in_background(keep_running(name, *services), name)


async def wait_at_most(seconds: float | None, event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def cancel_and_wait(tasks: Collection[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


class Pace:
    """Lets the event loop turn during long work, which may share it with the scheduler."""

    STRIDE = 250  # Small steps, of some microseconds each.

    def __init__(self) -> None:
        self._steps = 0

    async def after(self, steps: int) -> None:
        self._steps += steps
        if self._steps >= self.STRIDE:
            self._steps = 0
            await asyncio.sleep(0)
