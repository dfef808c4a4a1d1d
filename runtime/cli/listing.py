"""Prints a listing as a table or as a JSON array, reading it a page at a time."""

from __future__ import annotations

import shlex
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from cyclopts import Parameter

from runtime.cli import output
from runtime.cli.options import Json
from runtime.errors import InvalidInput
from runtime.operations.base import LONGEST_PAGE, PAGE, number_after, require_count
from runtime.queries.records import Page

T = TypeVar("T")

Fetch = Callable[..., Awaitable[Page[T]]]
"""An operation that takes `limit` and `after`."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Paging:
    """The flags that every listing takes."""

    limit: int | None = None
    "The most rows to show; by default 100 in a table, and all with --json."

    after: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    "Go on from the marker that a shortened listing gave."

    all: bool = False
    "Show every row."

    as_json: Json = False

    @property
    def most(self) -> int | None:
        if self.limit is None:
            return None if self.all or self.as_json else PAGE
        if self.all:
            raise InvalidInput("--all and --limit contradict each other. Give one of them.")
        return require_count("--limit", self.limit)


FIRST_PAGE = Paging()


@dataclass(frozen=True)
class Listing(Generic[T]):
    """`columns` gives each heading its cell, and `empty` is said when there are no rows."""

    columns: Mapping[str, Callable[[T], Any]]
    empty: str

    async def show(self, fetch: Fetch[T], paging: Paging) -> None:
        rows: list[T] = []
        opening, following = "[", None
        async for page in _pages(fetch, paging.most, paging.after):
            following = page.next
            if not paging.as_json:
                rows += page.items
            elif page.items:
                output.say(opening + ",\n ".join(map(output.to_json, page.items)), end="")
                opening = ",\n "
        if paging.as_json:
            output.say("[]" if opening == "[" else "]")
        elif rows:
            self.print_rows(rows)
        else:
            output.note(self.empty)
        if following:
            output.note(f"There are more. Add --all, or --after {shlex.quote(following)}")

    async def show_list(self, items: Sequence[T], paging: Paging) -> None:
        """The same for an operation that gives everything at once."""

        async def fetch(limit: int, after: str | None) -> Page[T]:
            start = number_after(after) or 0
            end = start + limit
            return Page(list(items[start:end]), str(end) if end < len(items) else None)

        await self.show(fetch, paging)

    def print_rows(self, items: list[T]) -> None:
        cells = self.columns.values()
        output.print_table(list(self.columns), ([of(item) for of in cells] for item in items))


async def every(fetch: Fetch[T], **filters: Any) -> list[T]:
    return [item async for page in _pages(fetch, None, None, **filters) for item in page.items]


async def _pages(
    fetch: Fetch[T], most: int | None, after: str | None, **filters: Any
) -> AsyncIterator[Page[T]]:
    while True:
        page = await fetch(limit=min(most or LONGEST_PAGE, LONGEST_PAGE), after=after, **filters)
        yield page
        after, most = page.next, most and most - len(page)
        if after is None or most == 0:
            return
