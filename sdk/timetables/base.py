"""The public interface of a timetable, for writing one's own. Its dates are pendulum's."""

from __future__ import annotations

import copy
import time
from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from runtime.sdk.exceptions import DagDefinitionError
from runtime.sdk.protocol import current_channel
from runtime.sdk.spec import AssetCondition, PartitionSpec
from runtime.sdk.support.dates import to_pendulum
from runtime.sdk.timetables.rules import Tick

if TYPE_CHECKING:
    from pendulum import DateTime

asked_at: ContextVar[float] = ContextVar("asked_at")
"""The runtime's time, while the engine is asking a timetable for a run."""


class DataInterval(NamedTuple):
    """The span of time that a run covers."""

    start: DateTime
    end: DateTime

    @classmethod
    def exact(cls, at: DateTime) -> DataInterval:
        return cls(at, at)


class TimeRestriction(NamedTuple):
    """The DAG's `start_date`, `end_date` and `catchup`. Both dates are inclusive."""

    earliest: DateTime | None
    latest: DateTime | None
    catchup: bool


class DagRunInfo(NamedTuple):
    """A timetable's answer: when the next run may start, and what it covers."""

    run_after: DateTime
    data_interval: DataInterval

    @classmethod
    def exact(cls, at: DateTime) -> DagRunInfo:
        return cls(at, DataInterval.exact(at))

    @classmethod
    def interval(cls, start: DateTime, end: DateTime) -> DagRunInfo:
        """A run that covers a span and is due at its end."""
        return cls(end, DataInterval(start, end))

    @property
    def logical_date(self) -> DateTime:
        return self.data_interval.start


class Timetable:
    """Decides when a DAG runs. A subclass defines `next_dagrun_info`, which must be quick."""

    description: str = ""
    can_be_scheduled: bool = True
    partitioned: bool = False
    partitioned_at_runtime: bool = False  # Its runs may be triggered with a key.

    # What `for_dag` knows of the DAG.
    dag_timezone: str = "UTC"
    waits_for_first_tick: bool = False

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        """The run after the last scheduled one, or None if there are no more."""
        raise NotImplementedError(f"{type(self).__name__} must define next_dagrun_info().")

    def infer_manual_data_interval(self, *, run_after: DateTime) -> DataInterval:
        """The span that a run covers when it is triggered by hand."""
        return DataInterval.exact(run_after)

    def validate(self) -> None:
        """Raise if the timetable is set up wrongly. Called when the DAG is built."""

    @property
    def summary(self) -> str:
        return type(self).__name__

    def now(self) -> DateTime:
        """The time on the runtime's clock, which tests can replace."""
        moment = asked_at.get(None)
        if moment is None:
            channel = current_channel.get(None)
            moment = time.time() if channel is None else channel.now()
        return to_pendulum(moment)

    def assets(self) -> Sequence[Any]:
        """The assets whose events start a run."""
        return ()

    def asset_condition(self) -> AssetCondition | None:
        return None

    def partitions(self) -> PartitionSpec | None:
        if self.partitioned:
            raise DagDefinitionError(
                f"{type(self).__name__} cannot make partition keys of its own. Subclass "
                "CronPartitionTimetable, or set partitioned_at_runtime and use add_partitions."
            )
        return PartitionSpec("runtime") if self.partitioned_at_runtime else None

    def for_dag(self, timezone: str, waits_for_first_tick: bool) -> Self:
        """A copy for one DAG's use, since several may share a timetable."""
        bound = copy.copy(self)
        vars(bound).update(dag_timezone=timezone, waits_for_first_tick=waits_for_first_tick)
        return bound


def interval_of(tick: Tick) -> DataInterval:
    return DataInterval(to_pendulum(tick.start), to_pendulum(tick.end))


def tick_of(run_after: DateTime, interval: DataInterval) -> Tick:
    moments = (run_after, *interval)
    if any(moment.tzinfo is None for moment in moments):
        raise ValueError(f"A timetable gave {interval} at {run_after}. Give each date a time zone.")
    return Tick(*(moment.timestamp() for moment in moments))
