"""Who waits for what. A key is kept only while somebody waits for it."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from typing import TypeVar

Key = TypeVar("Key")
Waiter = TypeVar("Waiter")


class Waiters(dict[Key, dict[Waiter, None]]):
    """For each key, the events or futures of those who wait for it, oldest first."""

    def of(self, key: Key) -> Collection[Waiter]:
        return self.get(key, ())

    @contextlib.contextmanager
    def waiting(self, waiter: Waiter, *keys: Key) -> Iterator[None]:
        for key in keys:
            self.setdefault(key, {})[waiter] = None
        try:
            yield
        finally:
            for key in keys:
                del self[key][waiter]
                if not self[key]:
                    del self[key]
