"""The runtime's side of the parser processes: starting them, pacing them, learning how they end."""

from __future__ import annotations

import asyncio
import os
import re
import signal
import time
from collections.abc import Sequence
from typing import TypeVar

from runtime.errors import InvalidInput
from runtime.loading import modules
from runtime.loading.messages import REPORTS, Job, Parse, Parsed
from runtime.loading.warm_tree import Server, WarmTree
from runtime.processes.process import Process, Program, signal_name
from runtime.sdk.protocol import Channel
from runtime.sdk.workloads import Source
from runtime.stores.background import wait_at_most

R = TypeVar("R")

PARSER = Program(
    module="runtime.loading.parser",
    reports=REPORTS,
    output_kept=1024 * 1024,  # A parser's only output is the stacks of its threads.
)
_IDLE = 5.0
_SLOW = 0.2  # After this long a parser no longer keeps the next one waiting.
_MOST = 64
_LAST_WORDS = 5.0  # Seconds for a parser that took too long to say where it is.
# One edit is live sooner without the libraries that it may not need; a whole folder, with them.
_WARM_AFTER = 4


class ParserLost(Exception):
    """A parser ended without a result. `frames` is where it was, outermost first."""

    def __init__(self, crash_output: str, exit_code: int, timeout: float | None = None) -> None:
        self.has_timed_out = timeout is not None
        stacks = re.split("(?=Current thread 0x|Thread 0x)", crash_output)
        # A crash marks its thread. The main one, which imports, is listed last.
        crashed = [stack for stack in stacks if stack.startswith("Current") and timeout is None]
        found = re.findall(r'File "(.*)", line (\d+)', (crashed or stacks)[-1])
        self.frames = [(file, int(line)) for file, line in reversed(found)]
        super().__init__(_cause(exit_code, timeout))


def _cause(code: int, timeout: float | None) -> str:
    if timeout is not None:
        return (
            f"The import took more than {timeout:g} s. "
            "Move slow work into a task, or raise import_timeout."
        )
    if code >= 0:
        return f"The import ended its process with exit code {code}."
    return f"The import crashed the interpreter: it was killed by {signal_name(-code)}."


def _is_computing(parser: Process) -> bool:
    import psutil

    try:
        return psutil.Process(parser.pid).status() == psutil.STATUS_RUNNING
    except psutil.Error:
        return False


class Parsers:
    """Runs jobs in children of the warm processes, no more at once than the CPUs can bear."""

    def __init__(self, tree: WarmTree) -> None:
        if modules.is_parser():
            raise InvalidInput(
                "A DAG file starts a Runtime while it is imported. Move that under "
                '`if __name__ == "__main__":`, or list the file in .runtimeignore.'
            )
        usable = getattr(os, "sched_getaffinity", None)
        self._width = min(len(usable(0)) if usable else os.cpu_count() or 1, 8) + 1
        self.tree = tree
        tree.join()
        self._waiting = 0  # Jobs whose libraries are being imported.
        self._next_in_line = asyncio.Lock()
        self._running: set[Process] = set()
        self._spare: dict[Server, list[Process]] = {}
        self._ended = asyncio.Event()
        self._idle: asyncio.TimerHandle | None = None

    async def room(self, *, is_new: bool = True) -> None:
        """Wait until another job may start."""
        while not self._has_room() or (is_new and self._waiting >= _MOST):
            self._ended.clear()
            await wait_at_most(_SLOW / 4, self._ended)

    def _has_room(self) -> bool:
        long_ago = time.monotonic() - _SLOW
        slow = [parser for parser in self._running if parser.pid and parser.forked_at < long_ago]
        if len(self._running) - len(slow) >= self._width or len(self._running) >= _MOST:
            return False
        # Too many that compute would each be slowed into its timeout. Those that wait cost nothing.
        return len(slow) < 3 * self._width or sum(map(_is_computing, slow)) < 3 * self._width

    async def server_for(self, source: Source, libraries: Sequence[str]) -> Server:
        """Where the file's parser is to be forked from, which `run` must do at once."""
        self._waiting += 1
        try:
            while True:
                server = await self.tree.server(source, libraries, patience=_IDLE, is_exact=True)
                if self._has_room():
                    return server
                server.claims += 1
                try:
                    async with self._next_in_line:  # Only one looks for room, however many wait.
                        await self.room(is_new=False)
                finally:
                    server.claims -= 1
        finally:
            self._waiting -= 1

    async def run(
        self,
        job: Job,
        result_type: type[R],
        timeout: float,
        server: Server | None = None,
        channel: Channel | None = None,
    ) -> R:
        """Cancelling this kills the parser. `channel` answers the file's requests.

        Raises `ParserLost`, or `OSError` for what is no fault of the file's.
        """
        server = server or await self.tree.server(None, (), patience=_IDLE)
        spare, result = self._spare_for(job, server), None
        parser = self._take(spare, server.process)
        parser.channel = channel
        self._running.add(parser)
        if self._idle:
            self._idle.cancel()
        try:
            result = await parser.order_within(job, result_type, timeout)
        except TimeoutError:
            await parser.terminate(_LAST_WORDS, signal.SIGABRT)
            raise ParserLost(parser.last_output, 1, timeout) from None
        finally:
            parser.release_channel()
            if isinstance(result, Parsed) and result.stays:
                spare.append(parser)
            else:
                parser.kill()
            self._running.remove(parser)
            self._ended.set()
            if not self._running:
                self._idle = asyncio.get_running_loop().call_later(_IDLE, self._dismiss)
        if result is not None:
            return result
        if parser.stream_fault:
            raise OSError(f"its result could not be read ({parser.stream_fault})")
        if parser.exit_code is None:
            raise OSError(f"the process for it {parser.fate}")
        raise ParserLost(parser.last_output, parser.exit_code)

    async def close(self) -> None:
        if self._idle:
            self._idle.cancel()
        self._dismiss()
        await self.tree.leave()

    def _spare_for(self, job: Job, server: Server) -> list[Process]:
        if not (isinstance(job, Parse) and job.may_share):
            return []
        return self._spare.setdefault(server, [])

    def _take(self, spare: list[Process], server: Process) -> Process:
        while spare:
            if (parser := spare.pop()).is_usable:
                parser.forked_at = time.monotonic()  # From which it counts as slow.
                return parser
        return server.fork(PARSER, warm_up=bool(self._running) and server.forks + 1 >= _WARM_AFTER)

    def _dismiss(self) -> None:
        while self._spare:
            for parser in self._spare.popitem()[1]:
                parser.kill()
