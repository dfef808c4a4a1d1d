"""Makes the blocking form of each method of `Operations` and of `Run`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Iterator
from types import GenericAlias
from typing import Any

from runtime.blocking.loop_thread import LoopThread

_END = object()
_OF_THE_LOOP = ("session", "streams")


class Blocking:
    """Owns an async object, and the thread on which its methods are awaited."""

    _wrapped: Any
    _thread: LoopThread

    def _given(self, value: Any) -> Any:
        """What the caller gets for a method's result."""
        raise NotImplementedError


def members_of(cls: type) -> dict[str, Any]:
    """Its public async methods and properties, but for those that belong to a loop."""
    kinds = inspect.iscoroutinefunction, inspect.isasyncgenfunction, inspect.isdatadescriptor
    public = [name for name in vars(cls) if not name.startswith("_") and name not in _OF_THE_LOOP]
    members = {name: getattr(cls, name) for name in public}  # The look-up imports an operation.
    return {name: each for name, each in members.items() if any(kind(each) for kind in kinds)}


def derive(cls: type, name: str) -> type:
    members = {key: _blocking(key, member) for key, member in members_of(cls).items()}
    return type(name, (Blocking,), members | {"__class_getitem__": classmethod(GenericAlias)})


def _blocking(name: str, member: Any) -> Any:
    if isinstance(member, property):
        return property(lambda self: getattr(self._wrapped, name), doc=member.__doc__)

    def call(self: Blocking, /, *args: Any, **kwargs: Any) -> Any:
        begin = functools.partial(getattr(self._wrapped, name), *args, **kwargs)
        if inspect.isasyncgenfunction(member):
            return _items(self._thread, begin)
        return self._given(self._thread.call(begin))

    return functools.wraps(member)(call)


def _items(thread: LoopThread, begin: Callable[[], AsyncGenerator[Any]]) -> Iterator[Any]:
    items = begin()  # Its loop closes it, if it is dropped before its end.
    while (item := thread.call(lambda: anext(items, _END))) is not _END:
        yield item
