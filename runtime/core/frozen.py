"""Keeps the ticks away from runs that a command is reading or rebuilding."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from runtime.core.containment import owner_of
from runtime.core.model import LiveRun

if TYPE_CHECKING:
    from runtime.core.core import Core


class FrozenRuns:
    """Owns the events, timers and queued steps of frozen runs until those thaw.

    Each queue of the core offers its next entry to `put_off`, but only while there are `keys`.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        self.keys: dict[int, list[Callable[[], object]]] = {}  # With what puts each entry back.

    def freeze(self, keys: Iterable[int]) -> None:
        for key in keys:
            self.keys.setdefault(key, [])

    def put_off(self, subject: object, put_back: Callable[[], object]) -> bool:
        owner = owner_of(self._core, [subject])
        if isinstance(owner, LiveRun) and owner.key in self.keys:
            self.keys[owner.key].append(put_back)
            return True
        return False

    def thaw(self, key: int) -> None:
        for put_back in self.keys.pop(key, ()):
            put_back()
        if run := self._core.runs.live.get(key):
            self._core.queue.reconsider(run.gate)
        elif place := self._core.queue.places.get(key):
            self._core.queue.reconsider(place.gate)
