"""Runs and task instances as they stand or, from the history of attempts, as they stood."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from msgspec import msgpack
from msgspec.structs import replace

from runtime.lineage.stored_dags import StoredDags
from runtime.queries import run_history
from runtime.queries.instances import Place, one
from runtime.queries.records import TaskView
from runtime.states import NONE, QUEUED, RUNNING, TaskState
from runtime.stores.queries.reader import rows_with
from runtime.stores.queries.runs import find_run, runs_between
from runtime.stores.tables.runs import ATTEMPT, EXPANSION, TASK, RunDetail, RunRow
from runtime.triggers.host import RunStatus

if TYPE_CHECKING:
    from runtime.session.session import Session

Instance = tuple[str, str, int]
"""A task's id, a state, and a map index that has it."""


class Present(StoredDags):
    """Reads runs and task instances as they are now."""

    async def run(self, dag_id: str, run_id: str) -> RunRow | None:
        return await find_run(self._db, dag_id, run_id)

    async def telling_run(self, dag_id: str) -> str | None:
        """The oldest run under way, which has waited longest, or else the newest."""
        row = await run_history.oldest_live_or_newest(self._db, dag_id)
        return row.run_id if row else None

    async def instances(self, run: int) -> Sequence[Instance]:
        return await run_history.first_in_each_state(self._db, run)

    async def instance(self, run: int, task_id: str, index: int) -> TaskView:
        return await one(self._db, run, task_id, index)


class Past(Present):
    """A task had the state of the last attempt that had begun by then."""

    def __init__(self, session: Session, moment: float) -> None:
        super().__init__(session)
        self._moment = moment
        self._views: dict[int, dict[Place, TaskView]] = {}

    async def run(self, dag_id: str, run_id: str) -> RunRow | None:
        row = await super().run(dag_id, run_id)
        return self._then(row) if row and self._had_come(row.created_at) else None

    async def telling_run(self, dag_id: str) -> str | None:
        for candidate in await run_history.unended_at(self._db, dag_id, self._moment):
            if self._then(candidate).ended_at is None:
                return candidate.run_id
        row = await run_history.newest_at(self._db, dag_id, self._moment)
        return row.run_id if row else None

    async def instances(self, run: int) -> Sequence[Instance]:
        views = await self._views_of(run)
        return [(task_id, view.state, index) for (task_id, index), view in views.items()]

    async def instance(self, run: int, task_id: str, index: int) -> TaskView:
        return (await self._views_of(run))[task_id, index]

    async def runs(
        self,
        dag_id: str,
        *,
        since: float | None = None,
        until: float | None = None,
        run_id: str | None = None,
        task_ids: Sequence[str] = (),
    ) -> list[RunStatus]:
        rows = await runs_between(self._db, dag_id, since, until, run_id)
        made = [self._then(row) for row in rows if self._had_come(row.created_at)]
        return [await self._status(row, set(task_ids)) for row in made]

    async def _status(self, row: RunRow, task_ids: set[str]) -> RunStatus:
        status = RunStatus(row.run_id, row.logical_date, row.state, {})
        for task_id, state, _ in await self.instances(row.id) if task_ids else ():
            if task_id in task_ids and state not in status.tasks.setdefault(task_id, []):
                status.tasks[task_id].append(state)
        return status

    def _had_come(self, moment: float | None) -> bool:
        return moment is not None and moment <= self._moment

    def _then(self, row: RunRow) -> RunRow:
        for end in row.decode_detail().earlier_ends:
            if end.ended_at <= self._moment < end.reopened_at:
                detail = msgpack.encode(RunDetail(error=end.error))
                return replace(row, state=end.state, ended_at=end.ended_at, detail=detail)
        if self._had_come(row.ended_at):
            return row
        state = QUEUED if row.started_at is None or row.run_after > self._moment else RUNNING
        return replace(row, state=state, ended_at=None, detail=None)

    async def _views_of(self, run: int) -> dict[Place, TaskView]:
        if run in self._views:
            return self._views[run]
        views = self._views[run] = {}
        for attempt in await rows_with(self._db, ATTEMPT, "try_number", run=run):
            place = attempt.task_id, attempt.map_index
            if self._had_come(attempt.ended_at):
                view = views[place] = TaskView(*place, cast("TaskState", attempt.state))
                if error := attempt.failure():
                    view.error, view.traceback = str(error), error.traceback or None
            elif self._had_come(attempt.started_at):
                views[place] = TaskView(*place, RUNNING)
        for row in await rows_with(self._db, TASK, run=run):
            place = row.task_id, row.map_index
            marked_at = row.decode_detail().marked_at  # Until then, its last attempt stood.
            if self._had_come(marked_at or row.ended_at):
                views[place] = TaskView.of(row)
            elif self._had_come(row.started_at) and not marked_at:
                views[place] = TaskView(*place, RUNNING)
        begun = Counter(task_id for task_id, _ in views)
        for mapped in await rows_with(self._db, EXPANSION, run=run):
            if 0 < begun[mapped.task_id] < mapped.length:
                places = ((mapped.task_id, index) for index in range(mapped.length))
                place = next(place for place in places if place not in views)
                views[place] = TaskView(*place, NONE)
        return views
