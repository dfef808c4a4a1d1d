"""Runs Airflow's DAG files unchanged: its names and its defaults, over our own SDK."""

from __future__ import annotations

import functools
import os
import re
import sys

from runtime.airflow import finder
from runtime.airflow.cfg import home_of
from runtime.airflow.defaults import semantics_for
from runtime.airflow.providers import ProvidersManager, package_of
from runtime.airflow.versions import Version
from runtime.sdk.workloads import Source

__all__ = [
    "Version",
    "config_folder",
    "install",
    "installed_plugins",
    "last_source",
    "plugins_folder",
    "semantics_for",
    "warm_providers",
]

_OF_NO_USE = re.compile(r"cosmos\.|dagfactory\.|airflow\.providers\.(?!apache\.hive\.)")
"""These plugins hold only pages, telemetry, and lineage that needs Airflow's database."""

last_source = Source("")
"""The file that this process began to import last."""


def install(source: Source) -> None:
    """Get ready to import an Airflow file."""
    global last_source
    last_source = source
    finder.install()


@functools.cache
def installed_plugins() -> list[str]:
    """The entry points of packages' plugins. It reads every package's metadata."""
    from importlib.metadata import entry_points

    declared = {entry.value for entry in entry_points(group="airflow.plugins")}
    return sorted(path for path in declared if not _OF_NO_USE.match(path))


def warm_providers() -> None:
    if last_source.airflow:
        installed_plugins()
    if any(map(package_of, sys.modules.copy())):
        ProvidersManager().hooks  # noqa: B018


def config_folder(root: str) -> str:
    """Airflow makes it importable, for `airflow_local_settings` and its helpers."""
    return os.path.join(home_of(root), "config")


def plugins_folder(root: str) -> str:
    """Airflow keeps it beside the DAG folder, and makes it importable."""
    return os.path.join(os.path.dirname(root), "plugins")
