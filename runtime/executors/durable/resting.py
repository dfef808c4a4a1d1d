"""Finds what a suspended body waits for: its durable calls, asyncio's timers, or other work.

Before Python 3.14 asyncio cannot say what a task awaits, and no version can say which timers it
has set. So this follows `cr_await`, and asks the collector what each suspended frame holds.
Whatever is not understood counts as work, which costs a slot and never a result.
"""

from __future__ import annotations

import asyncio
import gc
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from math import inf
from types import (
    AsyncGeneratorType,
    CellType,
    CoroutineType,
    FrameType,
    FunctionType,
    GeneratorType,
    MethodType,
)
from typing import Any, NamedTuple

Future = asyncio.Future[Any]

_SUSPENDED = CoroutineType, AsyncGeneratorType, GeneratorType
_COLLECTIONS = list, tuple, set, frozenset, deque
_EXITS = "__aexit__", "__exit__"
_RUNNER, _CALLS = "runtime.executors.runner", "runtime.sdk.durable"
_LIBRARIES = "asyncio.", "anyio."


class Timer(NamedTuple):
    """A timeout of asyncio or anyio that has not fired yet."""

    when: float = inf
    fire: Callable[[], object] | None = None  # Makes it fire now, where its kind allows that.


NO_TIMER = Timer()


class Survey:
    """Owns the result of one look at a body's tasks. It stops at the first one that works."""

    def __init__(self, tasks: Iterable[Future], in_calls: Container[Any]) -> None:
        self.timers: dict[Future, Timer] = {}
        """The earliest timeout around each task that is in a durable call, if it has one."""
        self.seen: dict[Future, Timer] = {}
        self.finished: set[Future] = set()
        self._in_calls = in_calls
        self._agenda = [(task, NO_TIMER) for task in tasks]
        self._joins: dict[object, list[Future]] = {}  # Each `gather` or task group that is awaited.
        self._read: set[int] = set()  # Many branches may hold one long list of tasks.
        self._blocked: list[list[Any]] = []  # Each on one lock or queue, and its inner parts.
        self._owned: set[int] = set()
        self._is_only_joined = True
        self.is_at_rest = self._walk() and all(
            any(id(each) in self._owned for each in parts) for parts in self._blocked
        )
        """Whether only the end of a durable call, or one of `timers`, lets the body go on."""

    def needs_all(self, tasks: Iterable[Future | None]) -> bool:
        """Whether nothing comes of one of these succeeding before they all have."""
        if not self._is_only_joined or len(self._joins) != 1:
            return False
        joined = {task for tasks in self._joins.values() for task in tasks if not task.done()}
        return joined == set(tasks) and all(
            isinstance(task, asyncio.Task) and _module(task.get_coro()).startswith(_CALLS)
            for task in joined
        )

    def _walk(self) -> bool:
        while self._agenda:
            future, timer = self._agenda.pop()
            if future.done():
                self.finished.add(future)
                continue
            if future in self.seen and self.seen[future].when <= timer.when:
                continue
            self.seen[future] = timer
            if isinstance(future, asyncio.Task):
                if not self._visit(future, timer):
                    return False
            elif type(future).__module__ == "asyncio.tasks":  # That of `gather`.
                lists = (part for part in _parts(future) if type(part) is list)  # Not its waiters.
                self._join(future, _futures(lists), timer)
            else:
                return False
        return True

    def _visit(self, task: asyncio.Task[Any], timer: Timer) -> bool:
        frames, awaited = _frames(task)
        is_in_call = task in self._in_calls
        if not is_in_call and (awaited is None or awaited.done()):
            return False
        entered = []
        for frame in frames:
            held = _parts(frame)
            for manager in _entered(held):
                entered.append(id(manager))
                timer = min(timer, _timeout_of(manager), key=_when)
                if type(manager).__name__ == "TaskGroup":
                    self._agenda += [(each, timer) for each in _members(manager, task)]
            if is_in_call:  # It may be the one that fills a queue, or sets an event.
                self._owned.update(id(each) for each in held if not hasattr(type(each), _EXITS[0]))
            if not _module(frame).startswith(_LIBRARIES):
                futures = _futures(each for each in held if id(each) not in self._read)
                self._read.update(map(id, held))
                self._agenda += [(it, NO_TIMER) for it in futures if type(it) is not asyncio.Future]
        is_entering = any(_frame(frame).f_code.co_name == "__aenter__" for frame in frames)
        self._owned.update(entered[:-1] if is_entering else entered)
        if is_in_call and timer is not NO_TIMER:
            self.timers[task] = timer
        return is_in_call or (awaited is not None and self._follow(task, frames, awaited, timer))

    def _follow(self, task: Future, frames: list[Any], awaited: Future, timer: Timer) -> bool:
        """Whether a task that is in no durable call waits only for others of the body."""
        inner: list[Any] = []
        for frame in frames:
            inner = [*inner, frame] if _module(frame).startswith(_LIBRARIES) else []
        if type(awaited) is not asyncio.Future:
            self._is_only_joined &= not isinstance(awaited, asyncio.Task)
            self._agenda.append((awaited, timer))
            return True
        owners = [_frame(frame).f_locals.get("self") for frame in inner]
        if groups := [owner for owner in owners if type(owner).__name__ == "TaskGroup"]:
            timer = min(timer, _timeout_of(groups[0]), key=_when)
            self._join(groups[0], _members(groups[0], task), timer)
            return True
        self._is_only_joined = False
        if inner and _module(inner[0]) == "asyncio.tasks":  # `wait`, `wait_for` or `as_completed`.
            held = [part for frame in inner for part in _parts(frame)]
            for caller in frames[-len(inner) - 1 :][:1]:
                held += [part for it in _parts(caller) if _is_iterator(it) for part in _parts(it)]
            handles = (each for each in held if type(each).__name__ == "TimerHandle")
            timer = min(
                [timer, *(Timer(h.when()) for h in handles if not h.cancelled())], key=_when
            )
            others = [each for each in _futures(held) if each not in (awaited, task)]
            self._agenda += [(each, timer) for each in others]
            return any(not each.done() for each in others)
        self._blocked.append([owner for owner in owners if owner is not None])
        return timer is NO_TIMER

    def _join(self, join: object, members: list[Future], timer: Timer) -> None:
        self._joins[join] = members
        self._agenda += [(member, timer) for member in members]


def _frames(task: asyncio.Task[Any]) -> tuple[list[Any], Future | None]:
    """The body's suspended coroutines, outermost first, and the future that the last awaits."""
    frames: list[Any] = []
    link: Any = task.get_coro()
    while link is not None and not isinstance(link, asyncio.Future):
        if not isinstance(link, _SUSPENDED):  # An iterator over a future, or a generator's `asend`.
            wanted = asyncio.Future, *_SUSPENDED
            link = next((each for each in gc.get_referents(link) if isinstance(each, wanted)), None)
        elif (module := _module(link)).startswith(_CALLS):
            return frames, None
        else:
            frames.append(link)
            if module == _RUNNER:  # What lies above it, such as middleware, is not the body's.
                frames.clear()
            link = _attribute(link, "cr_await", "ag_await", "gi_yieldfrom")
    return frames, link


def _attribute(suspended: Any, of_coroutine: str, of_async: str, of_generator: str) -> Any:
    if isinstance(suspended, GeneratorType):
        return getattr(suspended, of_generator)
    is_async = isinstance(suspended, AsyncGeneratorType)
    return getattr(suspended, of_async if is_async else of_coroutine, None)


def _frame(suspended: Any) -> FrameType:
    frame: FrameType = _attribute(suspended, "cr_frame", "ag_frame", "gi_frame")
    return frame


def _module(suspended: Any) -> str:
    frame = _frame(suspended)
    return str(frame.f_globals.get("__name__")) if frame else ""


def _parts(owner: object) -> list[Any]:
    """An object's attributes, or a suspended frame's variables and stack, in their order."""
    parts = []
    for part in gc.get_referents(owner):
        is_namespace = type(part) is dict and not isinstance(owner, _SUSPENDED)
        parts += gc.get_referents(part) if is_namespace or type(part) is CellType else [part]
    return parts


def _futures(held: Iterable[Any]) -> list[Future]:
    """Also those of collections. Only one that begins with a future is read, as others are data."""
    found = []
    for each in held:
        if issubclass(type(each), asyncio.Future):
            found.append(each)
        for items in (each, each.values()) if type(each) is dict else (each,):
            is_collection = type(each) is dict or type(each) in _COLLECTIONS
            if is_collection and issubclass(type(next(iter(items), None)), asyncio.Future):
                found += [item for item in items if isinstance(item, asyncio.Future)]
    return found


def _entered(held: list[Any]) -> Iterator[Any]:
    """The managers of a frame's open `with` blocks, outermost first, also inside `contextlib`'s."""
    for each, following in zip(held, [*held[1:], None], strict=False):
        if type(each) is MethodType and getattr(each, "__name__", "") in _EXITS:
            manager = each.__self__
        elif type(each) is FunctionType and each.__name__ in _EXITS:
            manager = following  # Python 3.14 does not bind it.
        else:
            continue
        yield manager
        for part in _parts(manager) if type(manager).__module__ == "contextlib" else ():
            if isinstance(part, _SUSPENDED):
                yield from _entered(_parts(part))
            elif type(part) is deque:  # The callbacks of an exit stack.
                yield from _entered([callback for _, callback in part])


def _members(group: object, host: Future) -> list[Future]:
    return [
        each
        for each in _futures(_parts(group))
        if isinstance(each, asyncio.Task) and each is not host
    ]


def _timeout_of(manager: Any) -> Timer:
    if issubclass(type(manager), asyncio.Timeout):
        when = manager.when()
        if when is not None and not manager.expired():
            return Timer(when, partial(manager.reschedule, 0))
    elif type(manager).__module__.startswith("anyio."):
        scope = getattr(manager, "cancel_scope", manager)
        if getattr(scope, "deadline", inf) < inf and not scope.cancel_called:
            return Timer(scope.deadline, partial(setattr, scope, "deadline", 0))
    return NO_TIMER


def _is_iterator(held: object) -> bool:
    """Whether it is what `as_completed` returned."""
    module = _module(held) if type(held) is GeneratorType else type(held).__module__
    return module == "asyncio.tasks" and not issubclass(type(held), asyncio.Future)


def _when(timer: Timer) -> float:
    return timer.when
