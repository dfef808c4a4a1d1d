"""What is in force while a DAG's code is imported: its folders, its defaults and its channel."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from runtime import airflow
from runtime.airflow import children
from runtime.loading import modules
from runtime.loading.semantics import semantics_of
from runtime.sdk.protocol import SHARED, Channel, asking_for, current_channel
from runtime.sdk.workloads import Source


@contextmanager
def importing(source: Source, channel: Channel) -> Iterator[None]:
    """The folders and Airflow's names stay afterwards, for imports inside task bodies."""
    if folders := modules.folders_of(source):
        modules.use_folders(folders)
        if not source.is_stored:
            modules.forget_listings(folders)
    if source.airflow:
        airflow.install(source)
        children.add_to_path()
    token, project_token = current_channel.set(channel), asking_for.set(SHARED)
    try:
        with semantics_of(source):
            yield
    finally:
        current_channel.reset(token)
        asking_for.reset(project_token)
