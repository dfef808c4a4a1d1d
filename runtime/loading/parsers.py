"""The runtime's side of the parser processes: starting them, pacing them, learning how they end."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from runtime.errors import InvalidInput
from runtime.loading import modules
from runtime.loading.messages import HEADER, FromParser, Job, Parsed, Started, Surveyed, frame
from runtime.settings import PREFIX

_BOOT = (
    "import sys; sys.path[:] = sys.argv[1:]; sys.argv[:] = ['']; "
    "from runtime.loading.template import main; main()"
)
_IDLE = 5.0
_SLOW = 0.2  # After this long a parser no longer keeps the next one waiting.
_MOST = 64
_START_ALLOWANCE = 10.0  # A parser times itself. This covers the time until it can.
_MESSAGES = msgspec.msgpack.Decoder(FromParser)

Relay = Callable[[Any], Awaitable[Any]]
"""Takes a request or a notice, and gives the answer to send back, if any."""


class ParserLost(Exception):
    """A parser ended without a result. `frames` is where it was, outermost first."""

    def __init__(self, last_words: str, timeout: float) -> None:
        stack = last_words.split("Current thread")[-1].split("Thread 0x")
        # A crash marks its thread. A timeout lists all of them, with the main one last.
        stack_text = stack[0] if "Current thread" in last_words else stack[-1]
        found = re.findall(r'File "(.*)", line (\d+)', stack_text)
        self.frames = [(file, int(line)) for file, line in reversed(found)]
        super().__init__(_cause(last_words, timeout))


def _cause(last_words: str, timeout: float) -> str:
    if last_words.startswith("Timeout"):
        return (
            f"The import took more than {timeout:g} s. "
            "Move slow work into a task, or raise import_timeout."
        )
    if not (ended := re.search(r"\nexit (-?\d+)$", last_words)):
        return "The process that imports DAG files ended unexpectedly."
    code = int(ended[1])
    if code >= 0:
        return f"The import ended its process with exit code {code}."
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return f"The import crashed the interpreter: it was killed by {name}."


@dataclass(eq=False)
class _Running:
    since: float = field(default_factory=time.monotonic)
    pid: int | None = None

    def is_computing(self) -> bool:
        import psutil

        try:
            return psutil.Process(self.pid).status() == psutil.STATUS_RUNNING
        except psutil.Error:
            return False


class Parsers:
    """Runs jobs in forks of a template process, which is there only while there are jobs."""

    def __init__(self) -> None:
        if "runtime.loading.template" in sys.modules:
            raise InvalidInput(
                "A DAG file starts a Runtime while it is imported. Move that under "
                '`if __name__ == "__main__":`, or list the file in .runtimeignore.'
            )
        usable = getattr(os, "sched_getaffinity", None)
        self._width = min(len(usable(0)) if usable else os.cpu_count() or 1, 8) + 1
        self._template: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._running: set[_Running] = set()
        self._ended = asyncio.Event()
        self._idle: asyncio.TimerHandle | None = None
        self._leaving: set[asyncio.Future[int]] = set()

    async def room(self) -> None:
        """Wait until another job may start."""
        while not self._has_room():
            self._ended.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SLOW / 4):
                    await self._ended.wait()

    def _has_room(self) -> bool:
        slow = [job for job in self._running if job.pid and job.since < time.monotonic() - _SLOW]
        if len(self._running) - len(slow) >= self._width or len(self._running) >= _MOST:
            return False
        # Too many that compute would each be slowed into its timeout. Those that wait cost nothing.
        return sum(job.is_computing() for job in slow) < 3 * self._width

    async def run(self, job: Job, relay: Relay | None = None) -> Parsed | Surveyed:
        """Raises `ParserLost`. Cancelling this kills the parser."""
        running = _Running()
        self._running.add(running)
        if self._idle:
            self._idle.cancel()
        try:
            with contextlib.ExitStack() as sockets:
                line, leash = self._fork(sockets)
                async with asyncio.timeout(job.timeout + _START_ALLOWANCE):
                    return await _converse(job, line, leash, running, relay)
        except TimeoutError:
            raise ParserLost("Timeout", job.timeout) from None
        finally:
            self._running.remove(running)
            self._ended.set()
            if not self._running:
                self._idle = asyncio.get_running_loop().call_later(_IDLE, self._dismiss)

    def _fork(self, sockets: contextlib.ExitStack) -> tuple[socket.socket, socket.socket]:
        if self._template and self._template[0].poll() is not None:
            self._dismiss()
        self._template = self._template or _start_template()
        line, their_line = map(sockets.enter_context, socket.socketpair())
        leash, their_leash = map(sockets.enter_context, socket.socketpair())
        with their_line, their_leash:
            socket.send_fds(self._template[1], [b"f"], [their_line.fileno(), their_leash.fileno()])
        line.setblocking(False)
        leash.setblocking(False)
        return line, leash

    def _dismiss(self) -> None:
        if self._template:
            (process, control), self._template = self._template, None
            control.close()
            process.terminate()
            leaving = asyncio.get_running_loop().run_in_executor(None, process.wait)
            self._leaving.add(leaving)
            leaving.add_done_callback(self._leaving.discard)

    async def close(self) -> None:
        if self._idle:
            self._idle.cancel()
        self._dismiss()
        await asyncio.gather(*self._leaving)


def _start_template() -> tuple[subprocess.Popen[bytes], socket.socket]:
    control, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOT, *map(os.path.abspath, modules.host_path())],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            env={name: text for name, text in os.environ.items() if not name.startswith(PREFIX)},
            start_new_session=True,
        )
    return process, control


async def _converse(
    job: Job, line: socket.socket, leash: socket.socket, running: _Running, relay: Relay | None
) -> Parsed | Surveyed:
    loop = asyncio.get_running_loop()
    with contextlib.suppress(ConnectionError):
        await loop.sock_sendall(line, frame(job))
        while True:
            (size,) = HEADER.unpack(await _receive(line, HEADER.size))
            try:
                message = _MESSAGES.decode(await _receive(line, size))
            except msgspec.DecodeError as error:
                raise OSError(f"its result could not be read ({error})") from None
            if isinstance(message, Parsed | Surveyed):
                return message
            if isinstance(message, Started):
                running.pid, running.since = message.pid, time.monotonic()
            elif relay and (answer := await relay(message)) is not None:
                await loop.sock_sendall(line, frame(answer))
    last_words = bytearray()
    with contextlib.suppress(ConnectionError):
        while data := await loop.sock_recv(leash, 65536):
            last_words += data
    raise ParserLost(last_words.decode(errors="replace"), job.timeout)


async def _receive(line: socket.socket, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (more := await asyncio.get_running_loop().sock_recv(line, size - len(data))):
            raise ConnectionResetError
        data += more
    return data
