"""Reads XCom values, remembering the small recent ones and those that are being mapped over."""

from __future__ import annotations

import asyncio
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property, partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeVar

from runtime.sdk import codec
from runtime.sdk.protocol import GetItem, GetXCom, Request, RequestFailed
from runtime.sdk.spec import RETURN_KEY
from runtime.sdk.workloads import ExecuteTask, Inputs
from runtime.settings import Settings
from runtime.states import SUCCESS
from runtime.stores.errors import StoreError
from runtime.stores.queries import xcoms
from runtime.stores.queries.reader import PatientReader, Reader
from runtime.stores.tables.objects import MARK
from runtime.stores.tables.runs import INSTANCE, XCOM

if TYPE_CHECKING:
    from runtime.core.changes import Changes
    from runtime.stores.database import Database
    from runtime.stores.objects import Objects

T = TypeVar("T")

RECENT_COUNT, RECENT_SIZE = 4096, 1024
MOST_INPUTS = 8
PAGE, PAGES_KEPT = 256, 8

_task_of = itemgetter(0, 1)  # Of an instance's key.

MappedInputCache = dict[Any, Any]
"""What was read of one task for mapping. By key: its items, or for a mapped task its indexes and
pages. A change to the task drops all this, so a read that was under way lands on the old one."""


class XComCache:
    """Owns the recent XComs in memory, and the reads of others that are under way."""

    def __init__(self, db: Reader, settings: Settings) -> None:
        self._db = PatientReader(db)
        self._settings = settings
        self._recent: OrderedDict[tuple[int, str, int], dict[str, bytes]] = OrderedDict()
        self._mapped_inputs: dict[int, dict[str, MappedInputCache]] = {}
        self._reading: dict[tuple[int, Any], asyncio.Task[Any]] = {}

    def through(self, db: Reader) -> XComCache:
        """The same memory, read through another loop's connection."""
        other = XComCache(db, self._settings)
        other._recent, other._mapped_inputs = self._recent, self._mapped_inputs
        return other

    def note(self, changes: Changes) -> None:
        """Keep up with what the leader has just committed."""
        recent, mapped_inputs = self._recent, self._mapped_inputs
        changed = [*changes.batch.deletes.get((XCOM, INSTANCE), ()), *changes.xcoms]
        for key in filter(recent.__contains__, changed):
            del recent[key]
        for run_key, task_id in set(map(_task_of, changed)) if mapped_inputs else ():
            if run_key in mapped_inputs:
                mapped_inputs[run_key].pop(task_id, None)
        for key, values in changes.xcoms.items():
            instance = changes.instances.get(key)
            is_read_alone = instance and (key[2] < 0 or instance.task.indexed.same_index_children)
            if is_read_alone and instance and instance.state == SUCCESS:
                recent[key] = small = {}
                for name, value in values.items():
                    if len(value) <= RECENT_SIZE and not value.startswith(MARK):
                        small[name] = value
        while len(recent) > RECENT_COUNT:
            recent.popitem(last=False)
        for run in changes.runs.values() if mapped_inputs else ():
            if run.row.ended_at is not None:
                mapped_inputs.pop(run.key, None)

    def clear(self) -> None:
        self._recent.clear()
        self._mapped_inputs.clear()

    def recall(self, request: Request[T], run: int) -> T | None:
        """The answer to a request, if it takes no reading."""
        known: Any = None
        try:
            if type(request) is GetItem:
                items = self._mapped_inputs[run][request.task_id][request.key]
                known = items[request.position] if items else None
            elif type(request) is GetXCom and request.dag_id is None and request.run_id is None:
                known = self._recent[run, request.task_id, request.map_index][request.key]
        except LookupError:
            return None
        answer: T | None = known
        return answer

    def inputs(self, task: ExecuteTask, upstream: Sequence[str]) -> Inputs:
        """What the task is likely to ask for first, as far as it is small and in memory."""
        run, inputs = task.run.key, Inputs({}, {})
        for task_id in upstream[:MOST_INPUTS]:
            for index in {-1, task.map_index}:
                if value := self._recent.get((run, task_id, index), {}).get(RETURN_KEY):
                    inputs.values[task_id, index] = value
        for task_id in task.lengths or ():
            item = self.recall(GetItem(task_id, RETURN_KEY, task.map_index), run)
            if item and len(item) <= RECENT_SIZE:
                inputs.items[task_id, task.map_index] = item
        return inputs

    async def get(self, run: int, task_id: str, index: int, key: str) -> bytes | None:
        known = self._recent.get((run, task_id, index), {}).get(key)
        stored = known or await xcoms.value(self._db, run, task_id, index, key)
        return stored and await self.resolve(stored)

    async def page(
        self, run: int, task_id: str, key: str, first: int, limit: int
    ) -> list[tuple[int, bytes]]:
        found, size = [], 0
        for index, stored in await xcoms.page(self._db, run, task_id, key, first, limit):
            value = await self.resolve(stored) if stored[:1] == MARK else stored
            found.append((index, value))
            size += len(value)
            if size > xcoms.PAGE_BYTES:
                break
        return found

    @cached_property
    def objects(self) -> Objects:
        from runtime.stores.objects import Objects
        from runtime.stores.objects.backends import open_backend

        if self._settings.object_storage is None:
            raise StoreError(
                "This is kept in object storage. Give this process the scheduler's "
                "object_storage and object_storage_options settings."
            )
        options = self._settings.object_storage_options
        return Objects(open_backend(self._settings.object_storage, options))

    async def sweep(self, db: Database) -> None:
        """Delete the objects of history that was deleted."""
        if self._settings.object_storage is not None:
            await self.objects.sweep(db)

    async def resolve(self, stored: bytes) -> bytes:
        """What a stored value stands for: itself, unless it is a reference to an object."""
        return await self.objects.read(stored) if stored[:1] == MARK else stored

    async def item(self, run: int, task_id: str, key: str, position: int) -> bytes:
        cache = self._mapped_inputs.setdefault(run, {}).setdefault(task_id, {})
        if key not in cache and (whole := self._recent.get((run, task_id, -1), {}).get(key)):
            cache[key] = _items_of(task_id, whole)  # At once, so that no other instance waits.
        items = await self._once(cache, key, partial(self._split, run, task_id, key))
        if items is None:
            return await self._nth_value(cache, run, task_id, key, position)
        if position >= len(items):
            raise _gone(task_id, position)
        return items[position]

    async def count_below(self, run: int, task_id: str, key: str, index: int) -> int:
        cache = self._mapped_inputs.setdefault(run, {}).setdefault(task_id, {})
        return bisect_left(await self._indexes(cache, run, task_id, key), index)

    async def _indexes(self, cache: MappedInputCache, run: int, task: str, key: str) -> list[int]:
        return await self._once(cache, (key,), partial(xcoms.indexes, self._db, run, task, key))

    async def _split(self, run: int, task_id: str, key: str) -> list[bytes] | None:
        whole = await self.get(run, task_id, -1, key)
        return None if whole is None else _items_of(task_id, whole)

    async def _nth_value(
        self, cache: MappedInputCache, run: int, task: str, key: str, position: int
    ) -> bytes:
        indexes = await self._indexes(cache, run, task, key)
        if position >= len(indexes):
            raise _gone(task, position)
        number, offset = divmod(position, PAGE)
        read = partial(xcoms.page, self._db, run, task, key, indexes[number * PAGE], PAGE)
        cache.pop((key, number - PAGES_KEPT), None)
        page = await self._once(cache, (key, number), read)
        if offset < len(page):
            return await self.resolve(page[offset][1])
        value = await self.get(run, task, indexes[position], key)  # Too large for its page.
        if value is None:
            raise _gone(task, position)
        return value

    async def _once(
        self, cache: MappedInputCache, name: Any, read: Callable[[], Awaitable[T]]
    ) -> T:
        """Read something into the cache once, however many instances ask for it together."""
        if name in cache:
            known: T = cache[name]
            return known

        async def fill() -> T:
            try:
                cache[name] = found = await read()
                return found
            finally:
                del self._reading[id(cache), name]

        if (id(cache), name) not in self._reading:
            self._reading[id(cache), name] = asyncio.create_task(fill())
        reading: asyncio.Task[T] = self._reading[id(cache), name]
        return await asyncio.shield(reading)


def _items_of(task_id: str, whole: bytes) -> list[bytes]:
    try:
        return codec.split(whole)
    except codec.CodecError as error:
        raise RequestFailed(f"The value of {task_id!r} cannot be mapped over: {error}") from None


def _gone(task_id: str, position: int) -> RequestFailed:
    return RequestFailed(
        f"Task {task_id!r} no longer has an item {position}: it was cleared after this task was "
        "mapped over it. Clear this task too."
    )
