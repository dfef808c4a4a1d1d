"""Tells the readers of tasks' streams when there is more, by one reading of the store for all."""

from __future__ import annotations

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from runtime.stores.background import start_service, wait_at_most
from runtime.stores.queries.reader import PatientReader
from runtime.stores.queries.steps import Instance, Progress, progress
from runtime.stores.tables.steps import STEP
from runtime.stores.waiters import Waiters

if TYPE_CHECKING:
    from runtime.session.commit import Commit, Observer
    from runtime.session.session import Session

SHORTEST_PAUSE = 0.02
POLL = 1.0  # Another process hints at each emitted value, but not at the end of a task.


class StreamWatch:
    """Owns the readers' events, and a task that lives while there is a reader."""

    def __init__(self, session: Session, observers: list[Observer]) -> None:
        self.session, self._observers = session, observers
        self._readers = Waiters[Instance, asyncio.Event]()
        self._known: dict[Instance, Progress | None] = {}
        self._look = asyncio.Event()

    @contextlib.contextmanager
    def reader(self, instance: Instance, news: asyncio.Event) -> Iterator[None]:
        """Meanwhile `news` is set whenever the stream may have grown or ended."""
        if not self._readers:
            self._observers.append(self._committed)
            self._task = start_service("runtime streams", self._read, self._listen)
        try:
            with self._readers.waiting(news, instance):
                yield
        finally:
            if instance not in self._readers:
                self._known.pop(instance, None)
            if not self._readers:
                self._observers.remove(self._committed)
                self._task.cancel()

    def _wake(self, instance: Any) -> None:
        for news in self._readers.of(instance):
            news.set()

    def _committed(self, commit: Commit) -> None:
        for table, key in commit.other_rows:
            if table is STEP:
                self._wake(key[:3])
        for instance in self._readers.keys() & commit.instances.keys():
            self._wake(instance)

    async def _listen(self) -> None:
        async for _ in self.session.db.hints():
            if self.session.leader is None:
                self._look.set()
        self._wake_all()  # The session is closed, which the readers then raise.
        self._task.cancel()

    def _wake_all(self) -> None:
        for instance in self._readers:
            self._wake(instance)

    async def _read(self) -> None:
        db = PatientReader(self.session.db)
        while True:
            await wait_at_most(POLL, self._look)
            self._look.clear()
            if self.session.failure:
                return self._wake_all()
            runs = defaultdict[tuple[str, int], list[int]](list)
            for run, task_id, index in self._readers:
                runs[task_id, index].append(run)
            for place, keys in runs.items():
                found = await progress(db, *place, keys)
                for instance in self._readers.keys() & {(key, *place) for key in keys}:
                    if self._known.get(instance, ...) != (present := found.get(instance[0])):
                        self._known[instance] = present
                        self._wake(instance)
            await asyncio.sleep(SHORTEST_PAUSE)
