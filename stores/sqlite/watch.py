"""Notices other connections' commits, by polling that rests while the log file is untouched."""

from __future__ import annotations

import contextlib
import os
import selectors
import socket
import sqlite3
import sys
from collections.abc import Callable
from pathlib import Path

INTERVAL = 0.02
RESTING_INTERVAL = 0.5
POLLS_AT_FIRST = 50  # A short-lived process never pays for closing an inotify instance.
POLLS_AFTER_A_WRITE = 3  # A commit shows a little after its last write, once that is on disk.

_IN_MODIFY = 2


def poll(
    raw: sqlite3.Connection, path: Path, stop: socket.socket, changed: Callable[[], object]
) -> None:
    """Call `changed` at once and after commits, until `stop` is readable. Blocks."""
    with contextlib.ExitStack() as stack:
        pause, rest = (stack.enter_context(selectors.DefaultSelector()) for _ in range(2))
        pause.register(stop, selectors.EVENT_READ)
        rest.register(stop, selectors.EVENT_READ)
        seen, writes, polls_left = None, None, POLLS_AT_FIRST
        while True:
            if (version := raw.execute("PRAGMA data_version").fetchall()) != seen:
                seen = version
                changed()
            polls_left -= 1
            if polls_left == 0 and writes is None and (writes := _writes_to(f"{path}-wal")):
                stack.callback(os.close, writes)
                rest.register(writes, selectors.EVENT_READ)
            elif polls_left < 0 and writes:
                rest.select(RESTING_INTERVAL)
            if pause.select(INTERVAL if polls_left >= 0 or not writes else INTERVAL / 10):
                return
            if writes:
                with contextlib.suppress(BlockingIOError):
                    os.read(writes, 4096)
                    polls_left = POLLS_AFTER_A_WRITE


def _writes_to(path: str) -> int | None:
    """A descriptor that is readable once the file is written to, if the system has one to give."""
    if sys.platform != "linux":
        return None
    import ctypes

    libc = ctypes.CDLL(None)
    descriptor: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    if descriptor < 0:
        return None
    if libc.inotify_add_watch(descriptor, os.fsencode(path), _IN_MODIFY) < 0:
        os.close(descriptor)
        return None
    return descriptor
