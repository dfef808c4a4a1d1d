"""Sends the output of programs that loop and thread tasks start to those tasks' logs.

Such tasks share descriptors 1 and 2 with the whole process, so the only moment at which a program
can be told apart by task is when it is started. Each gets a pipe for the streams that its caller
left unset. That takes a patch of `Popen`, so it is done only under the `runtime` command.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import select
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from runtime.processes.lines import LineBuffer
from runtime.sdk.protocol import Channel, Log, current_channel

STREAMS = {"stdout": 4, "stderr": 5}  # With their places among the arguments of `Popen`.
OUTPUT = "_runtime_output"  # Where a `Popen` keeps its `_Output`.
PIPE_SIZE = 64 * 1024  # What a pipe holds, so that one read empties it.

_outputs: dict[int, list[_Output]] = {}  # By the channel's id, which the values pin.
_registering = threading.RLock()


def capture() -> None:
    """Wrap `Popen`, on which asyncio and anyio build, and uvloop, which does not. Call it once."""
    start: Callable[..., None] = subprocess.Popen.__init__
    wait, pid = subprocess.Popen.wait, os.getpid()
    os.register_at_fork(after_in_child=_outputs.clear)  # Or a fork would read our pipes.

    @functools.wraps(start)
    def start_with_log(self: subprocess.Popen[Any], /, *arguments: Any, **options: Any) -> None:
        names = [name for name, place in STREAMS.items() if len(arguments) <= place]
        unset = [name for name in names if options.get(name) is None]
        with _piped(unset, pid) as (streams, output):
            vars(self)[OUTPUT] = output
            start(self, *arguments, **options | streams)

    @functools.wraps(wait)
    def wait_and_log(self: subprocess.Popen[Any], timeout: float | None = None) -> int:
        code = wait(self, timeout)
        if (output := vars(self).get(OUTPUT)) and os.getpid() == pid:
            output.finish_line()
        if channel := current_channel.get(None):
            catch_up(channel)  # Its last words belong before the traceback that they explain.
        return code

    subprocess.Popen.__init__ = start_with_log  # type: ignore[method-assign, assignment]
    subprocess.Popen.wait = wait_and_log  # type: ignore[method-assign]
    if uvloop := sys.modules.get("uvloop"):
        for name in ("subprocess_exec", "subprocess_shell"):
            setattr(uvloop.Loop, name, _with_log(getattr(uvloop.Loop, name), pid))


def _with_log(start: Callable[..., Awaitable[Any]], pid: int) -> Callable[..., Awaitable[Any]]:
    @functools.wraps(start)
    async def start_with_log(*arguments: Any, **options: Any) -> Any:
        # Here a stream that is not mentioned is a pipe to the caller.
        unset = [name for name in STREAMS if options.get(name, subprocess.PIPE) is None]
        with _piped(unset, pid) as (streams, _):
            return await start(*arguments, **options | streams)

    return start_with_log


@contextlib.contextmanager
def _piped(streams: list[str], pid: int) -> Iterator[tuple[dict[str, int], _Output | None]]:
    """A pipe to the current task's log for these streams. A fork of ours has no such log."""
    channel = current_channel.get(None)
    if channel is None or not streams or os.getpid() != pid:
        yield {}, None
        return
    catch_up(channel)
    readable, writable = os.pipe()
    try:
        output = _Output(channel, readable)
        output.follow()
        yield dict.fromkeys(streams, writable), output
    finally:
        os.close(writable)


def catch_up(channel: Channel) -> None:
    """Log what the task's programs have written so far, ahead of what the task does next."""
    if _outputs:
        for output in _outputs.get(id(channel), ()):
            output.read()
            output.tell()


class _Output:
    """Read by a thread, since the task may block on the program, and even block the loop."""

    def __init__(self, channel: Channel, fd: int) -> None:
        os.set_blocking(fd, False)
        self._channel = channel
        self._pipe = open(fd, "rb", buffering=0)  # noqa: SIM115
        self._loop = asyncio._get_running_loop()
        self._lines = LineBuffer()
        self._untold: deque[str] = deque()
        self._lock = threading.RLock()
        self._has_ended = False

    def follow(self) -> None:
        threading.Thread(target=self._follow, name="runtime-output", daemon=True).start()
        self._set_listed(True)  # It cannot have ended, since the caller holds the other end.

    def read(self) -> None:
        with self._lock:
            # Twice, because only a read that finds nothing can show that a last line is whole.
            for _ in range(2):
                if self._has_ended or (data := self._pipe.read(PIPE_SIZE)) is None:
                    return
                self._has_ended = not data
                if text := self._lines.feed(data) if data else self._lines.finish():
                    self._untold.append(text)

    def finish_line(self) -> None:
        """The program has ended. Its pipe may not have: any fork holds a copy, if only briefly."""
        with self._lock:
            self.read()
            if text := self._lines.finish():
                self._untold.append(text)

    def tell(self) -> None:
        with self._lock:
            while self._untold:
                self._channel.tell(Log(self._untold.popleft()))
            if self._has_ended:
                self._set_listed(False)

    def _follow(self) -> None:
        poll = select.poll()
        poll.register(self._pipe, select.POLLIN)
        with self._pipe:
            while not self._has_ended:
                poll.poll()
                self.read()
                self._tell_in_order()

    def _tell_in_order(self) -> None:
        """An async task's own lines would overtake ours, unless ours go through its loop too."""
        if self._loop and self._loop.is_running():
            with contextlib.suppress(RuntimeError):  # It has closed since.
                self._loop.call_soon_threadsafe(self.tell)
                return
        self.tell()

    def _set_listed(self, is_listed: bool) -> None:
        key = id(self._channel)
        with _registering:  # The lists are replaced, not changed, so that readers need no lock.
            others = [other for other in _outputs.get(key, ()) if other is not self]
            if outputs := [*others, self] if is_listed else others:
                _outputs[key] = outputs
            else:
                _outputs.pop(key, None)
