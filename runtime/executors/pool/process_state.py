"""The state of a pool process that user code can change: what is put back, and what cannot be."""

from __future__ import annotations

import contextlib
import faulthandler
import io
import logging
import os
import random
import signal
import sys
import threading
import time

from runtime.executors.log_records import TaskLineFormat
from runtime.executors.logs import name_all_records
from runtime.executors.pool.global_settings import GlobalSettings
from runtime.loading.forking import has_children, reseed
from runtime.sdk.operators.child_process import RAW_ENVIRONMENT

_settings = GlobalSettings()


def capture_output() -> int:
    """Make logging and crashes write where standard error does. Returns a private copy of it."""
    output = os.dup(2)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    handler = logging.StreamHandler(
        open(output, "w", encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
    )
    handler.setFormatter(TaskLineFormat())
    logging.root.addHandler(handler)
    logging.root.setLevel(logging.INFO)
    name_all_records()
    faulthandler.enable(output, all_threads=False)
    return output


def redirect_output(output: int) -> None:
    os.dup2(output, 1)
    os.dup2(output, 2)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # The task may have closed or replaced it.
            stream.flush()


class ProcessSnapshot:
    """A snapshot that is cheap to go back to after every task."""

    def __init__(self, output: int, *, is_reused: bool) -> None:
        self._output = output
        self._environment = RAW_ENVIRONMENT.copy()
        self._directory = os.getcwd()
        self._umask = os.umask(0)
        os.umask(self._umask)
        self._path = sys.path.copy()
        self._streams = sys.stdout, sys.stderr
        self._threads = threading.active_count()
        self._on_sigterm = signal.getsignal(signal.SIGTERM)
        if is_reused:
            _settings.remember()

    def restore(self) -> bool:
        """Undo what a task changed. False if that fails, or would not be enough."""
        sys.stdout, sys.stderr = self._streams
        sys.path[:] = self._path
        os.umask(self._umask)
        signal.alarm(0)
        random.seed(int.from_bytes(os.urandom(16)))  # A task must not fix the next one's numbers.
        reseed()
        if self._environment != RAW_ENVIRONMENT:
            os.environb.clear()
            os.environb.update(self._environment)
            time.tzset()
        try:
            redirect_output(self._output)
            os.chdir(self._directory)
        except OSError:
            return False
        return _settings.are_unchanged()

    def are_clean(self) -> bool:
        """False if a task left something that cannot be undone."""
        return not (
            threading.active_count() > self._threads
            or has_children()
            or signal.getsignal(signal.SIGTERM) != self._on_sigterm
            or any(stream.closed for stream in self._streams)
        )
