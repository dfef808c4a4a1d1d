"""Turns what task code logs and prints into `Log` notices on its channel."""

from __future__ import annotations

import functools
import io
import logging
import os
import sys
import threading
import time
from typing import TextIO

from runtime.sdk.protocol import Channel, Log, current_channel
from runtime.sdk.workloads import Error, Failed

LONGEST_LINE = 1024 * 1024
"""Output with no newline is passed on once this many bytes of it are waiting."""

OWN_LOGGER = "runtime"


class LineFormat(logging.Formatter):
    """How a record reads in a task's log, wherever the task ran."""

    default_time_format = "%Y-%m-%dT%H:%M:%S"
    default_msec_format = "%s.%03dZ"

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        self.converter = time.gmtime


_format = LineFormat().format


def note(channel: Channel, message: str) -> None:
    """Write a warning of the runtime's own into a task's log."""
    record = logging.LogRecord(OWN_LOGGER, logging.WARNING, "", 0, message, None, None)
    channel.tell(Log(_format(record) + "\n"))


def fail(channel: Channel, error: Error, *, retry: bool = True) -> Failed:
    """A failure that the task runner never saw, and so did not log."""
    channel.tell(Log((error.traceback or str(error)).rstrip("\n") + "\n"))
    return Failed(error, retry)


class Lines:
    """Cuts a stream of bytes at line ends, so that masking never sees half a secret."""

    __slots__ = ("waiting",)

    def __init__(self) -> None:
        self.waiting = bytearray()

    def feed(self, data: bytes) -> str:
        """The lines that `data` completes."""
        end = data.rfind(b"\n") + 1
        if not end:
            self.waiting += data
            return self.finish() if len(self.waiting) >= LONGEST_LINE else ""
        whole, self.waiting = self.waiting + data[:end], bytearray(data[end:])
        return whole.decode(errors="replace")

    def finish(self) -> str:
        """The unfinished last line, if there is one."""
        return self.feed(b"\n") if self.waiting else ""


class _ChannelHandler(logging.Handler):
    """Never attached to a logger, and takes no lock: channels are safe on any thread."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = _format(record).encode(errors="backslashreplace").decode()
            current_channel.get().tell(Log(text + "\n"))
        except Exception:
            self.handleError(record)


@functools.cache
def capture_logging() -> None:
    """Copy records made by task code to its log, from INFO up. Other code sees no change.

    This wraps two methods of `Logger`. A handler on the root logger would turn the host's later
    `basicConfig` into a no-op, and lowering the root's level would change what the host prints.
    """
    is_enabled, call_handlers = logging.Logger.isEnabledFor, logging.Logger.callHandlers
    handler = _ChannelHandler()

    def is_enabled_or_in_task(self: logging.Logger, level: int) -> bool:
        return is_enabled(self, level) or (
            level >= logging.INFO and _is_in_task(self) and _only_root_objects(self, level)
        )

    def copy_and_call_handlers(self: logging.Logger, record: logging.LogRecord) -> None:
        if not _is_in_task(self):
            return call_handlers(self, record)
        handler.emit(record)
        if is_enabled(self, record.levelno):
            (_call_own_handlers if _console else call_handlers)(self, record)

    logging.Logger.isEnabledFor = is_enabled_or_in_task  # type: ignore[method-assign]
    logging.Logger.callHandlers = copy_and_call_handlers  # type: ignore[method-assign]


def _is_in_task(logger: logging.Logger) -> bool:
    return current_channel.get(None) is not None and logger.name != OWN_LOGGER


def _only_root_objects(logger: logging.Logger, level: int) -> bool:
    """Whether nothing but the root's level stands in the way. A level set by name is obeyed."""
    if logger.disabled or logger.manager.disable >= level:
        return False
    while logger.parent and not logger.level:
        logger = logger.parent
    return logger.parent is None


def _call_own_handlers(logger: logging.Logger, record: logging.LogRecord) -> None:
    """Leave out the root's handlers: they write to our console, where nothing is masked."""
    while logger.parent:
        for handler in logger.handlers:
            if record.levelno >= handler.level:
                handler.handle(record)
        if not logger.propagate:
            return
        logger = logger.parent


_console: list[TextIO] = []  # The streams that `capture_prints` replaced, kept from being closed.
_unfinished: dict[int, tuple[Channel, Lines]] = {}  # By the channel's id, which the value pins.


class _Router(io.RawIOBase):
    """Sends a task's writes to its log, and the main thread's other writes to the console."""

    def __init__(self, console: int) -> None:
        self._console = console

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._console if self._is_console() else 2

    def isatty(self) -> bool:
        return self._is_console() and os.isatty(self._console)

    def write(self, data: bytes) -> int:  # type: ignore[override]
        if (channel := current_channel.get(None)) is None:
            write_all(self.fileno(), data)
            return len(data)
        # Taken out while in use, so that two threads of one task cannot feed it at once.
        _, lines = _unfinished.pop(id(channel), (channel, Lines()))
        if text := lines.feed(bytes(data)):
            channel.tell(Log(text))
        if lines.waiting and _unfinished.setdefault(id(channel), (channel, lines))[1] is not lines:
            channel.tell(Log(lines.finish()))
        return len(data)

    def _is_console(self) -> bool:
        # A thread that a task started has no channel, and must not write into `--json` output.
        is_main = threading.current_thread() is threading.main_thread()
        return is_main and current_channel.get(None) is None


def capture_prints() -> None:
    """Send what loop and thread tasks print to their logs. Only for a process that we own.

    Afterwards only the main thread, outside any task, reaches the real standard output. What
    cannot be told apart by task (subprocesses, C code, other threads) goes to standard error.
    """
    if _console:
        return
    _console.extend((sys.stdout, sys.stderr))
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_Router(fd), "utf-8", "backslashreplace", write_through=True)  # type: ignore[type-var]
        for fd in (stdout, 2)
    )


def finish_prints(channel: Channel) -> None:
    """Pass on the last line that a task printed, if it had no newline."""
    if _unfinished and (entry := _unfinished.pop(id(channel), None)):
        channel.tell(Log(entry[1].finish()))


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]
