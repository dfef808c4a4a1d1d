"""A pool process's end of its socket, and the `Channel` that task code gets over it."""

from __future__ import annotations

import asyncio
import itertools
import os
import socket
import threading
import time
from collections import deque
from concurrent.futures import Future
from typing import Any, TypeVar, cast

import msgspec

from runtime.clock import Clock
from runtime.executors.logs import write_all
from runtime.executors.pool import wire
from runtime.sdk.protocol import Log, Notice, Request, RequestFailed

T = TypeVar("T")


class ChildSocket:
    """Any thread may send and ask. One thread at a time reads."""

    def __init__(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self.pid = os.getpid()
        self.socket = socket.socket(fileno=fd)
        self.socket.setblocking(True)  # Whatever default timeout a DAG file has set.
        self.orders: deque[wire.Order] = deque()
        self.fds: deque[int] = deque()
        self._frames = wire.Frames(wire.ORDERS)
        self._sending = threading.Lock()
        self._ids = itertools.count()
        self._asked: dict[int, Future[Any]] = {}

    def move_to(self, fd: int) -> None:
        """In a new fork, take over its own socket. That copies fewer pages than a new `line`."""
        os.dup2(fd, self.socket.fileno(), inheritable=False)
        os.close(fd)
        while self.fds:
            os.close(self.fds.pop())
        self.pid = os.getpid()
        self.orders.clear()
        self._frames.clear()

    def read(self) -> bool:
        """Wait for more bytes, and add what they bring to `orders` and `fds`. False at the end."""
        try:
            data, fds, _, _ = socket.recv_fds(self.socket, wire.CHUNK, 2)
        except OSError:
            return False
        self.fds.extend(fds)
        self.orders.extend(self._frames.feed(data))
        return bool(data)

    def send(self, report: wire.Report) -> None:
        data = wire.frame(report)
        with self._sending:
            self.socket.sendall(data)

    def ask(self, request: Any) -> Future[Any]:
        answer: Future[Any] = Future()
        answer.set_running_or_notify_cancel()  # It stays open for `answered`, whoever gives up.
        number = next(self._ids)
        self._asked[number] = answer
        self.send(wire.Ask(number, request))
        return answer

    def answered(self, answer: wire.Answer) -> None:
        future = self._asked.pop(answer.id)
        if answer.error is None:
            future.set_result(answer.value)
        else:
            future.set_exception(RequestFailed(answer.error))


class WorkerChannel:
    """Log text shares the pipe of the task's prints, which keeps the two in order."""

    def __init__(self, line: ChildSocket, output: int, terms: wire.Terms) -> None:
        self.xcom_limit = terms.xcom_limit
        self.base_url = terms.base_url
        self.is_open = True
        self._line = line
        self._output = output
        self._wall_clock = terms.wall_clock

    async def ask(self, request: Request[T]) -> T:
        return _typed(request, await asyncio.wrap_future(self._own_line().ask(request)))

    def ask_blocking(self, request: Request[T]) -> T:
        return _typed(request, self._own_line().ask(request).result())

    def tell(self, notice: Notice) -> None:
        if isinstance(notice, Log):
            write_all(self._output, notice.text.encode(errors="backslashreplace"))
        elif self.is_open:
            self._own_line().send(wire.Tell(notice))

    def now(self) -> float:
        return time.time() if self._wall_clock else self.ask_blocking(wire.Now())

    async def sleep_until(self, moment: float) -> None:
        if self._wall_clock:
            await Clock().sleep_until(moment)
        else:
            await self.ask(wire.SleepUntil(moment))

    def _own_line(self) -> ChildSocket:
        if not self.is_open:
            raise RequestFailed("The task that made this request has ended.")
        if os.getpid() != self._line.pid:
            raise RequestFailed(
                "A process forked by a task cannot reach XComs, variables or connections. "
                "Use them in the task itself, and pass the values."
            )
        return self._line


def _typed(request: Request[T], value: object) -> T:
    return cast(T, msgspec.convert(value, request.answer))
