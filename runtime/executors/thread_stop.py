"""Raises in a thread whose task another leader is about to begin again."""

from __future__ import annotations

import threading

from runtime.sdk.exceptions import AirflowTaskTerminated


class ThreadStop:
    """A thread runs a task inside it, and the loop may then raise there.

    The error arrives with the thread's next Python instruction, so not during a call that blocks.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread: int | None = None
        self._is_raised = False

    def __enter__(self) -> None:
        with self._lock:
            if self._is_raised:
                raise AirflowTaskTerminated
            self._thread = threading.get_ident()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._thread = None

    def raise_in_task(self) -> None:
        import ctypes

        with self._lock:
            self._is_raised = True
            if self._thread is not None:
                error = ctypes.py_object(AirflowTaskTerminated)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread), error)
