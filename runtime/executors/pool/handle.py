"""One of the pool's processes as the runtime sees it: its orders, its requests and its end."""

from __future__ import annotations

import asyncio
import itertools
import os
import signal
import subprocess
import sys
from typing import Any

from runtime.executors.pool import wire
from runtime.executors.pool.link import ParentSocket, close_all
from runtime.executors.pool.template import signal_group
from runtime.loading.modules import host_path
from runtime.sdk.operators.child_process import inherited_environment
from runtime.sdk.protocol import Channel, Log, RequestFailed

BOOT = (
    "import sys; fd, grace, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from runtime.executors.pool.worker import main; main(int(fd), float(grace))"
)
LAST_OUTPUT = 2000  # Characters kept to explain a process that died outside any task.
EXIT_NOTICE = 1.0  # Seconds from a closed socket until we conclude that the process lives on.


class Process:
    """A template or a worker. It leads a process group of its own."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.pid: int | None = None
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self.fate = ""
        """How it ended, to follow the words "The process"."""
        self.channel: Channel | None = None
        self.is_logged = False
        """Whether its output goes to the channel, or to `last_output`."""
        self.last_output = ""
        self.idle_since = 0.0
        self.is_orphan = False
        self._is_template = False
        self._link = ParentSocket(self)
        self._reply: asyncio.Future[wire.Reply | None] | None = None
        self._has_asked = False
        self._was_not_forked = False
        self._answering: set[asyncio.Task[None]] = set()
        self._children: dict[int, Process] = {}
        self._tokens = itertools.count()
        self._is_doomed = False
        self._early_signal = 0  # One that was sent before we knew the pid.
        self._overdue: asyncio.TimerHandle | None = None

    @property
    def is_usable(self) -> bool:
        return self._link.is_open and not self._is_doomed

    @property
    def missed_order(self) -> bool:
        """Whether it certainly died before it read the last order."""
        return self._was_not_forked or (self._link.was_unread and not self._has_asked)

    def fork(self, for_airflow: bool) -> Process:
        """A child of this process. It can be given orders at once."""
        child, token = Process(), next(self._tokens)
        self._children[token] = child
        self._is_template = True
        self._link.send(wire.Fork(token, for_airflow), child._link.far_ends)
        return child

    def order(
        self, order: wire.Load | wire.Execute | wire.Kill
    ) -> asyncio.Future[wire.Reply | None]:
        """The reply to the order, or None if the process ends first."""
        self._reply = reply = self._loop.create_future()
        self._awaited = _REPLIES[type(order)]
        self._has_asked = False
        self._link.send(order)
        if self.ended.done():
            reply.set_result(None)
        return reply

    def release_channel(self) -> None:
        """Send the rest of the output to the channel, and be done with it."""
        if not self.ended.done():
            self._link.drain_output()
        self.channel, self.is_logged = None, False
        for task in self._answering:
            task.cancel()

    def kill(self) -> None:
        self._is_doomed = True
        self._signal(signal.SIGKILL)

    async def terminate(self, grace: float) -> None:
        """End the process group, by force after `grace` seconds or if this call is cancelled."""
        try:
            self._signal(signal.SIGTERM)
            await asyncio.wait([self.ended], timeout=grace)
        finally:
            self.kill()
        # Its template gives stragglers in other groups the same grace before it reports.
        await asyncio.wait([self.ended], timeout=grace + EXIT_NOTICE)

    def received(self, report: wire.Report) -> None:
        match report:
            case wire.Done() | wire.Loaded() | wire.Killed():
                if self._reply and not self._reply.done() and type(report) is self._awaited:
                    self._reply.set_result(report)
            case wire.Tell(notice):
                if self.channel:
                    self.channel.tell(notice)
            case wire.Ask():
                self._has_asked = True
                task = self._loop.create_task(self._answer(report, self.channel))
                self._answering.add(task)
                task.add_done_callback(self._answering.discard)
            case wire.Forked(token, pid):
                if child := self._children.get(token):
                    child.pid = pid
                    if child._early_signal:
                        child._signal(child._early_signal)
            case wire.Exited(token, code):
                if child := self._children.pop(token, None):
                    child._was_not_forked = code is None
                    child._end(_describe_exit(code))

    def printed(self, text: str) -> None:
        if self.channel and self.is_logged:
            self.channel.tell(Log(text))
        else:
            self.last_output = (self.last_output + text)[-LAST_OUTPUT:]

    def hung_up(self, fault: str | None) -> None:
        if fault:
            self._abandon(f"sent the runtime something unreadable ({fault}), and was killed")
        elif not self._is_doomed:
            reason = "closed its connection to the runtime, and was killed"
            self._overdue = self._loop.call_later(EXIT_NOTICE, self._abandon, reason)

    def _abandon(self, reason: str) -> None:
        # If it is gone, its template is only waiting for stragglers before it reports how.
        if self.pid is None or _exists(self.pid):
            self.fate = self.fate or reason
            self.kill()

    async def _answer(self, ask: wire.Ask, channel: Channel | None) -> None:
        try:
            self._link.send(wire.Answer(ask.id, await _relay(ask.request, channel)))
        except Exception as error:
            reason = str(error) if isinstance(error, RequestFailed) else repr(error)
            self._link.send(wire.Answer(ask.id, error=reason))

    def _signal(self, number: int) -> None:
        if self.pid is None:
            self._early_signal = signal.SIGKILL if self._is_doomed else number
        elif not self.ended.done():
            signal_group(self.pid, number)

    def _end(self, fate: str) -> None:
        self.fate = self.fate or fate
        self._is_doomed = True
        self._link.close()
        self.ended.set_result(None)
        if self._overdue:
            self._overdue.cancel()
        if self._reply and not self._reply.done():
            self._reply.set_result(None)
        for_children = self.fate if self.is_orphan else f"was ended when its template {self.fate}"
        while self._children:  # Nobody is left to report their end.
            _, child = self._children.popitem()
            if not child._is_template:  # A template ends by itself, after all that it adopted.
                child.kill()
            child.is_orphan = True
            child._end(for_children)


class RootForkServer(Process):
    """The one process that is spawned: a new interpreter with none of the host's state."""

    def __init__(self, kill_grace: float) -> None:
        super().__init__()
        line, output = self._link.far_ends
        paths = map(os.path.abspath, host_path())
        try:
            self._popen = subprocess.Popen(
                [sys.executable, "-uP", "-c", BOOT, str(line), str(kill_grace), *paths],
                env=inherited_environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[line],
                start_new_session=True,
            )
        except OSError:
            self._end("could not be spawned")
            raise
        finally:
            close_all(self._link.far_ends)
        self.pid = self._popen.pid

    async def close(self, patience: float) -> None:
        """Have it kill everything below it and exit."""
        self._is_doomed = True
        self._link.finish_sending()
        try:
            await asyncio.wait([self.ended], timeout=patience)
        finally:
            self.kill()
        await asyncio.wait([self.ended], timeout=patience)

    def hung_up(self, fault: str | None) -> None:
        self.kill()
        self._loop.call_soon(self._reap)

    def _reap(self) -> None:
        if (code := self._popen.poll()) is None:
            self._loop.call_later(0.002, self._reap)
        else:
            self._link.drain_output()
            self._end(f"{_describe_exit(code)}\n{self.last_output}".rstrip())


_REPLIES = {wire.Load: wire.Loaded, wire.Execute: wire.Done, wire.Kill: wire.Killed}


async def _relay(request: Any, channel: Channel | None) -> object:
    if channel is None:
        raise RequestFailed("The task that made this request has ended.")
    match request:
        case wire.Now():
            return channel.now()
        case wire.SleepUntil(moment):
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
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    hint = ", which often means that it ran out of memory" if -code == signal.SIGKILL else ""
    return f"was killed by {name}{hint}"
