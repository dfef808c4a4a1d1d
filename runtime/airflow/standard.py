"""The parts of Airflow's standard provider that `runtime.sdk` has no use for."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, time, timedelta
from typing import Any, NamedTuple

from runtime.airflow.connection import BaseHook
from runtime.sdk import BaseBranchOperator, Context, WeekDay
from runtime.sdk.exceptions import AirflowException, ArgumentError
from runtime.sdk.operators.child_process import RunsPrograms, inherited_environment
from runtime.sdk.sensors.temporal import week_days
from runtime.sdk.support.dates import to_moment, to_pendulum
from runtime.triggers.file import FileDeleteTrigger


class _BranchOnDate(BaseBranchOperator):
    """Follows one of two branches, by whether a condition holds at a date."""

    def __init__(
        self,
        *,
        follow_task_ids_if_true: str | Iterable[str],
        follow_task_ids_if_false: str | Iterable[str],
        use_task_logical_date: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.follow_task_ids_if_true = follow_task_ids_if_true
        self.follow_task_ids_if_false = follow_task_ids_if_false
        self.use_task_logical_date = use_task_logical_date

    def holds_at(self, moment: float) -> bool:
        raise NotImplementedError

    def choose_branch(self, context: Context) -> Any:
        run = context.runtime.workload.run
        moment = run.run_after if run.logical_date is None else run.logical_date
        if self.holds_at(moment if self.use_task_logical_date else context.runtime.channel.now()):
            return self.follow_task_ids_if_true
        return self.follow_task_ids_if_false


class BranchDayOfWeekOperator(_BranchOnDate):
    """Branches on the day of the week."""

    def __init__(self, *, week_day: str | WeekDay | Iterable[str | WeekDay], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.week_day = week_day
        self._days = week_days(week_day)

    def holds_at(self, moment: float) -> bool:
        zone = "UTC" if self.use_task_logical_date else self.dag.timezone_name
        return to_pendulum(moment, zone).isoweekday() in self._days


class BranchDateTimeOperator(_BranchOnDate):
    """Both ends are inclusive. A time of day is on the UTC date, in the DAG's time zone."""

    def __init__(
        self,
        *,
        target_lower: datetime | time | None,
        target_upper: datetime | time | None,
        **kwargs: Any,
    ) -> None:
        if target_lower is None and target_upper is None:
            raise ArgumentError("Give target_lower, target_upper or both.")
        super().__init__(**kwargs)
        self.target_lower, self.target_upper = target_lower, target_upper

    def holds_at(self, moment: float) -> bool:
        day, zone = to_pendulum(moment).date(), self.dag.timezone_name

        def at(target: datetime | time, days: int = 0) -> float:
            date = datetime.combine(day, target) if isinstance(target, time) else target
            return to_moment(date + timedelta(days=days), zone)

        lower, upper = self.target_lower, self.target_upper
        if upper is None or lower is None:
            return (lower is None or at(lower) <= moment) and (upper is None or moment <= at(upper))
        ends_tomorrow = isinstance(upper, time) and at(upper) < at(lower)
        return at(lower) <= moment <= at(upper, ends_tomorrow)


class SubprocessResult(NamedTuple):
    """A command's exit code, and its last line of output."""

    exit_code: int
    output: str


class SubprocessHook(RunsPrograms, BaseHook):
    """Runs a command, and logs its output."""

    def run_command(
        self,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        output_encoding: str = "utf-8",
        cwd: str | None = None,
    ) -> SubprocessResult:
        """Its output goes to the task's log, and its last line into the result."""
        environment = inherited_environment() if env is None else env
        with tempfile.TemporaryDirectory(prefix="runtime-") as empty:
            ended = self.run_program(command, environment, cwd or empty, output_encoding)
        return SubprocessResult(*ended)

    def send_sigterm(self) -> None:
        self.on_kill()


class FSHook(BaseHook):
    """Gives the folder that a connection names."""

    def __init__(self, fs_conn_id: str = "fs_default") -> None:
        self.basepath = self.get_connection(fs_conn_id).extra_dejson.get("path", "")

    def get_path(self) -> str:
        return str(self.basepath)


class DirectoryFileDeleteTrigger(FileDeleteTrigger):
    """`FileDeleteTrigger`, for a file given by its folder and its name."""

    def __init__(self, *, directory: str, filename: str, poke_interval: float = 5.0) -> None:
        super().__init__(os.path.join(directory, filename), poke_interval)
        self.directory, self.filename = directory, filename


# Providers' own sensors on other Airflows raise these.


class DuplicateStateError(AirflowException):
    """Airflow's error for a state that a sensor was given in two roles."""


class ExternalDagFailedError(AirflowException):
    """Airflow's error for an awaited DAG that failed."""


class ExternalTaskFailedError(AirflowException):
    """Airflow's error for an awaited task that failed."""


class ExternalTaskGroupFailedError(AirflowException):
    """Airflow's error for an awaited group that failed."""
