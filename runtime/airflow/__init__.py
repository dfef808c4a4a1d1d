"""Runs Airflow's DAG files unchanged: its names and its defaults, over our own SDK."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runtime.airflow import finder
from runtime.airflow.keywords import modernise
from runtime.airflow.providers import ProvidersManager, package_of
from runtime.airflow.versions import Version
from runtime.sdk.defaults import Defaults
from runtime.sdk.workloads import Source

if TYPE_CHECKING:
    from runtime.sdk.dag import DAG

__all__ = ["Version", "defaults_for", "install", "last_source", "plugins_folder", "warm"]

last_source = Source("")
"""The file that this process began to import last."""

_AIRFLOW_2 = Defaults(
    airflow=2,
    data_intervals=True,
    catchup=True,
    paused_upon_creation=True,
    sensor_mode="poke",
    restart_if_interrupted=False,
    max_active_runs=16,
    max_active_tasks=16,
    dates_in_dag_timezone=False,
    refuse_unused_default_args=False,
    modernise=modernise,
)
_AIRFLOW_3 = replace(_AIRFLOW_2, airflow=3, data_intervals=False, catchup=False)


def defaults_for(version: Version, timezone: str) -> Defaults:
    return replace(_AIRFLOW_2 if version == 2 else _AIRFLOW_3, timezone=timezone)


def install(source: Source) -> None:
    """Get ready to import an Airflow file."""
    global last_source
    last_source = source
    finder.install()


def warm(dag: DAG) -> None:
    """Do once what each task would otherwise do again in its own fork."""
    if any(map(package_of, sys.modules.copy())):
        ProvidersManager().hooks  # noqa: B018
    if dag.defaults.airflow == 2 and dag.schedule is not None:
        with suppress(Exception):  # A task that needs it will say what is wrong.
            dag.ticks().following(0.0)


def plugins_folder(root: str) -> str:
    """Airflow keeps it beside the DAG folder, and makes it importable."""
    return os.path.join(os.path.dirname(root), "plugins")
