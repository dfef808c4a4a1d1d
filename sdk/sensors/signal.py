"""Waits for a named signal."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from runtime.sdk.model.context import Context
from runtime.sdk.sensors.base import EventSensor
from runtime.triggers.signal import SignalTrigger


class SignalSensor(EventSensor):
    """Waits for the signal `name`, sent to this run or to all, and gives its payload."""

    template_fields: Collection[str] = ("name",)

    def __init__(self, *, name: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.name = name

    def trigger(self, context: Context) -> SignalTrigger:
        run = context.runtime.workload.run
        return SignalTrigger(str(self.name), run.dag_id, run.run_id)
