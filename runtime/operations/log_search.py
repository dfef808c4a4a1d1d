"""The search across logs."""

from __future__ import annotations

import time
from contextlib import aclosing
from datetime import datetime
from typing import TYPE_CHECKING

from runtime.errors import InvalidInput, require_name
from runtime.operations.about import their_dags
from runtime.operations.base import PAGE, When, one_more
from runtime.operations.declaring import VIEWER, operation
from runtime.queries.instances import marker, unmark
from runtime.queries.log_search import LogHit, LogSearch
from runtime.queries.log_words import plain
from runtime.queries.records import Page, when
from runtime.stores.queries.log_blocks import FIRST_TIMED, LAST

if TYPE_CHECKING:
    from runtime.operations import Operations

DAY = 24 * 3600
LONGEST_TEXT = 1000


class LogHits(Page[LogHit], kw_only=True):
    """Lines, newest first, from `since` on. `not_searched` says which logs were left out."""

    since: datetime
    not_searched: list[str]


@operation(role=VIEWER, about=their_dags)
async def search_logs(
    self: Operations,
    text: str,
    dag_id: str | None = None,
    *,
    since: When | None = None,
    until: When | None = None,
    limit: int = PAGE,
    after: str | None = None,
    patience: float | None = None,
) -> LogHits:
    """The lines of all logs that hold a text, in any case, newest first.

    `since` and `until` bound when a line was written. With no `since`, 24 hours are searched.
    After `patience` seconds it answers with what it has, perhaps nothing, and a `next`.
    """
    _require_text(text)
    if patience is not None and not patience >= 0:
        raise InvalidInput(f"patience is {patience}. Give a number of seconds, from zero up.")
    began, session = time.monotonic(), self.session
    if dag_id is not None:
        await session.dag(require_name("DAG id", dag_id))
    low, high = _positions(self, since, until)
    below = high, LAST
    if after is not None:  # It has the start too, which would otherwise move with the clock.
        low, position, line = (max(0, min(each, LAST)) for each in unmark(after, (int, int, int)))
        low, below = max(low, FIRST_TIMED), (position, line)
    search = LogSearch(session, self._scope, text, dag_id, one_more(limit))
    page = LogHits([], since=when(low / 1e6), not_searched=await search.left_out(low, high))
    reached = below
    async with aclosing(search.lines(low, below)) as lines:
        async for place, hit in lines:
            is_late = patience is not None and time.monotonic() - began >= patience
            if (hit and len(page) == limit) or (is_late and reached < below):
                page.next = marker(low, *reached)
                break
            page.items += [hit] if hit else []
            reached = place if hit else (place[0] - 1, LAST)
    return page


def _require_text(text: str) -> None:
    if not isinstance(text, str) or not plain(text).strip():
        raise InvalidInput("There is no text to search for. Give a word or a part of a line.")
    if len(text) > LONGEST_TEXT:
        raise InvalidInput(f"The text is too long. Give at most {LONGEST_TEXT:,} characters of it.")
    if "\n" in text:
        raise InvalidInput("The text has a line break, and lines are searched. Give one line.")
    if text != text.encode(errors="replace").decode():
        raise InvalidInput("The text is not valid Unicode. Give it in UTF-8.")


def _positions(self: Operations, since: When | None, until: When | None) -> tuple[int, int]:
    first, last = self._moment("since", since), self._moment("until", until)
    if first is None:
        first = (self.session.clock.now() if last is None else last) - DAY
    if last is not None and first > last:
        raise InvalidInput(f"since ({since}) is after until ({until}). Swap them.")
    # The pieces of one tick count on from its time, so `until` includes its whole millisecond.
    high = LAST if last is None else round(last * 1e6) + 999
    return max(round(first * 1e6), FIRST_TIMED), high
