"""What a wait needs to know of another DAG, for the leader and for any reader of the store."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from runtime.sdk.spec import DagSpec
from runtime.stores.queries.dags import find_dag
from runtime.stores.queries.runs import runs_between, statuses
from runtime.triggers.host import RunStatus

if TYPE_CHECKING:
    from runtime.sdk.timetables.schedule import Schedule
    from runtime.session.session import Session


async def expected_dates(
    spec: DagSpec, schedule: Schedule | None, since: float, until: float
) -> list[float] | None:
    dates = spec.schedule
    if schedule is None or dates.is_continuous:
        return None
    span = max(since, dates.start_date or since), min(until, dates.end_date or until)
    return [tick.start for tick in await asyncio.to_thread(list, schedule.between(*span))]


def tasks_in(spec: DagSpec, group_id: str | None) -> list[str] | None:
    is_known = not group_id or any(group.group_id == group_id for group in spec.groups)
    return spec.members(group_id or "") if is_known else None


class StoredDags:
    """`OtherDags`, read from the store. A timetable that is custom code needs the leader."""

    def __init__(self, session: Session) -> None:
        self._session, self._db = session, session.db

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
        return await statuses(self._db, rows, task_ids)

    async def expected_runs(self, dag_id: str, since: float, until: float) -> list[float] | None:
        from runtime.sdk.timetables.schedule import Schedule

        spec, leader = await self._session.spec(dag_id), self._session.leader
        schedule = leader.schedule(dag_id) if leader else None
        if schedule is None and spec.schedule.timetable and not spec.schedule.is_custom:
            schedule = Schedule(spec.schedule, (await self._session.dag(dag_id)).created_at)
        return await expected_dates(spec, schedule, since, until)

    async def task_ids(self, dag_id: str, group_id: str | None = None) -> list[str] | None:
        return tasks_in(await self._session.spec(dag_id), group_id)

    async def project(self, dag_id: str) -> str | None:
        row = await find_dag(self._db, dag_id)
        return row.project if row else None
