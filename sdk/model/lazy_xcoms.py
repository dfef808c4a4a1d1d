"""The sequences that a task gets in place of many values, so that it never holds them all."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from runtime.sdk.protocol import GetXComs, ListXComs

if TYPE_CHECKING:
    from runtime.sdk.model.task_runtime import TaskRuntime

FIRST_PAGE = 64
LARGEST_PAGE = 4096
PAGE_BYTES = 4 * 1024 * 1024


class LazySequence(Sequence[Any]):
    """Compares and prints as a list, and is stored as one if a task returns it."""

    is_lazy_sequence = True

    def at(self, position: int) -> Any:
        raise NotImplementedError

    def __getitem__(self, where: int | slice) -> Any:
        positions = range(len(self))[where]
        return self.at(positions) if isinstance(positions, int) else list(map(self.at, positions))

    def __iter__(self) -> Iterator[Any]:
        return map(self.at, range(len(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | LazySequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))


class TransformedSequence(LazySequence):
    """Another lazy sequence, with a function applied to each item as it is read."""

    def __init__(self, source: Sequence[Any], function: Callable[[Any], Any]) -> None:
        self._source = source
        self._function = function

    def __len__(self) -> int:
        return len(self._source)

    def at(self, position: int) -> Any:
        return self._function(self._source[position])


class LazyXComSequence(LazySequence):
    """What the instances of a mapped task pushed under one key, in order, a page at a time.

    `async for` reads the pages without blocking the loop; every other form blocks for them.
    """

    def __init__(self, runtime: TaskRuntime, request: ListXComs, indexes: list[int]) -> None:
        self._runtime = runtime
        self._request = request
        self.indexes = indexes
        self._page: dict[int, bytes] = {}
        self._page_size = FIRST_PAGE

    @classmethod
    async def open(
        cls,
        runtime: TaskRuntime,
        task_id: str,
        key: str,
        dag_id: str | None = None,
        run_id: str | None = None,
    ) -> LazyXComSequence:
        request = ListXComs(task_id, key, dag_id, run_id)
        values = cls(runtime, request, await runtime.ask(request))
        if values.indexes:
            values._keep(await runtime.ask(values._page_from(0)))
        return values

    def __len__(self) -> int:
        return len(self.indexes)

    def at(self, position: int) -> Any:
        if self.indexes[position] not in self._page:
            # A reader that steps back off the page is probably going backwards.
            back = position + 1 < len(self) and self.indexes[position + 1] in self._page
            start = max(position + 1 - self._page_size, 0) if back else position
            self._keep(self._runtime.channel.ask_blocking(self._page_from(start)))
        return self._decode(position)

    async def __aiter__(self) -> AsyncIterator[Any]:
        for position, index in enumerate(self.indexes):
            if index not in self._page:
                self._keep(await self._runtime.ask(self._page_from(position)))
            yield self._decode(position)

    def _page_from(self, position: int) -> GetXComs:
        of, first = self._request, self.indexes[position]
        limit = min(self._page_size, len(self.indexes) - position)
        return GetXComs(of.task_id, of.key, first, limit, of.dag_id, of.run_id)

    def _keep(self, page: list[tuple[int, bytes]]) -> None:
        self._page = dict(page)
        size = sum(map(len, self._page.values()))
        self._page_size = max(1, min(LARGEST_PAGE, PAGE_BYTES * len(page) // (size + 1)))

    def _decode(self, position: int) -> Any:
        index = self.indexes[position]
        if index not in self._page:
            raise LookupError(
                f"Index {index} of task {self._request.task_id!r} was cleared while it was read."
            )
        return self._runtime.decode(self._page[index])
