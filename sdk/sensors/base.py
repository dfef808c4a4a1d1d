"""What the built-in sensors share: they run on the loop, and can hand their wait to a trigger."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from typing import Any, ClassVar

from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.masking import mask_value
from runtime.sdk.model.context import Context
from runtime.sdk.model.sensor import BaseSensorOperator
from runtime.sdk.support.awaiting import is_async_callable, run_to_end
from runtime.triggers.base import BaseTrigger

_STEPS = ("poke", "execute", "execute_complete")


class DeferrableSensor(BaseSensorOperator):
    """A sensor that can both `check` its condition and give a `trigger` that waits for it.

    An author's subclass may override `poke` or `execute` with a plain `def`, as is usual with
    Airflow. It then runs off the loop, and the inherited methods block.
    """

    prefers_trigger: ClassVar[bool] = True
    """Whether the trigger is used whenever the slot is released, or only for `deferrable=True`."""

    def __init__(
        self, *, deferrable: bool | None = None, start_from_trigger: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        # Every built-in sensor starts without a worker, which is all `start_from_trigger` asks.
        self.start_from_trigger = start_from_trigger
        self.deferrable = deferrable
        if deferrable:
            self.mode = "reschedule"

    async def check(self, context: Context) -> Any:
        raise NotImplementedError

    async def trigger(self, context: Context) -> BaseTrigger | None:
        """None if only repeated checks can honour the sensor's arguments."""
        raise NotImplementedError

    @property
    def is_async(self) -> bool:
        steps = (getattr(self, name) for name in _STEPS)
        return all(_is_built_in(step) or is_async_callable(step) for step in steps)

    def poke(self, context: Context) -> Any:
        return _finish(self.check(context))

    def execute(self, context: Context) -> Any:
        if not self._defers():
            return super().execute(context)
        return _finish(self._hand_over(context))

    def execute_complete(self, context: Context, event: Any = None) -> Any:
        return None

    def _defers(self) -> bool:
        wanted = self.prefers_trigger if self.deferrable is None else self.deferrable
        needs_checks = self.silent_fail or self.never_fail or self.exponential_backoff
        return wanted and self.reschedule and not needs_checks and _is_built_in(self.poke)

    async def _hand_over(self, context: Context) -> Any:
        # A trigger's own first look makes a check here unnecessary, but for saving a deferral.
        if self.prefers_trigger and await self.check(context):
            return self._already_true()
        trigger = await self.trigger(context)
        if trigger and (self.prefers_trigger or not _holds_secrets(trigger)):
            self.defer(trigger=trigger, method_name="execute_complete")
        return await self._wait(context, is_async=True)

    def _already_true(self) -> Any:
        return None


class EventSensor(BaseSensorOperator):
    """A sensor for something that cannot be checked, only heard. The event is its result."""

    def __init__(self, *, mode: str | None = None, deferrable: bool = True, **kwargs: Any) -> None:
        if mode == "poke" or not deferrable:
            raise ArgumentError(
                f"{type(self).__name__} always releases its slot. "
                "Remove mode='poke' or deferrable=False."
            )
        super().__init__(mode=mode or "reschedule", **kwargs)
        if self.silent_fail or self.exponential_backoff:
            raise ArgumentError(
                f"{type(self).__name__} makes no checks. Remove silent_fail or exponential_backoff."
            )

    def trigger(self, context: Context) -> BaseTrigger:
        raise NotImplementedError

    async def execute(self, context: Context) -> Any:
        self.defer(trigger=self.trigger(context), method_name="execute_complete")

    async def execute_complete(self, context: Context, event: Any = None) -> Any:
        return event


def _holds_secrets(trigger: BaseTrigger) -> bool:
    """A trigger's arguments are stored unencrypted, while a check renders its own afresh."""
    _, arguments = trigger.serialize()
    return bool(mask_value(arguments) != arguments)


def _is_built_in(method: Any) -> bool:
    return getattr(method, "__func__", None) in vars(DeferrableSensor).values()


def _finish(pending: Awaitable[Any]) -> Any:
    """Leave it to be awaited on a loop; where there is none, block for its result."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return pending
    return run_to_end(pending)
