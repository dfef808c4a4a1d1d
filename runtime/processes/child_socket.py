"""A process's end of its socket, and the `Channel` that users' code gets over it."""

from __future__ import annotations

import asyncio
import itertools
import os
import socket
import threading
from collections import deque
from concurrent.futures import Future
from typing import Any, TypeVar, cast

import msgspec

from runtime.clock import Clock
from runtime.processes.framing import CHUNK, Decoder, Frames, pieces
from runtime.processes.lines import write_all
from runtime.processes.messages import Answer, Ask, ChannelSettings, Now, SleepUntil, Tell
from runtime.sdk.masking import add_secret
from runtime.sdk.operators.child_process import TASK_VARIABLE
from runtime.sdk.protocol import Log, Notice, Request, RequestFailed, Secret
from runtime.sdk.workloads import Source

T = TypeVar("T")

_clock = Clock()  # One for the process, which must have read it before to notice a jump.


class ChildSocket:
    """Any thread may send and ask. One thread at a time reads.

    Unless the process `has_listener`, a thread that does, whoever asks reads the answer.
    """

    def __init__(self, fd: int, orders: Decoder, *, has_listener: bool) -> None:
        os.set_inheritable(fd, False)
        self.pid, self.parent = os.getpid(), os.getppid()
        self.socket = socket.socket(fileno=fd)
        self.socket.setblocking(True)  # Whatever default timeout a DAG file has set.
        self.orders: deque[Any] = deque()
        self.fds: deque[int] = deque()
        self._frames = Frames(orders)
        self.has_listener = has_listener
        self._sending, self._reading = threading.Lock(), threading.RLock()
        self._ids = itertools.count()
        self._asked: dict[int, Future[Any]] = {}

    def move_to(self, fd: int, orders: Decoder) -> None:
        """In a new fork, take over its own socket. That copies fewer pages than a new object."""
        os.dup2(fd, self.socket.fileno(), inheritable=False)
        os.close(fd)
        while self.fds:
            os.close(self.fds.pop())
        self.pid, self.parent = os.getpid(), self.pid
        self.orders.clear()
        self._frames.start_over(orders)

    def next_order(self) -> Any:
        """For a process with no listener. It ends if the runtime has gone."""
        while not self.orders:
            if not self.read():
                os._exit(1)
        return self.orders.popleft()

    def read(self) -> bool:
        """Wait for more bytes, which bring answers, `orders` and `fds`. False at the end."""
        try:
            data, fds, _, _ = socket.recv_fds(self.socket, CHUNK, 2)
        except OSError:
            return False
        self.fds.extend(fds)
        for message in self._frames.feed(data):
            if isinstance(message, Answer):
                self._answered(message)
            else:
                self.orders.append(message)
        return bool(data)

    def send(self, report: msgspec.Struct) -> None:
        unsent = pieces(report)
        with self._sending:
            for piece in unsent:
                self.socket.sendall(piece)

    def ask(self, request: Any) -> Future[Any]:
        answer: Future[Any] = Future()
        answer.set_running_or_notify_cancel()  # It stays open for `_answered`, whoever gives up.
        number = next(self._ids)
        self._asked[number] = answer
        self.send(Ask(number, request))
        if not self.has_listener:
            with self._reading:
                while not answer.done():
                    if not self.read():
                        raise RequestFailed("The runtime has stopped.")
        return answer

    def _answered(self, answer: Answer) -> None:
        future = self._asked.pop(answer.id)
        if answer.error is None:
            add_secret(answer.secrets)
            future.set_result(answer.value)
        else:
            future.set_exception(RequestFailed(answer.error))


def connect(relay: str) -> ChildSocket:
    """For a process that a task has started, given `ChannelSettings.relay`."""
    token, _, address = relay.partition(" ")
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(address.replace("@runtime-", "\0runtime-"))
        line.sendall(token.encode())
        return ChildSocket(line.detach(), Decoder(Answer), has_listener=False)


def is_child_of_task() -> bool:
    return bool(os.environ.get(TASK_VARIABLE))


def join_task() -> tuple[Source, ChildChannel | None]:
    """The code of the task that started this process and, unless it has ended, a line to it."""
    told = os.environ[TASK_VARIABLE]
    source, settings = msgspec.json.decode(told, type=tuple[Source, ChannelSettings])
    try:
        return source, ChildChannel(connect(settings.relay), 2, settings)
    except OSError:
        return source, None


class ChildChannel:
    """Log text shares the pipe of the task's prints, which keeps the two in order."""

    def __init__(self, connection: ChildSocket, output: int, settings: ChannelSettings) -> None:
        self.xcom_limit = settings.xcom_limit
        self.base_url = settings.base_url
        self.is_open = True
        self._connection = connection
        self._output = output
        self._clock_offset = settings.clock_offset
        self._relay = settings.relay
        self._of_fork: ChildSocket | None = None

    async def ask(self, request: Request[T]) -> T:
        return _typed(request, await asyncio.wrap_future(self._own_connection().ask(request)))

    def ask_blocking(self, request: Request[T]) -> T:
        return _typed(request, self._own_connection().ask(request).result())

    def tell(self, notice: Notice) -> None:
        if isinstance(notice, Log):
            write_all(self._output, notice.text.encode(errors="backslashreplace"))
        elif self.is_open:
            self._own_connection(may_relay=isinstance(notice, Secret)).send(Tell(notice))

    def now(self) -> float:
        offset = self._clock_offset
        return self.ask_blocking(Now()) if offset is None else _clock.now() + offset

    async def sleep_until(self, moment: float) -> None:
        if self._clock_offset is not None:
            await _clock.sleep(moment - self.now())
        else:
            await self.ask(SleepUntil(moment))

    def _own_connection(self, may_relay: bool = True) -> ChildSocket:
        if not self.is_open:
            raise RequestFailed("The task that made this request has ended.")
        if os.getpid() == self._connection.pid:
            return self._connection
        if not (self._relay and may_relay):
            raise RequestFailed(
                "A process forked by a task cannot reach XComs, variables or connections. "
                "Use them in the task itself, and pass the values."
            )
        if self._of_fork is None or self._of_fork.pid != os.getpid():
            self._of_fork = connect(self._relay)
        return self._of_fork


def _typed(request: Request[T], value: object) -> T:
    return cast(T, msgspec.convert(value, request.answer))
