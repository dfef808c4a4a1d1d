"""Lets one coroutine serve callers that await and callers that block."""

from __future__ import annotations

import asyncio
import functools
import inspect
import threading
from collections.abc import Awaitable, Coroutine
from types import CoroutineType, FunctionType, MethodType
from typing import Any, TypeGuard, TypeVar

T = TypeVar("T")

MAIN_TASK = "runtime main task"
"""The name of the asyncio task in which `run_to_end` awaits."""

this_thread = threading.local()
"""A thread that keeps an event loop sets `run` on it, to be used in place of `asyncio.run`."""

_ASYNC_FLAGS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def is_async_callable(function: object) -> bool:
    """Whether it is an `async def`, also behind `partial`, a method or `__call__`."""
    if type(function) is FunctionType:
        return bool(function.__code__.co_flags & _ASYNC_FLAGS)
    if type(function) is MethodType:
        return is_async_callable(function.__func__)
    if isinstance(function, functools.partial):
        return is_async_callable(function.func)
    return callable(function) and inspect.iscoroutinefunction(type(function).__call__)


def is_pending(result: object) -> TypeGuard[Awaitable[Any]]:
    """Whether a call's result is still to be awaited. Far cheaper than `inspect.isawaitable`."""
    return type(result) is CoroutineType or isinstance(result, asyncio.Future)


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run, with no event loop, a coroutine that only makes blocking calls."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    coroutine.close()
    raise RuntimeError("Blocking code tried to wait on an event loop.")


def run_to_end(pending: Awaitable[T]) -> T:
    """Await on a loop of its own, from a thread that has none running."""

    async def wait() -> T:
        if task := asyncio.current_task():
            task.set_name(MAIN_TASK)
        return await pending

    result: T = getattr(this_thread, "run", asyncio.run)(wait())
    return result
