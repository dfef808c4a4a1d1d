"""The defaults in force while a DAG is being built. The loader sets others for Airflow files."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Literal

from msgspec import Struct


class Defaults(Struct, frozen=True, kw_only=True):
    airflow: Literal[2, 3] | None = None
    timezone: str = "UTC"  # What a naive date means.
    data_intervals: bool = True  # A cron or timedelta run covers the span that just ended.
    catchup: bool = False
    paused_upon_creation: bool = False
    sensor_mode: Literal["poke", "reschedule"] = "reschedule"
    restart_if_interrupted: bool = True
    max_active_runs: int | None = None
    max_active_tasks: int | None = None
    dates_in_dag_timezone: bool = True  # Otherwise `ds` and its kin are in UTC.
    refuse_unused_default_args: bool = True  # Otherwise they only cause a warning.
    modernise: Callable[[type, dict[str, Any]], None] | None = None
    """Rewrites in place the keywords given to an operator class, before they are checked."""


NATIVE = Defaults()

current_defaults: ContextVar[Defaults] = ContextVar("current_defaults", default=NATIVE)
