"""The built-in timetables as authors name them. Each checks its arguments and states a rule."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta, tzinfo
from typing import TYPE_CHECKING, Any, Self
from zoneinfo import ZoneInfo

from runtime.sdk.exceptions import DagDefinitionError
from runtime.sdk.spec import AssetCondition
from runtime.sdk.support.dates import to_moment, to_pendulum, zone_name
from runtime.sdk.timetables import rules
from runtime.sdk.timetables.base import (
    DagRunInfo,
    DataInterval,
    TimeRestriction,
    Timetable,
    interval_of,
    tick_of,
)
from runtime.sdk.timetables.cron import Cron, check_cron
from runtime.sdk.timetables.delta import Delta, check_step

if TYPE_CHECKING:
    from dateutil.relativedelta import relativedelta
    from pendulum import DateTime


class RuleTimetable(Timetable):
    """A timetable that is plain data, so that the engine follows it without the DAG's code."""

    def rule(self) -> rules.AnyRule:
        raise NotImplementedError

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        rule, now = self.rule(), self.now().timestamp()
        interval = last_automated_data_interval
        earliest, latest, catchup = restriction
        bounds = rules.Bounds(earliest.timestamp() if earliest else None, catchup, now, waits=False)
        tick = rule.next(tick_of(interval.end, interval) if interval else None, now, bounds)
        if tick is None or (latest is not None and rule.is_past(tick, latest.timestamp())):
            return None
        return DagRunInfo(to_pendulum(tick.run_after), interval_of(tick))

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        return interval_of(self.rule().manual(run_after.timestamp()))


class NullTimetable(Timetable):
    """Runs only when triggered."""

    can_be_scheduled = False

    @property
    def summary(self) -> str:
        return "None"

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        return None


class OnceTimetable(RuleTimetable):
    """One run, at the start date or else at once."""

    @property
    def summary(self) -> str:
        return "@once"

    def rule(self) -> rules.AnyRule:
        return rules.Once()


class ContinuousTimetable(RuleTimetable):
    """A new run as soon as the one before has ended."""

    @property
    def summary(self) -> str:
        return "@continuous"

    def rule(self) -> rules.AnyRule:
        return rules.Continuous()


class _CronTimetable(RuleTimetable):
    """What the timetables that tick on cron expressions share."""

    def __init__(self, crons: Sequence[str], timezone: str | tzinfo | None) -> None:
        if not crons:
            raise DagDefinitionError(f"{type(self).__name__} needs at least one cron expression.")
        self.expressions = tuple(check_cron(cron) for cron in crons)
        self.timezone = None if timezone is None else name_of_zone(timezone)

    @property
    def summary(self) -> str:
        return ", ".join(self.expressions)

    def _points(self) -> Cron:
        return Cron(self.expressions, self.timezone or self.dag_timezone)


class CronDataIntervalTimetable(_CronTimetable):
    """A run at each match, covering the span since the match before."""

    def __init__(self, cron: str, timezone: str | tzinfo | None = None) -> None:
        super().__init__([cron], timezone)

    def rule(self) -> rules.AnyRule:
        return rules.Intervals(self._points())


class MultipleCronTriggerTimetable(_CronTimetable):
    """A run at each match of any expression; one run where several match together."""

    def __init__(
        self,
        *crons: str,
        timezone: str | tzinfo | None = None,
        interval: timedelta | relativedelta = timedelta(),
        run_immediately: bool | timedelta = False,
    ) -> None:
        super().__init__(crons, timezone)
        self.interval = _checked_interval(interval)
        self.run_immediately = run_immediately

    def rule(self) -> rules.AnyRule:
        points, grace = self._points(), self.run_immediately
        return rules.Triggers(
            points,
            Delta.of(self.interval, points.timezone),
            grace.total_seconds() if isinstance(grace, timedelta) else bool(grace),
        )


class CronTriggerTimetable(MultipleCronTriggerTimetable):
    """A run at each match, covering the `interval` that ends there.

    With no start date, `run_immediately` also runs the match just before the DAG was first
    stored: always if true, and if it is a timedelta, when that match is no older.
    """

    def __init__(
        self,
        cron: str,
        *,
        timezone: str | tzinfo | None = None,
        interval: timedelta | relativedelta = timedelta(),
        run_immediately: bool | timedelta = False,
    ) -> None:
        super().__init__(
            cron, timezone=timezone, interval=interval, run_immediately=run_immediately
        )


class _DeltaTimetable(RuleTimetable):
    """What the timetables that tick at a fixed distance share."""

    def __init__(self, delta: timedelta | relativedelta) -> None:
        check_step(delta)
        self.delta = delta

    @property
    def summary(self) -> str:
        return str(self.delta)


class DeltaDataIntervalTimetable(_DeltaTimetable):
    """A run every `delta`, covering the span that just ended."""

    def rule(self) -> rules.AnyRule:
        return rules.Intervals(Delta.of(self.delta, self.dag_timezone))


class DeltaTriggerTimetable(_DeltaTimetable):
    """A run every `delta`, covering the `interval` that ends then."""

    def __init__(
        self, delta: timedelta | relativedelta, *, interval: timedelta | relativedelta = timedelta()
    ) -> None:
        super().__init__(delta)
        self.interval = _checked_interval(interval)

    def rule(self) -> rules.AnyRule:
        zone = self.dag_timezone
        return rules.Triggers(Delta.of(self.delta, zone), Delta.of(self.interval, zone))


class EventsTimetable(RuleTimetable):
    """A run at each of the dates, in any order whatever `presorted` says.

    With `restrict_to_events`, a manual run takes the date of the latest event.
    """

    def __init__(
        self,
        event_dates: Iterable[datetime],
        restrict_to_events: bool = False,
        presorted: bool = False,
        description: str | None = None,
    ) -> None:
        self.event_dates = list(event_dates)
        self.restrict_to_events = restrict_to_events
        self.description = description or f"{len(self.event_dates)} events"

    @property
    def summary(self) -> str:
        return self.description

    def rule(self) -> rules.AnyRule:
        moments = {to_moment(date, self.dag_timezone) for date in self.event_dates}
        return rules.Events(tuple(sorted(moments)), self.restrict_to_events)


class AssetTriggeredTimetable(NullTimetable):
    """A run whenever the assets have new events. A list means all of them."""

    def __init__(self, assets: Any) -> None:
        self._parts = [assets] if is_asset(assets) or isinstance(assets, str) else list(assets)
        if not self._parts:
            raise DagDefinitionError("The schedule lists no assets. Add one, or use None.")
        for part in self._parts:
            if not is_asset(part):
                raise DagDefinitionError(
                    f"The schedule lists {part!r}, which is not an Asset. "
                    "For several cron expressions use MultipleCronTriggerTimetable."
                )

    @property
    def summary(self) -> str:
        return "Asset"

    def assets(self) -> Sequence[Any]:
        return [asset for part in self._parts for asset in part.assets()]

    def asset_condition(self) -> AssetCondition:
        conditions: list[AssetCondition] = [part.condition() for part in self._parts]
        return conditions[0] if len(conditions) == 1 else AssetCondition("all", tuple(conditions))


class AssetOrTimeSchedule(AssetTriggeredTimetable):
    """The runs of `timetable`, and beside them a run whenever the assets have new events."""

    def __init__(self, *, timetable: Timetable, assets: Any) -> None:
        super().__init__(assets)
        if not isinstance(timetable, Timetable) or timetable.assets():
            raise DagDefinitionError(
                "AssetOrTimeSchedule needs a timetable that goes by the clock, such as "
                f"CronTriggerTimetable('0 6 * * *'), not {timetable!r}."
            )
        if timetable.partitioned:
            raise DagDefinitionError(
                "AssetOrTimeSchedule cannot have partitions, as its assets' runs would have no key."
            )
        self.timetable = timetable
        self.can_be_scheduled = timetable.can_be_scheduled

    @property
    def summary(self) -> str:
        return f"Asset or {self.timetable.summary}"

    def validate(self) -> None:
        self.timetable.validate()

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        return self.timetable.next_dagrun_info(
            last_automated_data_interval=last_automated_data_interval, restriction=restriction
        )

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        return self.timetable.infer_manual_data_interval(run_after=run_after)

    def for_dag(self, timezone: str, waits_for_first_tick: bool) -> Self:
        bound = super().for_dag(timezone, waits_for_first_tick)
        bound.timetable = self.timetable.for_dag(timezone, waits_for_first_tick)
        return bound


def is_asset(value: object) -> bool:
    """Whether it is an asset or a condition on several."""
    return hasattr(value, "condition") and hasattr(value, "assets")


def _checked_interval(interval: timedelta | relativedelta) -> timedelta | relativedelta:
    if Delta.of(interval).seconds < 0:
        raise DagDefinitionError(f"The interval {interval!r} is negative. Use a positive span.")
    return interval


def name_of_zone(timezone: str | tzinfo) -> str:
    name = timezone if isinstance(timezone, str) else zone_name(datetime.now(timezone))
    if name is None and isinstance(timezone, tzinfo) and (offset := timezone.utcoffset(None)):
        name = f"Etc/GMT{-offset / timedelta(hours=1):+g}"  # These names have the opposite sign.
    try:
        return ZoneInfo("UTC" if name == "utc" else name or "").key
    except (LookupError, ValueError, OSError):
        raise DagDefinitionError(
            f"The time zone {timezone!r} is not known. Use a name such as 'Europe/Berlin'."
        ) from None
