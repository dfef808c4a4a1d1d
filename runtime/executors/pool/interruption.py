"""Raises in the code of a task that is stopped, so that its `finally` and `with` blocks run."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from functools import partial

import psutil

from runtime.sdk.exceptions import AirflowTaskTerminated, AirflowTaskTimeout


class Interruption:
    """The main thread runs a task inside it, and another thread interrupts."""

    def __init__(self) -> None:
        self._running = threading.Lock()
        self._is_in_task = False
        self._error: BaseException | None = None

    def listen(self, kill_grace: float) -> None:
        signal.signal(signal.SIGUSR2, partial(self._raise, kill_grace))

    def __enter__(self) -> None:
        self._running.acquire()
        self._is_in_task = True

    def __exit__(self, *_: object) -> None:
        self._is_in_task = False
        self._running.release()

    def raise_in_task(self, is_timeout: bool) -> None:
        self._error = (
            AirflowTaskTimeout("The task ran out of time.")
            if is_timeout
            else AirflowTaskTerminated("The task was stopped.")
        )
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)

    def wait_for_task(self) -> None:
        """The runtime waits only for its grace period, and then signals the whole process."""
        with self._running:
            pass

    def _raise(self, kill_grace: float, *_: object) -> None:
        error, self._error = self._error, None
        if error and self._is_in_task:
            _end_children(kill_grace)
            raise error


def _end_children(grace: float) -> None:
    """Let them clean up first, since `subprocess.run` kills its child on any exception."""
    children, deadline = psutil.Process().children(), time.monotonic() + grace
    for child in children:
        with contextlib.suppress(psutil.Error):
            child.terminate()
    for child in children:
        with contextlib.suppress(psutil.Error):  # Not `wait`, as the task may want the exit code.
            while child.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)
