"""Puts our `airflow` command on the PATH of a task's programs, and links it to the task."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from msgspec import json

from runtime.sdk.operators.child_process import TASK_VARIABLE, is_in_worker
from runtime.sdk.protocol import Channel, current_channel
from runtime.sdk.workloads import Source

PROGRAMS = os.path.join(os.path.dirname(__file__), "for_children", "bin")
USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"  # As bash has it.


def with_command(environment: Mapping[str, Any]) -> dict[str, str]:
    """The variables that make `airflow` ours."""
    others = str(environment.get("PATH", USUAL_PATH)).removeprefix(PROGRAMS + os.pathsep)
    return {"PATH": PROGRAMS + os.pathsep + others, "_RUNTIME_PYTHON": sys.executable}


@contextmanager
def linked(source: Source, environment: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The environment for a program of the task that is running here."""
    whole = {**environment, **with_command(environment)}
    if is_in_worker() and TASK_VARIABLE in os.environ:
        yield whole | {TASK_VARIABLE: os.environ[TASK_VARIABLE]}
    elif channel := current_channel.get(None):
        with _relayed(source, channel) as told:
            yield whole | {TASK_VARIABLE: told}
    else:
        yield environment


@contextmanager
def _relayed(source: Source, channel: Channel) -> Iterator[str]:
    """A task on a thread has no worker's relay, so it has its own while the program runs."""
    from anyio.from_thread import start_blocking_portal

    from runtime.processes.messages import ChannelSettings
    from runtime.processes.relay import Relay

    relay = Relay()
    with start_blocking_portal() as portal:
        portal.call(relay.start)
        try:
            with relay.admitting(channel) as address:
                settings = ChannelSettings(channel.xcom_limit, channel.base_url, None, address)
                yield json.encode((source, settings)).decode()
        finally:
            portal.call(relay.close)
