"""Tells whether a body can go on only when one of its durable calls ends.

asyncio has no public way to ask what a task awaits. Whatever is not understood here counts as
work, which costs a slot and never a result.
"""

from __future__ import annotations

import asyncio
from collections.abc import Container, Iterable
from types import FrameType
from typing import Any

Future = asyncio.Future[Any]


def are_at_rest(tasks: Iterable[Future], in_calls: Container[Any]) -> bool:
    """Whether each task has ended, is in a durable call, or waits only for tasks that are."""
    agenda, seen = list(tasks), set[Future]()
    while agenda:
        future = agenda.pop()
        if future in seen or future.done() or future in in_calls:
            continue
        seen.add(future)
        awaited = _awaited_by(future)
        if awaited is None:
            return False
        agenda += awaited
    return True


def _awaited_by(future: Future) -> Iterable[Future] | None:
    if not isinstance(future, asyncio.Task):
        return getattr(future, "_children", None)  # Those of `gather`.
    waiter: Future | None = getattr(future, "_fut_waiter", None)
    if waiter is None or waiter.done():
        return None
    if isinstance(waiter, asyncio.Task) or hasattr(waiter, "_children"):
        return [waiter]
    frame = _innermost_frame(future)
    if frame is None:
        return None
    module, function, names = frame.f_globals.get("__name__"), frame.f_code.co_name, frame.f_locals
    if module == "asyncio.tasks" and function == "_wait" and names.get("timeout") is None:
        return list(names["fs"])
    if function == "__aexit__" and type(names.get("self")).__name__ == "TaskGroup":
        return getattr(names["self"], "_tasks", None)
    return () if module in ("asyncio.locks", "asyncio.queues") else None


def _innermost_frame(task: asyncio.Task[Any]) -> FrameType | None:
    frame = None
    awaited: object = task.get_coro()
    while inner := getattr(awaited, "cr_frame", None):
        frame, awaited = inner, getattr(awaited, "cr_await", None)
    return frame
