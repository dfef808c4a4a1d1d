"""The runs that a backfill stands for: one for each logical date, or for each partition."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from itertools import islice
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from runtime.commands import StartBackfill
from runtime.commands.partitions import date_of_key, require_partitions
from runtime.core.model import LiveDag
from runtime.errors import InvalidInput
from runtime.stores.queries.runs import runs_between, runs_of_partitions
from runtime.stores.tables.runs import RunRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine
    from runtime.sdk.partitions.keys import Keys

MAX_RUNS = 100_000


class Slot(NamedTuple):
    """One run of a backfill. It has an interval or a partition key."""

    run_after: float
    date: float | None
    tick: float | None  # The start of the schedule's own tick, whose place it takes.
    interval: tuple[float | None, float | None] = (None, None)
    partition_key: str | None = None

    @property
    def name(self) -> str | float | None:
        return self.partition_key or self.date


async def slots_of(engine: Engine, dag: LiveDag, command: StartBackfill) -> list[Slot]:
    """In the order in which they are to run."""
    spec, name = (await engine.catalog.newest(dag)).spec, f"DAG {command.dag_id!r}"
    if command.reverse and any(t.depends_on_past or t.wait_for_downstream for t in spec.tasks):
        raise InvalidInput(f"{name} has tasks that depend on the past. Backfill it forwards.")
    now, keys = engine.core.now, engine.partitions.keys(dag)
    if command.partition_keys:
        wanted = _named(command, require_partitions(command.dag_id, keys), now)
    elif keys and dag.row.partitions != "runtime":
        wanted = _partitions(command, keys, now)
    else:
        wanted = _dates(engine, dag, command)
    try:
        slots = await engine.pacer.meanwhile(asyncio.to_thread(list, islice(wanted, MAX_RUNS + 1)))
    except InvalidInput:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, Exception) and engine.tick.is_fatal(error):
            raise
        raise InvalidInput(f"The timetable of {name} failed: {error!r}") from error
    if len(slots) > MAX_RUNS:
        raise InvalidInput(f"That span has over {MAX_RUNS:,} runs of {name}. Fill it in parts.")
    due = list({slot.name: slot for slot in slots if slot.run_after <= engine.core.now}.values())
    if not due:
        kind = "partition" if keys else "logical date"
        raise InvalidInput(
            f"{name} ({spec.schedule.summary}) has no {kind} in that span whose run is due. "
            + ("Name the keys, or widen the span." if keys else "Widen the span.")
        )
    return due[::-1] if command.reverse else due


async def runs_in(engine: Engine, command: StartBackfill, slots: list[Slot]) -> list[RunRow]:
    """Those that the slots may have already, in order of creation."""
    if keys := [slot.partition_key for slot in slots if slot.partition_key]:
        return await runs_of_partitions(engine.db, command.dag_id, keys)
    return await runs_between(engine.db, command.dag_id, command.since, command.until)


def _dates(engine: Engine, dag: LiveDag, command: StartBackfill) -> Iterator[Slot]:
    if (schedule := engine.catalog.schedule(dag)) is None:
        raise InvalidInput(
            f"DAG {command.dag_id!r} has no timetable here that gives dates to fill. Trigger runs "
            "with a logical date instead or, if its timetable is custom code, start its scheduler "
            "first."
        )
    ticks = schedule.between(command.since, min(command.until, engine.core.now))
    return (Slot(tick.run_after, tick.start, tick.start, (tick.start, tick.end)) for tick in ticks)


def _partitions(command: StartBackfill, keys: Keys, now: float) -> Iterator[Slot]:
    for key, date in keys.between(command.since, command.until):
        assert date is not None
        tick = keys.due_at(date)
        if (run_after := date if tick is None else tick) > now:
            return
        yield Slot(run_after, date, tick, partition_key=key)


def _named(command: StartBackfill, keys: Keys, now: float) -> Iterator[Slot]:
    for key in command.partition_keys:
        date = date_of_key(command.dag_id, keys, key)
        if date is None or keys.due_at(date) is None:
            yield Slot(now if date is None else min(date, now), date, None, partition_key=key)
            continue
        # A key may leave out the time of day at which the schedule has it.
        found, date = next(keys.between(date, inf), (None, None))
        tick = None if date is None else keys.due_at(date)
        if found != key or tick is None or tick > now:
            raise InvalidInput(
                f"The schedule of DAG {command.dag_id!r} has not come to a partition {key!r}. "
                "Trigger a run with that key instead."
            )
        yield Slot(tick, date, tick, partition_key=key)
