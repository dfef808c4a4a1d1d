"""Makes `airflow` mean ours in the Pythons that a task starts, and links them to the task.

A real Airflow would look for variables in a database of its own, and give their defaults.
"""

from __future__ import annotations

import importlib
import os
import sys
from contextlib import suppress

from msgspec import json

from runtime import airflow
from runtime.airflow.defaults import CHILD_PATH, semantics_for
from runtime.airflow.programs import with_command
from runtime.processes.child_socket import is_child_of_task, join_task
from runtime.processes.messages import ChannelSettings
from runtime.sdk.operators.child_process import TASK_VARIABLE
from runtime.sdk.protocol import current_channel
from runtime.sdk.support.semantics import current_semantics
from runtime.sdk.workloads import Source


def add_to_path() -> None:
    """For `multiprocessing` and joblib, which hand `sys.path` on."""
    if CHILD_PATH not in sys.path:
        sys.path.insert(0, CHILD_PATH)


def remove_from_path() -> None:
    with suppress(ValueError):
        sys.path.remove(CHILD_PATH)


def add_to_environment() -> None:
    """For any other Python, and the `airflow` command.

    Only a worker does this: the host's environment is the host's.
    """
    others = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([CHILD_PATH, *others]))
    os.environ.update(with_command(os.environ))


def announce_task(source: Source, settings: ChannelSettings) -> None:
    os.environ[TASK_VARIABLE] = json.encode((source, settings)).decode()


def join_parent() -> None:
    """In the child, as it imports `airflow`. With no task to ask, reading a variable raises."""
    source = Source("")
    if is_child_of_task():
        source, channel = join_task()
        current_semantics.set(semantics_for(source))
        if channel:
            current_channel.set(channel)
    airflow.install(source)
    importlib.import_module("airflow")
