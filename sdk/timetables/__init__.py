"""When a DAG runs: the built-in timetables, and the interface for writing one's own."""

from runtime.sdk.timetables.base import DagRunInfo as DagRunInfo
from runtime.sdk.timetables.base import DataInterval as DataInterval
from runtime.sdk.timetables.base import TimeRestriction as TimeRestriction
from runtime.sdk.timetables.base import Timetable as Timetable
from runtime.sdk.timetables.builtin import AssetOrTimeSchedule as AssetOrTimeSchedule
from runtime.sdk.timetables.builtin import AssetTriggeredTimetable as AssetTriggeredTimetable
from runtime.sdk.timetables.builtin import ContinuousTimetable as ContinuousTimetable
from runtime.sdk.timetables.builtin import CronDataIntervalTimetable as CronDataIntervalTimetable
from runtime.sdk.timetables.builtin import CronTriggerTimetable as CronTriggerTimetable
from runtime.sdk.timetables.builtin import DeltaDataIntervalTimetable as DeltaDataIntervalTimetable
from runtime.sdk.timetables.builtin import DeltaTriggerTimetable as DeltaTriggerTimetable
from runtime.sdk.timetables.builtin import EventsTimetable as EventsTimetable
from runtime.sdk.timetables.builtin import (
    MultipleCronTriggerTimetable as MultipleCronTriggerTimetable,
)
from runtime.sdk.timetables.builtin import NullTimetable as NullTimetable
from runtime.sdk.timetables.builtin import OnceTimetable as OnceTimetable
from runtime.sdk.timetables.compiling import compile_schedule as compile_schedule
from runtime.sdk.timetables.compiling import resolve as resolve
