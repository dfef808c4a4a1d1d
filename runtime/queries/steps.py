"""A task's durable calls, what it emitted and the runs that it started, as they are shown."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from runtime.commands.steps import receive_revision
from runtime.principal import Scope
from runtime.queries.instances import marker, unmark
from runtime.queries.records import RunName, RunView, when
from runtime.sdk import codec
from runtime.sdk.masking import SecretSet, mask, mask_value
from runtime.sdk.steps import DROPPED, SUCCEEDED
from runtime.states import CANCELLED
from runtime.stores.dialect import quoted
from runtime.stores.queries.reader import Reader, Where
from runtime.stores.queries.steps import Instance
from runtime.stores.tables.steps import CALLS, CHILD, EMITTED, STEP, ChildRow, StepRow

_LAST = 2**63 - 1
_ORDER = f"CASE WHEN position = 0 THEN {_LAST} ELSE position END, started_at, key"


class StepView(Struct):
    """One durable call. Its `key` names it to `clear`."""

    key: str
    kind: str  # step, sleep, receive, call or emit
    name: str
    state: str  # waiting, retrying, success, failed or cancelled
    tries: int
    started_at: datetime
    ended_at: datetime | None
    due_at: datetime | None  # The deadline of a wait, or the time of a step's next try.
    result: Any = None
    error: str | None = None
    child: RunName | None = None

    @classmethod
    def of(cls, row: StepRow, secrets: SecretSet | None, *, is_over: bool) -> StepView:
        """`is_over` if the task has ended, and so waits for nothing."""
        is_cancelled = row.state != SUCCEEDED and (
            row.mark == DROPPED or (is_over and not row.position)
        )
        state = CANCELLED if is_cancelled else row.state
        times = when(row.started_at), when(row.ended_at), when(row.due_at)
        view = cls(row.key, row.kind, mask(row.name, secrets), state, max(row.tries, 1), *times)
        if state == SUCCEEDED and row.value:
            view.result = mask_value(codec.readable(row.value), row.name, secrets)
        view.error = row.error and mask(row.error, secrets)
        if row.kind == "call" and row.target:
            view.child = RunName(row.name, row.target)
        return view


class ReceiveView(Struct):
    """A `durable.receive` that waits. Its `prompt` is what the task emitted just before it."""

    name: str
    prompt: Any
    due_at: datetime | None
    revision: str


class EmittedView(Struct):
    """One value of a task's stream. Pass `id` as `after` to go on from it."""

    id: str
    at: datetime
    value: Any


class ChildView(Struct):
    """A run, and the task instance that started it."""

    task_id: str
    map_index: int
    run: RunView


def step_marker(row: StepRow) -> str:
    return marker(row.position or _LAST, row.started_at, row.key)


async def listing(
    db: Reader,
    instance: Instance,
    limit: int,
    after: str | None,
    *,
    kind: str | None,
    largest: int | None,
    in_place: bytes,
) -> list[StepRow]:
    """In the order of their ends, then those that wait. Values over `largest` become `in_place`."""
    where = _of(instance).add("kind = ?", kind)
    if after is not None:
        where.add(f"({_ORDER}) > (?, ?, ?)", *unmark(after, (int, float, str)))
    value, args = "value", []
    if largest is not None:
        value, args = f"CASE WHEN length(value) <= {largest:d} THEN value ELSE ? END", [in_place]
    columns = ", ".join(value if name == "value" else quoted(name) for name in STEP.columns)
    query = f"SELECT {columns} FROM step {where} ORDER BY {_ORDER} LIMIT ?"
    return [StepRow(*row) for row in await db.fetch(query, *args, *where.args, limit)]


async def questions(
    db: Reader, rows: Sequence[StepRow], secrets: SecretSet | None, largest: int
) -> list[ReceiveView]:
    """For the open `receive` calls of one task instance."""
    prompt = None
    if rows:
        where = _of((rows[0].run, rows[0].task_id, rows[0].map_index)).add("position > 0")
        for last in await where.first(db, STEP, 1, by="position DESC"):
            if last.kind == "emit" and len(last.value) <= largest:
                prompt = mask_value(codec.readable(last.value), beside=secrets)
    return [ReceiveView(row.name, prompt, when(row.due_at), receive_revision(row)) for row in rows]


async def emitted(db: Reader, instance: Instance, after: int, limit: int) -> list[StepRow]:
    where = _at(instance).add(EMITTED).add("position > ?", after)
    return await where.first(db, STEP, limit, by="position")


async def children(
    db: Reader, scope: Scope, limit: int, after: int | None, **filters: Any
) -> list[ChildRow]:
    """Oldest first, without those that have been deleted."""
    where = Where(**filters).add("child > ?", after)
    run = Where().add("id = child").within(scope, "dag_run.dag_id")
    where.add(f"EXISTS (SELECT 1 FROM dag_run {run})", *run.args)
    return await where.first(db, CHILD, limit, by="child")


def _at(instance: Instance) -> Where:
    return Where(run=instance[0], task_id=instance[1], map_index=instance[2])


def _of(instance: Instance) -> Where:
    return _at(instance).add("space = ?", CALLS)
