"""Turns what task code logs and prints into `Log` notices on its channel."""

from __future__ import annotations

import io
import logging
import os
import sys
import threading
from collections.abc import Callable
from typing import TextIO

from runtime.executors import programs
from runtime.executors.host_streams import HostStreams
from runtime.executors.log_records import TaskLineFormat, mask_record, name_record
from runtime.loading.failures import DagMissing
from runtime.processes.lines import LineBuffer, write_all
from runtime.sdk.masking import mask
from runtime.sdk.protocol import Channel, Log, current_channel
from runtime.sdk.workloads import Error, Failed, NotStarted

OWN_LOGGER = "runtime"
FAILURE_LOGGER = "runtime.failures"

_format = TaskLineFormat().format


def note(channel: Channel, message: str) -> None:
    """Write a warning of the runtime's own into a task's log."""
    record = logging.LogRecord(OWN_LOGGER, logging.WARNING, "", 0, message, None, None)
    channel.tell(Log(_format(record) + "\n"))


def fail(channel: Channel, error: Error, *, retry: bool = True) -> Failed:
    """A failure that the task runner never saw, and so did not log."""
    channel.tell(Log((error.traceback or str(error)).rstrip("\n") + "\n"))
    return Failed(error, retry)


def fail_to_load(channel: Channel, error: Error) -> Failed | NotStarted:
    """A file that no longer makes the DAG holds its tasks, as one that lacks only a task does."""
    failure = fail(channel, error)
    if error.type == f"{DagMissing.__module__}.{DagMissing.__name__}":
        return NotStarted(error.message, is_held=True)
    return failure


class LoggingCapture:
    """Copies task code's records, from INFO up, to its log, for as long as anyone holds it.

    Other code sees no change, and the host gets a task's records and prints with secrets masked.

    This wraps two methods of `Logger`. A handler on the root logger would turn the host's later
    `basicConfig` into a no-op, and lowering the root's level would change what the host prints.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self.streams = HostStreams()

    def hold(self) -> None:
        with self._lock:
            self._holders += 1
            if self._holders == 1:
                self._unwrap = _wrap_logger()
                if not _console:
                    self.streams.wrap()

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._unwrap()
                self.streams.unwrap()


logging_capture = LoggingCapture()


def _wrap_logger() -> Callable[[], None]:
    """Returns the function that undoes it."""
    is_enabled, call_handlers = logging.Logger.isEnabledFor, logging.Logger.callHandlers
    is_on = True

    def is_enabled_or_in_task(self: logging.Logger, level: int) -> bool:
        return is_enabled(self, level) or (
            level >= logging.INFO
            and is_on
            and _is_in_task(self)
            and _only_root_objects(self, level)
        )

    def copy_and_call_handlers(self: logging.Logger, record: logging.LogRecord) -> None:
        if not is_on or (channel := current_channel.get(None)) is None:
            return call_handlers(self, record)
        mask_record(record)
        if self.name == OWN_LOGGER:
            name_record(record)
            return call_handlers(self, record)
        programs.catch_up(channel)
        channel.tell(Log(_format(record).encode(errors="backslashreplace").decode() + "\n"))
        if is_enabled(self, record.levelno):
            name_record(record)
            (_call_own_handlers if _console else call_handlers)(self, record)

    def unwrap() -> None:
        """A wrapper that another library has wrapped since, as Sentry does, stays but is off."""
        nonlocal is_on
        is_on = False
        if logging.Logger.isEnabledFor is is_enabled_or_in_task:
            logging.Logger.isEnabledFor = is_enabled  # type: ignore[method-assign]
        if logging.Logger.callHandlers is copy_and_call_handlers:
            logging.Logger.callHandlers = call_handlers  # type: ignore[method-assign]

    logging.Logger.isEnabledFor = is_enabled_or_in_task  # type: ignore[method-assign]
    logging.Logger.callHandlers = copy_and_call_handlers  # type: ignore[method-assign]
    return unwrap


def name_all_records() -> None:
    """For a worker, whose records reach the task's log through its output."""
    call_handlers = logging.Logger.callHandlers

    def name_and_call_handlers(self: logging.Logger, record: logging.LogRecord) -> None:
        name_record(record)
        call_handlers(self, record)

    logging.Logger.callHandlers = name_and_call_handlers  # type: ignore[method-assign]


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
_unfinished: dict[
    int, tuple[Channel, LineBuffer]
] = {}  # By the channel's id, which the value pins.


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
            write_all(self.fileno(), data if self._is_console() else _masked(data))
            return len(data)
        programs.catch_up(channel)
        # Taken out while in use, so that two threads of one task cannot feed it at once.
        _, lines = _unfinished.pop(id(channel), (channel, LineBuffer()))
        if text := lines.feed(bytes(data)):
            channel.tell(Log(text))
        if lines.waiting and _unfinished.setdefault(id(channel), (channel, lines))[1] is not lines:
            channel.tell(Log(lines.finish()))
        return len(data)

    def _is_console(self) -> bool:
        # A thread that a task started has no channel, and must not write into `--json` output.
        is_main = threading.current_thread() is threading.main_thread()
        return is_main and current_channel.get(None) is None


def _masked(data: bytes) -> bytes:
    return mask(bytes(data).decode(errors="surrogateescape")).encode(errors="surrogateescape")


def capture_prints() -> None:
    """Send what loop and thread tasks and their programs print to their logs.

    It cannot be undone, so it is only for a process that we own.

    Afterwards only the main thread, outside any task, reaches the real standard output. What
    cannot be told apart by task (`os.system`, C code, other threads) goes to standard error.
    """
    if _console:
        return
    programs.capture()
    _console.extend((sys.stdout, sys.stderr))
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_Router(fd), "utf-8", "backslashreplace", write_through=True)  # type: ignore[type-var]
        for fd in (stdout, 2)
    )


def begin_prints(channel: Channel) -> None:
    """The host may have redirected its output since the start. `finish_prints` must follow."""
    logging_capture.streams.begin(channel)


def finish_prints(channel: Channel) -> None:
    """Pass on what a task's programs have written, and a last print that had no newline."""
    programs.catch_up(channel)
    logging_capture.streams.finish(channel)
    if _unfinished and (entry := _unfinished.pop(id(channel), None)):
        channel.tell(Log(entry[1].finish()))
