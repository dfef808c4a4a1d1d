"""Triggers that wait for a time. A task deferred on one costs only an entry in the timer heap."""

from __future__ import annotations

from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from typing import Any

from runtime.triggers.base import BaseTrigger, TaskSuccessEvent, TriggerEvent, classpath_of
from runtime.triggers.host import current_host


class DateTimeTrigger(BaseTrigger):
    """Fires at `moment`, with that moment in UTC as its payload."""

    def __init__(self, moment: datetime, *, end_from_trigger: bool = False) -> None:
        if not isinstance(moment, datetime):
            raise TypeError(f"DateTimeTrigger needs a datetime, not {moment!r}.")
        if moment.tzinfo is None:
            raise ValueError(f"DateTimeTrigger got {moment}, which has no time zone. Give it one.")
        self.moment = moment.astimezone(UTC)
        self.end_from_trigger = end_from_trigger

    def due(self) -> tuple[float, Any] | None:
        if type(self).run is not DateTimeTrigger.run:
            return None
        return self.moment.timestamp(), self.moment

    async def run(self) -> AsyncIterator[TriggerEvent]:
        await current_host.get().sleep_until(self.moment.timestamp())
        yield TaskSuccessEvent() if self.end_from_trigger else TriggerEvent(self.moment)


class TimeDeltaTrigger(DateTimeTrigger):
    """Fires `delta` after the task defers. It is stored as that moment, which a restart keeps."""

    def __init__(self, delta: timedelta, *, end_from_trigger: bool = False) -> None:
        super().__init__(datetime.now(UTC) + delta, end_from_trigger=end_from_trigger)
        self.delta = delta

    def anchor(self, now: float) -> None:
        self.moment = datetime.fromtimestamp(now, UTC) + self.delta

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"moment": self.moment, "end_from_trigger": self.end_from_trigger}
        return classpath_of(DateTimeTrigger), arguments
