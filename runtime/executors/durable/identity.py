"""Gives each durable call a key that it has again when the body is replayed."""

from __future__ import annotations

import asyncio
from hashlib import blake2b
from typing import Any
from weakref import WeakKeyDictionary

from msgspec import msgpack
from msgspec.msgpack import Ext

from runtime.sdk import codec
from runtime.sdk.codec.standard import FORMS
from runtime.sdk.support.awaiting import MAIN_TASK

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_SETS = frozenset(FORMS[kind].tag for kind in (set, frozenset))


def digest(*parts: Any) -> str:
    return blake2b(msgpack.encode(parts), digest_size=16).hexdigest()


def canonical(value: Any) -> bytes:
    """Its encoding, with sets in order: theirs changes with the process's hash seed."""
    return msgpack.encode(_ordering.decode(codec.encode(value)))


def canonical_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
    if kwargs:
        return canonical([list(args), dict(sorted(kwargs.items()))])
    if _SCALARS.issuperset(map(type, args)):
        try:
            return msgpack.encode([args])  # The same bytes, for much less.
        except (OverflowError, UnicodeEncodeError):  # Only the codec has a form for it.
            pass
    return canonical([list(args)])


def _in_order(tag: int, payload: memoryview) -> Ext:
    parts = _ordering.decode(payload)
    return Ext(tag, msgpack.encode(sorted(parts, key=msgpack.encode) if tag in _SETS else parts))


_ordering = msgpack.Decoder(ext_hook=_in_order)


class Keys:
    """Owns the counts that tell equal calls apart.

    Each asyncio task of the body is a branch, named after its first call, and counts its own. So
    a key does not depend on the order in which branches get their turns.
    """

    def __init__(self, root: asyncio.Task[Any] | None) -> None:
        self.branches: WeakKeyDictionary[asyncio.Task[Any], str] = WeakKeyDictionary()
        self._root = root
        self._counts: dict[str, int] = {}
        self._newest: dict[str, int] = {}

    def next(self, task: asyncio.Task[Any] | None, kind: str, name: str, arguments: bytes) -> str:
        # The body's own task has one name under every executor, as a deploy may move it.
        is_main = task is None or task is self._root or task.get_name() == MAIN_TASK
        branch = "" if task is None or is_main else self.branches.get(task)
        key = alike = digest(branch, kind, name, arguments)
        count = self._counts[alike] = self._counts.get(alike, -1) + 1
        if count:
            key = f"{alike}.{count}"
        if task is not None and branch is None:
            # Branches that begin alike differ only in their order. If that is not the order in
            # which they were made, the key says so, and a replay in another order finds no record.
            number = task.get_name().removeprefix("Task-")
            if number.isdecimal() and int(number) < self._newest.get(alike, 0):
                key += "r"
            elif number.isdecimal():
                self._newest[alike] = int(number)
            self.branches[task] = key
        return key
