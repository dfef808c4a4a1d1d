"""Calls whose outcome is recorded, so that a task's body can be run again from the top.

`sleep`, `receive` and `call` hold no slot while they wait. `blocking` has them for plain `def`.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from datetime import datetime, timedelta
from typing import Any

from runtime.sdk.durable import blocking
from runtime.sdk.durable.calls import (
    HasDagId,
    call_of,
    current_step,
    journal,
    receive_of,
    sleep_of,
)
from runtime.sdk.steps import TIMEOUT, ReplayError, RetryAfter

__all__ = [
    "ReplayError",
    "RetryAfter",
    "blocking",
    "call",
    "emit",
    "idempotency_key",
    "receive",
    "sleep",
    "timeout",
]


async def sleep(until: float | timedelta | datetime) -> None:
    """Wait for some seconds, or until a moment. The deadline is fixed by the first call."""
    await journal("sleep").wait(sleep_of(until))


async def receive(name: str, timeout: float | timedelta | datetime | None = None) -> Any:
    """Take the next signal of this name that was sent to the run, or raise `TimeoutError`."""
    return await journal("receive").wait(receive_of(name, timeout))


async def call(dag: str | HasDagId, conf: Mapping[str, Any] | None = None) -> Any:
    """Start a run of a DAG, once, and give its result. Raises `RunFailed` if it has none."""
    return await journal("call").wait(call_of(dag, conf))


@contextlib.asynccontextmanager
async def timeout(until: float | timedelta | datetime) -> AsyncIterator[None]:
    """As `asyncio.timeout`, with a deadline that is recorded and outlasts waits and restarts."""
    of_task, wait = journal("timeout"), sleep_of(until)
    wait.name = TIMEOUT
    late: TimeoutError | None = None

    async def expire() -> None:
        nonlocal late
        try:
            await of_task.wait(wait)
        except TimeoutError as error:
            late = error
            limit.reschedule(0)

    try:
        async with asyncio.timeout(None) as limit:
            timer = asyncio.create_task(expire())
            try:
                await asyncio.sleep(0)  # The deadline is the block's first call on every replay.
                yield
            finally:
                timer.cancel()
    except TimeoutError:
        if late and limit.expired():
            raise late from None  # If this ends the try, the next one gets a new deadline.
        raise


async def emit(value: Any) -> None:
    """Add a value to the task's stream, once."""
    await journal("emit", in_step=True).emit(value)


def idempotency_key() -> str:
    """Names the running step, for a service that must not act twice. Only a clear changes it."""
    if running := current_step.get():
        return running.idempotency_key()
    raise RuntimeError(
        "durable.idempotency_key() works only inside a step. A task has ti.idempotency_key."
    )
