"""A small stand-in for the dicts of a waiting run, most of which hold one entry."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping, ValuesView
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def shrunk(mapping: MutableMapping[K, V]) -> MutableMapping[K, V]:
    """The same entries, in less memory if there is one or none."""
    if not mapping:
        return {}  # An emptied dict keeps its table.
    if len(mapping) > 1:
        return mapping
    ((key, value),) = mapping.items()
    return _OneEntry(key, value)


class _OneEntry(MutableMapping[K, V]):
    """Takes 64 bytes where a dict takes 224. Its first change makes it a dict again."""

    __slots__ = ("_changed", "_key", "_value")

    def __init__(self, key: K, value: V) -> None:
        self._key, self._value = key, value
        self._changed: dict[K, V] | None = None

    def _entries(self) -> dict[K, V]:
        return {self._key: self._value} if self._changed is None else self._changed

    def _to_change(self) -> dict[K, V]:
        if self._changed is None:
            self._changed = self._entries()
            del self._key, self._value
        return self._changed

    def __getitem__(self, key: K) -> V:
        return self._entries()[key]

    def __iter__(self) -> Iterator[K]:
        return iter(self._entries())

    def __len__(self) -> int:
        return 1 if self._changed is None else len(self._changed)

    def values(self) -> ValuesView[V]:
        return self._entries().values()

    def __setitem__(self, key: K, value: V) -> None:
        self._to_change()[key] = value

    def __delitem__(self, key: K) -> None:
        del self._to_change()[key]
