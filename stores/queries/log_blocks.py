"""The pieces of all logs in the order in which they were stored, and the blocks that sum them up.

A piece's position is the time of its commit in microseconds, so a span of time is one of positions.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from itertools import starmap
from typing import NamedTuple

from runtime.stores.database import Database, Statement
from runtime.stores.queries.reader import Reader, Rows, Where
from runtime.stores.tables.log_index import OUTDATED, LogBlockRow
from runtime.stores.tables.objects import MARK

BLOCK_BYTES, BLOCK_PIECES = 512 * 1024, 2000
"""A block is full with either. That much is read and looked through in a few milliseconds."""

FIRST_TIMED = 10**9
"""The pieces of an adopted log are numbered from 1, and so lie below this."""

LAST = 2**63 - 1
OF_ATTEMPT = "run = ? AND task_id = ? AND map_index = ? AND try_number = ?"

Fetch = Callable[..., Awaitable[Rows]]
Attempt = tuple[int, str, int, int]
"""Run, task id, map index and try."""


class Piece(NamedTuple):
    """A stored part of a log, with its DAG."""

    position: int
    text: bytes
    dag_id: str
    run: int
    task_id: str
    map_index: int
    try_number: int

    @property
    def attempt(self) -> Attempt:
        return self.run, self.task_id, self.map_index, self.try_number


async def far_end(fetch: Fetch, low: int, high: int, *, downwards: bool = False) -> int | None:
    """The position at which a block is full that begins at one end of the span, if it gets so."""
    order = f"ORDER BY position {'DESC' if downwards else 'ASC'} LIMIT {BLOCK_PIECES}"
    sizes = f"SELECT position, length(text) FROM task_log WHERE position BETWEEN ? AND ? {order}"
    total = 0
    for count, (position, size) in enumerate(await fetch(sizes, low, high), 1):
        if (total := total + size) >= BLOCK_BYTES or count == BLOCK_PIECES:
            return int(position)
    return None


async def bare_texts(fetch: Fetch, low: int, high: int, of_runs: Where) -> Rows:
    """Only the position and text of each piece, which costs a third of what `pieces` does."""
    query = "SELECT position, text FROM task_log l WHERE position BETWEEN ? AND ?"
    if str(of_runs):
        query += f" AND {_dag_of_piece(of_runs)} IS NOT NULL"
    return await fetch(query, low, high, *of_runs.args)


def _dag_of_piece(of_runs: Where) -> str:
    """A subquery, so that no planner begins with the runs, which may be millions."""
    return f"(SELECT r.dag_id FROM dag_run r {str(of_runs) or 'WHERE TRUE'} AND r.id = l.run)"


async def pieces(fetch: Fetch, low: int, high: int, of_runs: Where | None = None) -> list[Piece]:
    """Newest first, each with the rest of its last line. `of_runs` reads a run as `r`."""
    of_runs = of_runs or Where()
    dag = _dag_of_piece(of_runs)
    rows = await fetch(
        f"SELECT position, text, {dag}, run, task_id, map_index, try_number FROM task_log l "
        f"WHERE position BETWEEN ? AND ? AND {dag} IS NOT NULL ORDER BY position DESC",
        *(*of_runs.args, low, high, *of_runs.args),
    )
    here = (piece for piece in starmap(Piece, rows) if not piece.text.startswith(MARK))
    return [each if each.text.endswith(b"\n") else await _completed(fetch, each) for each in here]


async def _completed(fetch: Fetch, piece: Piece) -> Piece:
    following = f"SELECT position, text FROM task_log WHERE {OF_ATTEMPT} AND position > ?"
    parts, after = [piece.text], piece.position
    while not parts[-1].endswith(b"\n"):
        if not (rows := await fetch(f"{following} ORDER BY 1 LIMIT 1", *piece.attempt, after)):
            break
        [(after, text)] = rows
        parts.append(text[: text.find(b"\n") + 1] or text)
    return piece._replace(text=b"".join(parts))


async def whole_log(fetch: Fetch, attempt: Attempt) -> Rows:
    """The position and text of each piece that is in the database."""
    query = f"SELECT position, text FROM task_log WHERE {OF_ATTEMPT} ORDER BY position"
    return [row for row in await fetch(query, *attempt) if not row[1].startswith(MARK)]


async def summed_up_to(fetch: Fetch) -> int:
    [(high,)] = await fetch("SELECT max(high) FROM log_block")
    return int(high or FIRST_TIMED - 1)


async def blocks_below(
    fetch: Fetch, find: str, high: int, wanted: Sequence[tuple[str, str]], limit: int
) -> Rows:
    """Low and high of the blocks that end below a position, newest first, and whether each may
    have all that is wanted: pairs of a column and a text in it. `find` is the dialect's."""
    tests = [f"({column} IS NULL OR {find}({column}, ?) > 0)" for column, _ in wanted]
    may = f"CASE WHEN {' AND '.join(tests) or 'TRUE'} THEN 1 ELSE 0 END"
    query = f"SELECT low, high, {may} FROM log_block WHERE high < ? ORDER BY high DESC LIMIT ?"
    return await fetch(query, *(text for _, text in wanted), high, limit)


async def block_end_from(fetch: Fetch, position: int) -> int:
    """Where the block ends that has this position, or else the next one. There must be one."""
    [(high,)] = await fetch("SELECT min(high) FROM log_block WHERE high >= ?", position)
    return int(high or position)


async def outdated(db: Reader) -> Rows:
    """Low and high of the newest block that is to be made again, if there is one."""
    return await db.fetch(
        f"SELECT low, high FROM log_block WHERE {OUTDATED} ORDER BY high DESC LIMIT 1"
    )


async def count_pieces(db: Reader, low: int, high: int) -> int:
    query = "SELECT count(*) FROM task_log WHERE position BETWEEN ? AND ?"
    return int((await db.fetch(query, low, high))[0][0])


async def store(db: Database, block: LogBlockRow, count: int) -> None:
    """`count` is how many pieces it had before they were read. Of deleted ones it keeps no word."""
    span = [block.low, block.high]
    statements: list[Statement] = [("DELETE FROM log_block WHERE high = ?", [block.high])]
    if count:
        add = (
            "INSERT INTO log_block (low, high, is_current, dags, shapes, words) "
            "VALUES (?, ?, TRUE, ?, ?, ?) ON CONFLICT DO NOTHING"
        )
        left = "SELECT count(*) FROM task_log WHERE position BETWEEN ? AND ?"
        statements.append((add, [*span, block.dags, block.shapes, block.words]))
        statements.append((f"{_forgetting(*span)} AND {count:d} <> ({left})", span))
    await db.transact(statements)


async def forgetting_runs(db: Reader, runs: str) -> list[Statement]:
    """What goes with each deletion from the logs of some runs, which `runs` lists in SQL."""
    at = "position + 0"  # Or a planner may look for these few among all positions in turn.
    span = f"SELECT min({at}), max({at}) FROM task_log WHERE run IN ({runs})"
    [(low, high)] = await db.fetch(f"{span} AND {at} >= {FIRST_TIMED}")
    return [] if low is None else [(_forgetting(low, high), ())]


def _forgetting(low: int, high: int) -> str:
    emptied = "is_current = FALSE, dags = NULL, shapes = NULL, words = NULL"
    end = f"coalesce((SELECT min(high) FROM log_block WHERE high >= {high:d}), {high:d})"
    return f"UPDATE log_block SET {emptied} WHERE is_current AND high BETWEEN {low:d} AND {end}"


async def count_moved(fetch: Fetch, low: int, high: int, of_runs: Where) -> int:
    """How many logs of the span are in object storage."""
    of_attempt = "l.run = o.of_run AND l.task_id = o.task_id AND l.map_index = o.map_index"
    is_log = f"{of_attempt} AND l.position >= ? AND l.text = o.reference"
    query = (
        f"SELECT count(*) FROM stored_object o JOIN dag_run r ON r.id = o.of_run "
        f"{str(of_runs) or 'WHERE TRUE'} AND r.id <= ? "
        f"AND EXISTS (SELECT 1 FROM task_log l WHERE {is_log})"
    )
    return int((await fetch(query, *of_runs.args, high, low))[0][0])


async def has_adopted(fetch: Fetch, low: int, high: int, of_runs: Where) -> bool:
    """Whether a run of the span has a log that was adopted, whose pieces bear no time."""
    [(first, last)] = await fetch(
        "SELECT (SELECT min(run) FROM task_log WHERE position = 1), "
        "(SELECT max(run) FROM task_log WHERE position = 1)"
    )
    if first is None:
        return False
    query = (
        f"SELECT 1 FROM dag_run r {str(of_runs) or 'WHERE TRUE'} AND r.id BETWEEN ? AND ? "
        "AND (r.ended_at IS NULL OR r.ended_at >= ?) "
        "AND EXISTS (SELECT 1 FROM task_log l WHERE l.run = r.id AND l.position = 1) LIMIT 1"
    )
    return bool(await fetch(query, *of_runs.args, first, min(last, high), low / 1e6))
