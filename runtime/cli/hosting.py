"""Makes this process fit to run users' code: its loop, log, standard output, signals and exit."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import threading
from collections.abc import Callable, Coroutine
from typing import Any

import uvloop

from runtime.cli import output
from runtime.executors.log_records import LineFormat
from runtime.executors.logs import FAILURE_LOGGER, capture_prints
from runtime.sdk.masking import mask
from runtime.stores.background import cancel_and_wait

LINGER = 3.0
"""How long threads and coroutines that tasks left behind may hold up the exit."""


class _Console(logging.Handler):
    """Writes log records to the terminal."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            # Not through sys.stderr, which inside a task leads to the task's log.
            text = output.plain(mask(self.format(record)))
            os.write(2, f"{text}\n".encode(errors="backslashreplace"))
        except Exception:
            self.handleError(record)


def host(main: Coroutine[Any, Any, int], *, is_service: bool = False) -> int:
    """Run a command that loads DAG files. A service logs more, and with the time."""
    output.reserve_stdout()
    capture_prints()
    console = _Console()
    console.addFilter(lambda record: record.name != FAILURE_LOGGER)  # They are in the tasks' logs.
    if is_service:
        console.setFormatter(LineFormat())
        logging.getLogger("runtime").setLevel(logging.INFO)
    logging.getLogger().addHandler(console)
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        code = runner.run(main)
        last_resort = threading.Timer(LINGER, os._exit, [code])
        last_resort.daemon = True
        last_resort.start()
    return code


def on_stop_signals(handle: Callable[[], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, handle)


async def first_of(*waits: Coroutine[Any, Any, Any]) -> None:
    """Wait for one of them, raising what it raises, and cancel the rest."""
    tasks = [asyncio.create_task(wait) for wait in waits]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_and_wait(tasks)
    for task in done:
        task.result()
