"""Finds the lines of all logs that hold a text, newest first, a block at a time.

Blocks and pieces only say where to look. A line is found in its whole log, masked as a reader of
that log gets it, so a secret that was stored before it was known cannot be found either.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from datetime import datetime
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

from msgspec import Struct

from runtime.queries.log_words import folded, plain, wanted_of_blocks, worth_reading
from runtime.queries.records import when
from runtime.sdk.masking import SecretSet, mask_parts, secrets_of
from runtime.stores.queries import log_blocks
from runtime.stores.queries.log_blocks import Attempt, Piece
from runtime.stores.queries.reader import Rows, Where
from runtime.stores.queries.runs import runs_by_key

if TYPE_CHECKING:
    from runtime.principal import Scope
    from runtime.session.session import Session

BLOCKS_AT_ONCE = 64
LONGEST_READ = 30.0  # Seconds for one query. Each is about a block or a log.
SHOWN, BEFORE = 400, 120  # Characters of a long line, and of those how many precede the text.
SMALL = 32 * 1024  # A log of fewer bytes is looked through sooner than a thread could begin.

Place = tuple[int, int]
"""Where a line is: the position of the piece in which it begins, and its number in its log."""


class LogHit(Struct):
    """A line that holds the text. With no `task_id`, it is in the log of the DAG's callbacks."""

    dag_id: str
    run_id: str
    task_id: str | None
    map_index: int
    try_number: int
    line: int  # Its number in that log, from 1.
    at: datetime  # When it was stored.
    text: str  # Of a long line, the part around what was sought.


class LogSearch:
    """Owns one search, and the lines that it has found in each log that it has read."""

    def __init__(
        self, session: Session, scope: Scope, text: str, dag_id: str | None, most: int
    ) -> None:
        self._session, self._most = session, most
        self._fetch = partial(session.db.fetch_aside, seconds=LONGEST_READ)
        self._sought = folded(text.encode())
        self._wanted = wanted_of_blocks(self._sought, dag_id)
        self._of_runs = Where(dag_id=dag_id).within(scope, "r.dag_id")
        self._found: dict[Attempt, dict[int, list[LogHit]]] = {}  # By the position of a piece.

    async def lines(self, low: int, below: Place) -> AsyncGenerator[tuple[Place, LogHit | None]]:
        """The first `most` lines are right. None in place of one tells how far the search is."""
        async for first, last, may_have in self._spans(low, below[0]):
            for piece in await self._pieces_with_it(first, last) if may_have else ():
                for hit in await self._hits(piece, below):
                    yield (piece.position, hit.line), hit
            yield (first, 0), None

    async def left_out(self, low: int, high: int) -> list[str]:
        """Says which logs of the span no search reads."""
        about, said = (self._fetch, low, high, self._of_runs), []
        if count := await log_blocks.count_moved(*about):
            logs = "1 log that is" if count == 1 else f"{count:,} logs that are"
            said.append(f"The search left out {logs} in object storage.")
        if await log_blocks.has_adopted(*about):
            said.append("The search left out the logs that were adopted from Airflow.")
        return said

    async def _spans(self, low: int, high: int) -> AsyncIterator[tuple[int, int, bool]]:
        """Downwards, each with whether it may have the text."""
        fetch = self._fetch
        unsummed = max(low, await log_blocks.summed_up_to(fetch) + 1)
        while high >= unsummed:
            first = await log_blocks.far_end(fetch, unsummed, high, downwards=True) or unsummed
            yield first, high, True
            high = first - 1
        find, below = (
            self._session.db.dialect.find,
            await log_blocks.block_end_from(fetch, high) + 1,
        )
        while high >= low:
            blocks = await log_blocks.blocks_below(fetch, find, below, self._wanted, BLOCKS_AT_ONCE)
            for first, below, may_have in blocks:
                if below >= low and first <= high:
                    yield max(first, low), min(below, high), may_have
            high = min(high, blocks[-1][0] - 1) if blocks else low - 1

    async def _pieces_with_it(self, low: int, high: int) -> list[Piece]:
        texts = await log_blocks.bare_texts(self._fetch, low, high, self._of_runs)
        if not (at := await asyncio.to_thread(worth_reading, self._sought, texts)):
            return []
        pieces = await log_blocks.pieces(self._fetch, min(at), max(at), self._of_runs)
        return await asyncio.to_thread(self._holding, pieces)

    def _holding(self, pieces: list[Piece]) -> list[Piece]:
        return [piece for piece in pieces if self._sought in folded(piece.text)]

    async def _hits(self, piece: Piece, below: Place) -> list[LogHit]:
        if piece.attempt not in self._found:
            self._found[piece.attempt] = await self._read(piece, below)
        return self._found[piece.attempt].get(piece.position, [])

    async def _read(self, piece: Piece, below: Place) -> dict[int, list[LogHit]]:
        session, found = self._session, dict[int, list[LogHit]]()
        rows = await log_blocks.whole_log(self._fetch, piece.attempt)
        for run in await runs_by_key(session.db, [piece.run]):
            await session.vault.mask_readable()
            await session.vault.mask_run(run.id)
            look = partial(self._last_lines, rows, secrets_of(run.conf), below)
            is_small = sum(len(text) for _, text in rows) < SMALL
            name = run.dag_id, run.run_id, piece.task_id or None, piece.map_index, piece.try_number
            for (position, number), line in look() if is_small else await asyncio.to_thread(look):
                hit = LogHit(*name, number, when(position / 1e6), line)
                found.setdefault(position, []).append(hit)
        return found

    def _last_lines(
        self, rows: Rows, secrets: SecretSet | None, below: Place
    ) -> list[tuple[Place, str]]:
        sought, last = self._sought.decode(), deque[tuple[Place, str]](maxlen=self._most)
        for position, first, text in _whole_lines(rows, secrets):
            if position <= below[0] and sought in text.casefold():
                numbered = enumerate(text.split("\n"), first)
                lines = (((position, n), line) for n, line in numbered if sought in line.casefold())
                last.extend(each for each in lines if each[0] < below)
        return [(place, _excerpt(line, sought)) for place, line in reversed(last)]


def _whole_lines(rows: Rows, secrets: SecretSet | None) -> Iterator[tuple[int, int, str]]:
    """For each piece its position, and the first number and text of the lines that begin in it."""
    texts = [text.decode(errors="replace") for _, text in rows]
    log, number = "".join(texts), 1
    ends = [log.find("\n", max(end - 1, 0)) + 1 or len(log) for end in accumulate(map(len, texts))]
    for (position, _), text in zip(rows, mask_parts(log, ends, secrets), strict=True):
        yield position, number, plain(text)
        number += text.count("\n")


def _excerpt(line: str, sought: str) -> str:
    if len(line) <= SHOWN:
        return line
    at = line.casefold().find(sought)
    at -= len(line[:at].casefold()) - len(line[:at])  # Some letters fold to two.
    start = max(at - BEFORE, 0)
    end = start + max(SHOWN, BEFORE + len(sought))
    return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))
