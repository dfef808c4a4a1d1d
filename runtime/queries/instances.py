"""Reads a run's task instances, filling in those that have no row yet, and their attempts."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, cast

import msgspec

from runtime.errors import InvalidInput, NotFound
from runtime.queries.records import AttemptView, TaskView, when
from runtime.sdk.spec import LINK_KEY
from runtime.states import NONE, AttemptState
from runtime.stores.queries.reader import Reader, Where
from runtime.stores.tables.runs import ATTEMPT, EXPANSION, TASK, XCOM

OF_INSTANCE = "WHERE run = ? AND task_id = ? AND map_index = ?"
_WEB_ADDRESS = re.compile(r"https?://[^/\s]", re.IGNORECASE)

Place = tuple[str, int]


def marker(*key: str | float) -> str:
    return msgspec.json.encode(key).decode()


def unmark(after: str, types: tuple[type, ...]) -> tuple[Any, ...]:
    try:
        return tuple(msgspec.json.decode(after, type=tuple.__class_getitem__(types)))
    except (msgspec.DecodeError, UnicodeError):
        raise InvalidInput(
            f"{after!r:.80} is not a page marker. Pass a page's `next` unchanged."
        ) from None


async def listing(
    db: Reader, run: int, task_ids: list[str], state: str | None, limit: int, after: str | None
) -> list[TaskView]:
    start: Place = ("", -1) if after is None else unmark(after, (str, int))
    if state not in (None, NONE):
        where = Where(run=run, state=state, task_id=task_ids[0] if len(task_ids) == 1 else None)
        where.add("(task_id, map_index) > (?, ?)", *start)
        rows = await where.first(db, TASK, limit, by="task_id, map_index")
        return [TaskView.of(row) for row in rows]
    lengths = {row.task_id: row.length for row in await db.select(EXPANSION, "WHERE run = ?", run)}
    places, found = _places(task_ids, lengths, start), list[TaskView]()
    while len(found) < limit and (wanted := list(islice(places, max(limit, 2000 if state else 0)))):
        span = "(task_id, map_index) >= (?, ?) AND (task_id, map_index) <= (?, ?)"
        rows = await db.select(TASK, f"WHERE run = ? AND {span}", run, *wanted[0], *wanted[-1])
        stored = {(row.task_id, row.map_index): TaskView.of(row) for row in rows}
        views = (stored.get(place) or TaskView(*place, NONE) for place in wanted)
        found += [view for view in views if state in (None, view.state)]
    return found[:limit]


def _places(task_ids: list[str], lengths: dict[str, int], after: Place) -> Iterator[Place]:
    for task_id in task_ids:
        if task_id > after[0] and task_id not in lengths:
            yield task_id, -1
        elif task_id >= after[0] and task_id in lengths:
            first = after[1] + 1 if task_id == after[0] else 0
            yield from ((task_id, index) for index in range(first, lengths[task_id]))


async def one(db: Reader, run: int, task_id: str, index: int) -> TaskView:
    if row := await db.one(TASK, OF_INSTANCE, run, task_id, index):
        return TaskView.of(row)
    expansion = await db.one(EXPANSION, "WHERE run = ? AND task_id = ?", run, task_id)
    if expansion and not 0 <= index < expansion.length:
        raise NotFound(
            f"Task {task_id!r} is mapped. Give an index from 0 to {expansion.length - 1}."
        )
    return TaskView(task_id, index, NONE)


async def attempts(db: Reader, run: int, task_id: str, index: int) -> list[AttemptView]:
    latest = await one(db, run, task_id, index)
    found = {}
    for row in await db.select(ATTEMPT, f"{OF_INSTANCE} ORDER BY try_number", run, task_id, index):
        error = str(failure) if (failure := row.failure()) else None
        times = when(row.started_at), when(row.ended_at)
        found[row.try_number] = AttemptView(
            row.try_number, cast("AttemptState", row.state), *times, error
        )
    if latest.started_at and latest.try_number not in found:
        times = latest.started_at, latest.ended_at
        found[latest.try_number] = AttemptView(
            latest.try_number, latest.state, *times, latest.error
        )
    return list(found.values())


async def links(db: Reader, run: int, task_id: str, map_index: int) -> dict[str, str]:
    """By name. Any task can push such an XCom, so only web addresses are taken."""
    clause = f"{OF_INSTANCE} AND substr(key, 1, {len(LINK_KEY)}) = ? AND length(value) < 8192"
    rows = await db.select(XCOM, f"{clause} ORDER BY key", run, task_id, map_index, LINK_KEY)
    found = {}
    for row in rows:
        with suppress(msgspec.DecodeError):
            address = msgspec.msgpack.decode(row.value, type=str)
            if _WEB_ADDRESS.match(address):
                found[row.key.removeprefix(LINK_KEY)] = address
    return found
