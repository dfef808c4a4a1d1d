"""The durable calls of a plain `def` task. Each means what its async namesake does."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from runtime.sdk.durable.calls import HasDagId, call_of, journal, receive_of, sleep_of

__all__ = ["call", "emit", "receive", "sleep"]


def sleep(until: float | timedelta | datetime) -> None:
    journal("sleep").wait_blocking(sleep_of(until))


def receive(name: str, timeout: float | timedelta | datetime | None = None) -> Any:
    return journal("receive").wait_blocking(receive_of(name, timeout))


def call(dag: str | HasDagId, conf: Mapping[str, Any] | None = None) -> Any:
    return journal("call").wait_blocking(call_of(dag, conf))


def emit(value: Any) -> None:
    journal("emit", in_step=True).emit_blocking(value)
