"""The defaults in force while a DAG is being built. The loader sets others for Airflow files."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Literal

from msgspec import Struct


class Defaults(Struct, frozen=True, kw_only=True):
    airflow: Literal[2, 3] | None = None
    timezone: str = "UTC"  # What a naive date means.
    cron_intervals: bool = True  # A cron run covers the span that just ended.
    delta_intervals: bool = True  # So does a timedelta run.
    catchup: bool = False
    paused_upon_creation: bool = False
    sensor_mode: Literal["poke", "reschedule"] = "reschedule"
    sensor_timeout: float = 7 * 24 * 3600.0
    restart_if_interrupted: bool = True
    max_active_runs: int | None = None
    max_active_tasks: int | None = None
    max_failed_runs: int | None = None
    task_arguments: dict[str, Any] = {}  # They lie under each DAG's `default_args`.
    not_followed: tuple[str, ...] = ()  # A warning for each of Airflow's settings that is lost.
    dates_in_dag_timezone: bool = True  # Otherwise `ds` and its kin are in UTC.
    refuse_unused_default_args: bool = True  # Otherwise they only cause a warning.
    refuse_testing_outputs: bool = True  # Otherwise `if output:` is always true.
    zip_by_index: bool = True  # Otherwise `zip` passes over mapped instances that left no value.
    modernise: Callable[[type, dict[str, Any]], None] | None = None
    """Rewrites in place the keywords given to an operator class, before they are checked."""


NATIVE = Defaults()

current_defaults: ContextVar[Defaults] = ContextVar("current_defaults", default=NATIVE)
