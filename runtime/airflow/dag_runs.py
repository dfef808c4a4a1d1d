"""The members of Airflow's `DAG` that tell of its runs: those that are due, and those stored."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from runtime import sdk
from runtime.airflow.instance import DagRun
from runtime.airflow.orm.reading import channel, moment, rows
from runtime.airflow.orm.rows import DagModel, StoredRun, StoredTask, get_last_dagrun
from runtime.sdk.support.dates import to_moment, to_pendulum
from runtime.sdk.timetables.base import interval_of, tick_of
from runtime.sdk.timetables.schedule import Schedule, Tick

if TYPE_CHECKING:
    from pendulum import DateTime


class RunsOfDAG(sdk.DAG):
    """Answers from the DAG's schedule, and from Airflow's tables."""

    def next_dagrun_info(
        self, last_automated_dagrun: sdk.DataInterval | datetime | None, *, restricted: bool = True
    ) -> sdk.DagRunInfo | None:
        """Unless `restricted`, the DAG's `catchup` and `end_date` do not count."""
        last, tick = last_automated_dagrun, None
        if isinstance(last, datetime):
            tick = self.ticks().on(date := to_moment(last, self.timezone_name))
            tick = tick or Tick(date, date, date)
        elif last is not None:
            tick = tick_of(last.end, last)
        schedule = self.ticks()
        if not restricted:
            spec = replace(self.schedule_spec(), catchup=True, end_date=None)
            schedule = Schedule(spec, 0.0, self.timetable if spec.is_custom else None)
        tick = schedule.next(tick, self.timetable.now().timestamp())
        return tick and _info(tick)

    def iter_dagrun_infos_between(
        self, earliest: datetime | None, latest: datetime
    ) -> Iterator[sdk.DagRunInfo]:
        if (first := earliest or self.start_date) is None:
            raise ValueError(f"DAG {self.dag_id!r} has no start_date. Give the earliest date.")
        since, until = (to_moment(date, self.timezone_name) for date in (first, latest))
        return map(_info, self.ticks().between(since, until))

    def get_run_dates(
        self, start_date: datetime | None, end_date: datetime | None = None
    ) -> list[DateTime]:
        runs = self.iter_dagrun_infos_between(start_date, end_date or self.timetable.now())
        return [run.logical_date for run in runs]

    def following_schedule(self, dttm: datetime) -> DateTime | None:
        return _date(self.ticks().following(to_moment(dttm, self.timezone_name)))

    def previous_schedule(self, dttm: datetime) -> DateTime | None:
        return _date(self.ticks().previous(to_moment(dttm, self.timezone_name)))

    def get_run_data_interval(self, run: DagRun) -> sdk.DataInterval | None:
        start, end = run.data_interval_start, run.data_interval_end
        return sdk.DataInterval(start, end) if start and end else None

    def get_dagrun(
        self,
        execution_date: datetime | None = None,
        run_id: str | None = None,
        session: object = None,
    ) -> StoredRun | None:
        if not (execution_date or run_id):
            raise TypeError("Give get_dagrun an execution_date or a run_id.")
        return next(iter(DagRun.find(self.dag_id, run_id, execution_date)), None)

    def get_last_dagrun(
        self, session: object = None, include_externally_triggered: bool = False
    ) -> StoredRun | None:
        return get_last_dagrun(self.dag_id, session, include_externally_triggered)

    def get_active_runs(self) -> list[DateTime | None]:
        return [run.logical_date for run in DagRun.find(self.dag_id, state="running")]

    def get_num_active_runs(
        self, external_trigger: bool | None = None, only_running: bool = True, session: Any = None
    ) -> int:
        states: Any = ["running"] if only_running else ["running", "queued"]
        return len(DagRun.find(self.dag_id, state=states, external_trigger=external_trigger))

    def get_task_instances(
        self,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
        state: Any = None,
        session: object = None,
    ) -> list[StoredTask]:
        """By logical date. As in Airflow, the span is the last 30 days unless it is given."""
        now = to_pendulum(channel().now())
        since = moment(start_date or now.subtract(days=30).start_of("day"))
        among, order = {"dag_id": self.dag_id, "state": state or None}, ("logical_date", "task_id")
        return rows(StoredTask, among, order=order, since=since, until=moment(end_date or now))

    def get_is_paused(self, session: object = None) -> bool | None:
        found = DagModel.get_dagmodel(self.dag_id)
        return found.is_paused if found else None

    is_paused = property(get_is_paused)

    def get_latest_execution_date(self, session: object = None) -> DateTime | None:
        run = self.get_last_dagrun(include_externally_triggered=True)
        return run.logical_date if run else None

    latest_execution_date = property(get_latest_execution_date)

    def has_dag_runs(self, session: Any = None, include_externally_triggered: bool = True) -> bool:
        return self.get_last_dagrun(session, include_externally_triggered) is not None

    def get_dagruns_between(
        self, start_date: datetime, end_date: datetime, session: object = None
    ) -> list[StoredRun]:
        return DagRun.find(self.dag_id, logical_start_date=start_date, logical_end_date=end_date)


def _date(moment: float | None) -> DateTime | None:
    return None if moment is None else to_pendulum(moment)


def _info(tick: Tick) -> sdk.DagRunInfo:
    return sdk.DagRunInfo(to_pendulum(tick.run_after), interval_of(tick))
