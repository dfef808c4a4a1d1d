"""The days and DAGs that an answer is about, and the reading of their sums."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct, msgpack

from runtime.principal import Scope
from runtime.queries.records import when
from runtime.stores.background import Pace
from runtime.stores.queries.reader import Reader, Rows, Where
from runtime.stores.tallies import DAY, periods_of

T = TypeVar("T")

_decode = msgpack.Decoder().decode


class Findings(Struct, Generic[T]):
    """Of the runs that ended from `since` until before `until`. `total` counts beyond `items`."""

    since: datetime
    until: datetime
    total: int
    items: list[T]


class Window(NamedTuple):
    """Whole days of UTC, of the DAGs in a scope, or of one project or DAG among them."""

    days: range
    scope: Scope
    dag_id: str | None
    project: str | None

    @property
    def span(self) -> tuple[float, float]:
        return float(self.days.start * DAY), float(self.days.stop * DAY)

    def before(self, times: int) -> Window:
        return self._replace(days=range(self.days.start - times * len(self.days), self.days.start))

    def findings(self, total: int, items: list[T]) -> Findings[T]:
        since, until = self.span
        return Findings(when(since), when(until), total, items)

    async def rows(self, db: Reader, columns: str, condition: str = "TRUE") -> AsyncIterator[Rows]:
        """The DAG's id and these columns, a period at a time."""
        for days, first_day in periods_of(self.days):
            where = Where(days=days, first_day=first_day, dag_id=self.dag_id).add(condition)
            where.add("dag_id IN (SELECT dag_id FROM dag WHERE project = ?)", self.project)
            where.within(self.scope)
            yield await db.fetch(f"SELECT dag_id, {columns} FROM period_tally {where}", *where.args)


class TaskSums:
    """Owns some measures of a window, which stay encoded until a DAG's are asked for."""

    def __init__(self) -> None:
        # By DAG, and then by its list of tasks, which is mostly the same in every period.
        self._parts = defaultdict[str, dict[bytes, Rows]](dict)
        self._pace = Pace()

    @classmethod
    async def read(cls, db: Reader, window: Window, *measures: str) -> TaskSums:
        sums = cls()
        async for rows in window.rows(db, ", ".join(("task_ids", *measures))):
            for row in rows:
                sums._parts[row[0]].setdefault(row[1], []).append(row[2:])
        return sums

    def of(self, dag_id: str) -> dict[str, Sequence[Any]]:
        """The measures, by task id."""
        found: dict[str, Sequence[Any]] = {}
        for task_ids, rows in self._parts.get(dag_id, {}).items():
            columns = (_summed(parts) for parts in zip(*rows, strict=True))
            tasks = zip(_decode(task_ids), zip(*columns, strict=True), strict=True)
            if not found:
                found.update(tasks)
                continue
            for task_id, measures in tasks:
                if other := found.get(task_id):
                    measures = tuple(map(sum, zip(measures, other, strict=True)))
                found[task_id] = measures
        return found

    async def by_dag(self) -> AsyncIterator[tuple[str, dict[str, Sequence[Any]]]]:
        for dag_id in self._parts:
            yield dag_id, (tasks := self.of(dag_id))
            await self._pace.after(len(tasks))


def _summed(parts: Sequence[bytes]) -> Any:
    return map(sum, zip(*map(_decode, parts), strict=True))
