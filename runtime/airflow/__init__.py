"""Runs Airflow's DAG files unchanged: its names and its defaults, over our own SDK."""

from __future__ import annotations

import os

from msgspec.structs import replace

from runtime.airflow.finder import install
from runtime.airflow.versions import Version
from runtime.sdk.defaults import Defaults

__all__ = ["Version", "defaults_for", "install", "plugins_folder"]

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
)
_AIRFLOW_3 = replace(_AIRFLOW_2, airflow=3, data_intervals=False, catchup=False)


def defaults_for(version: Version, timezone: str) -> Defaults:
    return replace(_AIRFLOW_2 if version == 2 else _AIRFLOW_3, timezone=timezone)


def plugins_folder(root: str) -> str:
    """Airflow keeps it beside the DAG folder, and makes it importable."""
    return os.path.join(os.path.dirname(root), "plugins")
