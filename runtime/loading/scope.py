"""What is in force while a DAG's code is imported: its folders, its defaults and its channel."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from runtime import airflow
from runtime.loading import modules
from runtime.sdk.protocol import Channel, current_channel
from runtime.sdk.support.defaults import Defaults, current_defaults
from runtime.sdk.workloads import Source


def folders_of(source: Source) -> list[str]:
    """The folders that the source can import from, in order."""
    if source.module:
        return []
    root = source.folder
    return [root, airflow.plugins_folder(root)] if source.airflow else [root]


@contextmanager
def defaults_of(source: Source) -> Iterator[None]:
    defaults = (
        airflow.defaults_for(source) if source.airflow else Defaults(timezone=source.timezone)
    )
    token = current_defaults.set(defaults)
    try:
        yield
    finally:
        current_defaults.reset(token)


@contextmanager
def importing(source: Source, channel: Channel) -> Iterator[None]:
    """The folders and Airflow's names stay afterwards, for imports inside task bodies."""
    if folders := folders_of(source):
        modules.use_folders(folders)
    if source.airflow:
        airflow.install(source)
    token = current_channel.set(channel)
    try:
        with defaults_of(source):
            yield
    finally:
        current_channel.reset(token)
