"""A process as the runtime sees it: its orders, its requests and its end."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec import Struct

from runtime.processes.cpu_wait import seconds_kept_waiting, turns_so_far
from runtime.processes.fork_server import signal_group
from runtime.processes.framing import Decoder
from runtime.processes.messages import Answer, Ask, Exited, Fork, Forked, Now, SleepUntil, Tell
from runtime.processes.parent_socket import ParentSocket, close_all
from runtime.sdk import masking
from runtime.sdk.operators.child_process import inherited_environment
from runtime.sdk.protocol import Channel, Log, RequestFailed

R = TypeVar("R")

BOOT = (  # The host may have been ignoring SIGTERM.
    "import signal, sys; signal.signal(signal.SIGTERM, signal.SIG_DFL); "
    "fd, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from {module} import main; main(int(fd))"
)
EXIT_NOTICE = 1.0  # Seconds from a closed socket until we conclude that the process lives on.
START_ALLOWANCE = 60.0  # Seconds until a process exists, which count towards no timeout.
CLOSING = 2.0  # Seconds that the root gets to kill everything below it.


@dataclass(frozen=True, kw_only=True)
class Program:
    """What a process runs.

    The module has `ORDERS`, the decoder of what it is sent, and `warm_up()`. A child of the root
    runs its `serve(connection, kill_grace)`, and the root itself its `main(descriptor)`.
    """

    module: str
    reports: Decoder
    kill_grace: float = 0.0
    output_kept: int = 2000  # Characters that explain a process that died outside any task.


class Process:
    """A fork server or one of its children. It leads a process group of its own."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._loop = asyncio.get_running_loop()
        self.pid: int | None = None
        self.forked_at = 0.0
        self.exit_code: int | None = None
        self.stream_fault: str | None = None
        """Why what it sent could not be read."""
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self.fate = ""
        """How it ended, to follow the words "The process"."""
        self.channel: Channel | None = None
        self.is_logged = False
        """Whether its output goes to the channel, or to `last_output`."""
        self.last_output = ""
        self.idle_since = 0.0
        self.is_orphan = False
        self.forks = 0
        self._socket = ParentSocket(self, program.reports)
        self._reply: asyncio.Future[Any] | None = None
        self._has_asked = False
        self._was_not_forked = False
        self._answering: set[asyncio.Task[None]] = set()
        self._children: dict[int, Process] = {}
        self._is_doomed = False
        self._early_signal = 0  # One that was sent before we knew the pid.
        self._overdue: asyncio.TimerHandle | None = None

    @property
    def is_usable(self) -> bool:
        return self._socket.is_open and not self._is_doomed

    @property
    def missed_order(self) -> bool:
        """Whether it certainly died before it read the last order."""
        return self._was_not_forked or (self._socket.was_unread and not self._has_asked)

    @property
    def children(self) -> Collection[Process]:
        return self._children.values()

    def fork(self, program: Program, *, warm_up: bool = False) -> Process:
        """A child of this process. It can be given orders at once."""
        self.forks += 1
        child = self._children[self.forks] = Process(program)
        order = Fork(self.forks, program.module, program.kill_grace, warm_up)
        self._socket.send(order, child._socket.far_ends)
        return child

    def order(self, order: Struct, reply_type: type[R]) -> asyncio.Future[R | None]:
        """The reply to the order, or None if the process ends first."""
        self._reply = reply = self._loop.create_future()
        self._awaited = reply_type
        self._has_asked = False
        self._socket.send(order)
        if self.ended.done():
            reply.set_result(None)
        return reply

    async def order_within(self, order: Struct, reply_type: type[R], seconds: float) -> R | None:
        """As `order`, or `TimeoutError`. The time that it waits for a busy CPU does not count."""
        reply, began, left = self.order(order, reply_type), time.monotonic(), seconds
        turns = None
        while True:
            await asyncio.wait([reply], timeout=max(min(left, seconds), 0.01))
            if reply.done():
                return reply.result()
            allowed = seconds_kept_waiting(self.pid) if self.pid else START_ALLOWANCE
            left = max(began, self.forked_at) + seconds + allowed - time.monotonic()
            before, turns = turns, turns_so_far(self.pid) if left <= 0 and self.pid else None
            # A wait is only counted once it ends, so one that is in line may have time left.
            if left <= 0 and (turns is None or before not in (None, turns)):
                raise TimeoutError

    def release_channel(self) -> None:
        """Send the rest of the output to the channel, and be done with it."""
        if not self.ended.done():
            self._socket.drain_output()
        self.channel, self.is_logged = None, False
        for task in self._answering:
            task.cancel()

    def kill(self) -> None:
        self._is_doomed = True
        self._signal(signal.SIGKILL)

    async def terminate(self, grace: float, number: int = signal.SIGTERM) -> None:
        """End the process group, by force after `grace` seconds or if this call is cancelled."""
        try:
            self._signal(number)
            await asyncio.wait([self.ended], timeout=grace)
        finally:
            self.kill()
        # Its fork server gives stragglers in other groups the same grace before it reports.
        await asyncio.wait([self.ended], timeout=grace + EXIT_NOTICE)

    def received(self, report: Struct) -> None:
        match report:
            case _ if self._reply and type(report) is self._awaited:
                if not self._reply.done():
                    self._reply.set_result(report)
            case Tell(notice):
                if self.channel:
                    self.channel.tell(notice)
            case Ask():
                self._has_asked = True
                task = self._loop.create_task(self._answer(report, self.channel))
                self._answering.add(task)
                task.add_done_callback(self._answering.discard)
            case Forked(token, pid):
                if child := self._children.get(token):
                    child.pid, child.forked_at = pid, time.monotonic()
                    if child._early_signal:
                        child._signal(child._early_signal)
            case Exited(token, code):
                if child := self._children.pop(token, None):
                    child.exit_code, child._was_not_forked = code, code is None
                    child._end(_describe_exit(code))

    def printed(self, text: str) -> None:
        if self.channel and self.is_logged:
            self.channel.tell(Log(text))
        else:
            self.last_output = (self.last_output + text)[-self._program.output_kept :]

    def hung_up(self, fault: str | None) -> None:
        if fault:
            self.stream_fault = fault
            self._abandon(f"sent the runtime something unreadable ({fault}), and was killed")
        elif not self._is_doomed:
            reason = "closed its connection to the runtime, and was killed"
            self._overdue = self._loop.call_later(EXIT_NOTICE, self._abandon, reason)

    def _abandon(self, reason: str) -> None:
        # If it is gone, its fork server is only waiting for stragglers before it reports how.
        if self.pid is None or _exists(self.pid):
            self.fate = self.fate or reason
            self.kill()

    async def _answer(self, ask: Ask, channel: Channel | None) -> None:
        answer = await answer_to(ask, channel)
        try:
            self._socket.send(answer)
        except Exception as error:  # Its value cannot be encoded.
            self._socket.send(Answer(ask.id, error=repr(error)))

    def _signal(self, number: int) -> None:
        if self.pid is None:
            self._early_signal = signal.SIGKILL if self._is_doomed else number
        elif not self.ended.done():
            signal_group(self.pid, number)

    def _end(self, fate: str) -> None:
        self.fate = self.fate or fate
        self._is_doomed = True
        self._socket.close()
        self.ended.set_result(None)
        if self._overdue:
            self._overdue.cancel()
        if self._reply and not self._reply.done():
            self._reply.set_result(None)
        fate = self.fate if self.is_orphan else f"was ended when its fork server {self.fate}"
        while self._children:  # Nobody is left to report their end.
            _, child = self._children.popitem()
            if not child.forks:  # A fork server ends by itself, after all that it adopted.
                child.kill()
            child.is_orphan = True
            child._end(fate)


class RootForkServer(Process):
    """The one process that is spawned: a new interpreter with none of the host's state."""

    def __init__(self, program: Program, path: list[str]) -> None:
        super().__init__(program)
        socket, output = self._socket.far_ends
        boot, paths = BOOT.format(module=program.module), map(os.path.abspath, path)
        try:
            self._popen = subprocess.Popen(
                [sys.executable, "-uP", "-c", boot, str(socket), *paths],
                env=inherited_environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[socket],
                start_new_session=True,
            )
        except OSError:
            self._end("could not be spawned")
            raise
        finally:
            close_all(self._socket.far_ends)
        self.pid = self._popen.pid

    async def close(self) -> None:
        """Have it kill everything below it and exit."""
        self._is_doomed = True
        self._socket.finish_sending()
        try:
            await asyncio.wait([self.ended], timeout=CLOSING)
        finally:
            self.kill()
        await asyncio.wait([self.ended], timeout=CLOSING)

    def hung_up(self, fault: str | None) -> None:
        self.kill()
        self._loop.call_soon(self._reap)

    def _reap(self) -> None:
        if (code := self._popen.poll()) is None:
            self._loop.call_later(0.002, self._reap)
        else:
            self._socket.drain_output()
            self._end(f"{_describe_exit(code)}\n{self.last_output}".rstrip())


async def answer_to(ask: Ask, channel: Channel | None) -> Answer:
    try:
        answer = Answer(ask.id, await _relay(ask.request, channel))
        answer.secrets = masking.secrets_in_answer(ask.request, answer.value)
    except Exception as error:
        return Answer(ask.id, error=str(error) if isinstance(error, RequestFailed) else repr(error))
    return answer


async def _relay(request: Any, channel: Channel | None) -> object:
    if channel is None:
        raise RequestFailed("The task that made this request has ended.")
    match request:
        case Now():
            return channel.now()
        case SleepUntil(moment):
            await channel.sleep_until(moment)
            return None
    return await channel.ask(request)


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _describe_exit(code: int | None) -> str:
    if code is None:
        return "could not be forked: the system is short of memory or processes"
    if code >= 0:
        return f"exited with code {code}"
    hint = ", which often means that it ran out of memory" if -code == signal.SIGKILL else ""
    return f"was killed by {signal_name(-code)}{hint}"


def signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")
