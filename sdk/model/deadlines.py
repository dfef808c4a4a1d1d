"""Deadlines: a callback for a run that has not finished by a given time."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, ClassVar, Literal

from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.model.context import Context
from runtime.sdk.spec import DeadlineSpec
from runtime.sdk.support.awaiting import is_async_callable
from runtime.sdk.support.calling import call_with_context
from runtime.sdk.support.dates import to_moment, to_seconds


@dataclass(frozen=True)
class DeadlineReference:
    """The moment that a deadline counts from."""

    DAGRUN_LOGICAL_DATE: ClassVar[DeadlineReference]
    DAGRUN_QUEUED_AT: ClassVar[DeadlineReference]

    kind: Literal["logical_date", "queued_at", "epoch", "due_at"]
    date: datetime | None = None

    @classmethod
    def FIXED_DATETIME(cls, date: datetime) -> DeadlineReference:
        return cls("epoch", date)


DeadlineReference.DAGRUN_LOGICAL_DATE = DeadlineReference("logical_date")
DeadlineReference.DAGRUN_QUEUED_AT = DeadlineReference("queued_at")


class SyncCallback:
    """A function or notifier class, or its import path, with the keywords to call it with.
    A function also gets `context`, and any key of the context, if it takes them."""

    def __init__(
        self, callback_callable: Callable[..., Any] | str, kwargs: Mapping[str, Any] | None = None
    ) -> None:
        is_path = isinstance(callback_callable, str)
        function = pkgutil.resolve_name(str(callback_callable)) if is_path else callback_callable
        if not callable(function):
            raise ArgumentError(f"A deadline's callback must be callable, not {function!r}.")
        self.function: Callable[..., Any] = function
        self.kwargs = dict(kwargs or {})

    def __call__(self, context: Context) -> Any:
        if isinstance(self.function, type):
            return self.function(**self.kwargs)(context)
        offered = context.copy()
        offered["context"] = context
        return call_with_context(self.function, (), self.kwargs, offered)


class AsyncCallback(SyncCallback):
    """The same under Airflow's other name. The function itself decides where it runs."""


class DeadlineAlert:
    """Calls `callback` once if the run is unfinished `interval` after the reference."""

    def __init__(
        self,
        reference: DeadlineReference,
        interval: timedelta | float,
        callback: Callable[[Context], object],
        name: str | None = None,
    ) -> None:
        if not isinstance(reference, DeadlineReference):
            raise ArgumentError(
                f"{reference!r} is not a DeadlineReference. Use DAGRUN_LOGICAL_DATE, "
                "DAGRUN_QUEUED_AT or FIXED_DATETIME(date)."
            )
        if not callable(callback):
            raise ArgumentError(f"A deadline's callback must be callable, not {callback!r}.")
        self.reference = reference
        self.interval = interval
        self.callback = callback
        self.name = name

    def spec(self, timezone: str) -> DeadlineSpec:
        date, callback = self.reference.date, self.callback
        after = to_seconds(self.interval) + (to_moment(date, timezone) if date else 0)
        function = callback.function if isinstance(callback, SyncCallback) else callback
        return DeadlineSpec(self.reference.kind, after, is_async_callable(function))
