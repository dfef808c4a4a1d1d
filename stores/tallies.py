"""Adds runs to the sums over periods and takes them out again, from any number of processes.

A run counts in one period of each length. So any stretch of days is made of a few periods, and an
answer reads as many rows for a year as for a month.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import add, attrgetter, sub
from typing import Any, Self

from msgspec import msgpack
from msgspec.structs import astuple

from runtime.stores.background import Pace
from runtime.stores.database import Database, Statement
from runtime.stores.dialect import listed, marks, on_conflict
from runtime.stores.errors import BatchRefused
from runtime.stores.queries.reader import Reader, in_lists, rows_among, select_in
from runtime.stores.table import Row, Table
from runtime.stores.tables.tallies import (
    FAILURE_TALLY,
    PERIOD,
    QUARTER,
    RUN_TALLY,
    UNTALLIED,
    FailureTallyRow,
    PeriodRow,
    QuarterRow,
    RunTallyRow,
    TaskTally,
    UntalliedRow,
)

DAY, QUARTER_HOUR = 86400, 900
LENGTHS = (256, 64, 16, 4, 1)
MEASURES = PERIOD.columns[PERIOD.columns.index("successes") :]
ROWS_IN_A_STATEMENT = 64

Period = tuple[int, int]
"""Its days, and the first of them."""

_measures_of = attrgetter(*MEASURES)
_decode_tasks = msgpack.Decoder(dict[str, TaskTally]).decode
_TAKE_TURN = (  # The column refuses NULL, and so the whole transaction.
    "INSERT INTO tally_turn (id, turn) VALUES (1, ?) ON CONFLICT (id) DO UPDATE "
    "SET turn = CASE WHEN tally_turn.turn + 1 = excluded.turn THEN excluded.turn END"
)


def periods_of(days: range) -> Iterator[Period]:
    """The fewest that make up these days."""
    day = days.start
    while day < days.stop:
        length = next(each for each in LENGTHS if day % each == 0 and day + each <= days.stop)
        yield length, day
        day += length


class _Sums:
    """What a period holds, or what is to be added to it."""

    def __init__(self) -> None:
        self.tasks: dict[str, Sequence[float]] = {}
        self.failures = Counter[tuple[int, str]]()

    def add_tasks(self, tasks: Iterable[tuple[str, Sequence[float]]], sign: int = 1) -> None:
        sums, operation, zeros = self.tasks, add if sign > 0 else sub, (0,) * len(MEASURES)
        for task_id, measures in tasks:
            sums[task_id] = tuple(map(operation, sums.get(task_id, zeros), measures))

    def add_row(self, row: PeriodRow) -> None:
        columns = zip(*map(msgpack.decode, _measures_of(row)), strict=True)
        self.add_tasks(zip(msgpack.decode(row.task_ids), columns, strict=True))
        for signature, tasks in msgpack.decode(row.failures).items() if row.failures else ():
            self.failures.update({(signature, name): count for name, count in tasks.items()})

    def as_row(self, days: int, first_day: int, dag_id: str) -> PeriodRow | None:
        """None if nothing is left. The rounding of squares may leave a trace, which is dropped."""
        begun = MEASURES.index("instances")
        names = sorted(name for name, measures in self.tasks.items() if measures[begun])
        failures = defaultdict[int, dict[str, int]](dict)
        for (signature, task_id), count in (+self.failures).items():
            failures[signature][task_id] = count
        if not names and not failures:
            return None
        columns = list(zip(*map(self.tasks.get, names), strict=True)) or [()] * len(MEASURES)
        failed = msgpack.encode(failures) if failures else None
        return PeriodRow(dag_id, days, first_day, failed, *map(msgpack.encode, (names, *columns)))


class Recount:
    """Owns one change of the sums: some runs are taken out, and put in as they are now."""

    def __init__(self, db: Database, turn: int) -> None:
        self._db, self._turn, self._pace = db, turn, Pace()
        self._statements: list[Statement] = [(_TAKE_TURN, [turn + 1])]
        self._days = defaultdict[tuple[str, int], _Sums](_Sums)
        self._quarters = defaultdict[tuple[str, int], Counter[str]](Counter)
        self._runs: list[RunTallyRow] = []
        self._failures: list[FailureTallyRow] = []

    @classmethod
    async def begin(cls, db: Database) -> Self:
        """Read all that the change rests on after this."""
        return cls(db, await _turn(db))

    async def take_out(self, runs: Sequence[int]) -> None:
        old = await rows_among(self._db, RUN_TALLY, "id", runs)
        counted = [row.id for row in old]
        for row in old:
            await self._count_run(row, _decode_tasks(row.tasks), -1)
        for failure in await rows_among(self._db, FAILURE_TALLY, "of_run", counted):
            self._count_failure(failure, -1)
        self._delete_among(RUN_TALLY, counted)
        self._delete_among(FAILURE_TALLY, counted)

    async def put_in(
        self, row: RunTallyRow, tasks: dict[str, TaskTally], failures: Sequence[FailureTallyRow]
    ) -> None:
        self._runs.append(row)
        self._failures += failures
        await self._count_run(row, tasks, 1)
        for failure in failures:
            self._count_failure(failure, 1)

    def settle(self, changes: Sequence[UntalliedRow]) -> None:
        by_change = defaultdict[int, list[int]](list)
        for each in changes:
            by_change[each.change].append(each.id)
        for change, runs in by_change.items():
            self._delete_among(UNTALLIED, runs, f"AND change = {change:d}")

    def forget(self, runs: Sequence[int]) -> None:
        """They are gone for good."""
        self._delete_among(UNTALLIED, runs)

    async def commit(self) -> bool:
        """False if another process has changed the sums meanwhile. Nothing is written then."""
        self._put(RUN_TALLY, self._runs)
        self._put(FAILURE_TALLY, self._failures)
        await self._change_periods()
        self._change_quarters()
        try:
            await self._db.transact(self._statements)
        except BatchRefused:
            if await _turn(self._db) == self._turn:
                raise
            return False
        return True

    async def _count_run(self, row: RunTallyRow, tasks: dict[str, TaskTally], sign: int) -> None:
        measures = zip(tasks, map(_measures_of, tasks.values()), strict=True)
        self._days[row.dag_id, int(row.ended_at // DAY)].add_tasks(measures, sign)
        self._quarters[row.dag_id, int(row.dated // QUARTER_HOUR)][row.state] += sign
        await self._pace.after(len(tasks))

    def _count_failure(self, row: FailureTallyRow, sign: int) -> None:
        sums = self._days[row.dag_id, int(row.run_ended_at // DAY)]
        sums.failures[row.signature, row.task_id] += sign * row.failures

    async def _change_periods(self) -> None:
        changes = defaultdict[Period, dict[str, list[_Sums]]](lambda: defaultdict(list))
        for (dag_id, day), change in self._days.items():
            for length in LENGTHS:
                changes[length, day - day % length][dag_id].append(change)
        rows = []
        of_period = "WHERE days = ? AND first_day = ? AND dag_id"
        for period, of_dags in changes.items():
            found = await select_in(self._db, PERIOD, f"{of_period} IN ...", [*of_dags], *period)
            stored = {row.dag_id: row for row in found}
            for dag_id, parts in of_dags.items():
                sums = _Sums()
                if dag_id in stored:
                    sums.add_row(stored[dag_id])
                for part in parts:
                    sums.add_tasks(part.tasks.items())
                    sums.failures.update(part.failures)
                if row := sums.as_row(*period, dag_id):
                    rows.append(row)
                else:
                    deletion = f"DELETE FROM period_tally {of_period} = ?"
                    self._statements.append((deletion, [*period, dag_id]))
                await self._pace.after(len(sums.tasks) + 5)
        self._put(PERIOD, rows)

    def _change_quarters(self) -> None:
        states = QUARTER.columns[2:]
        added = ", ".join(f"{name} = quarter_tally.{name} + excluded.{name}" for name in states)
        rows = [
            QuarterRow(dag_id, quarter, *(counts[state] for state in states))
            for (dag_id, quarter), counts in self._quarters.items()
        ]
        self._put(QUARTER, rows, f"ON CONFLICT (dag_id, quarter) DO UPDATE SET {added}")
        empty = f"DELETE FROM quarter_tally WHERE dag_id = ? AND quarter = ? AND {'+'.join(states)}"
        lowered = (key for key, counts in self._quarters.items() if counts.total() < 0)
        self._statements += [(f"{empty} = 0", key) for key in lowered]

    def _put(self, table: Table[Any], rows: Sequence[Row], conflict: str = "") -> None:
        head = f"INSERT INTO {table.name} ({listed(table.columns)}) VALUES"
        one, done = f"({marks(len(table.columns))})", 0
        while left := len(rows) - done:
            count = min(ROWS_IN_A_STATEMENT, 1 << left.bit_length() - 1)  # Few forms to prepare.
            values = [value for row in rows[done : done + count] for value in astuple(row)]
            sql = f"{head} {', '.join([one] * count)} {conflict or on_conflict(table)}"
            self._statements.append((sql, values))
            done += count

    def _delete_among(self, table: Table[Any], runs: Sequence[int], condition: str = "") -> None:
        for places, part in in_lists(runs):
            sql = f"DELETE FROM {table.name} WHERE {table.key[0]} IN {places} {condition}"
            self._statements.append((sql, part))


async def forget_runs(db: Database, runs: Sequence[int]) -> None:
    """Take deleted runs out of the sums."""
    while True:
        recount = await Recount.begin(db)
        await recount.take_out(runs)
        recount.forget(runs)
        if await recount.commit():
            return


async def _turn(db: Reader) -> int:
    rows = await db.fetch("SELECT turn FROM tally_turn")
    return int(rows[0][0]) if rows else 0
