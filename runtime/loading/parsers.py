"""The runtime's side of the parser processes: starting them, pacing them, learning how they end."""

from __future__ import annotations

import asyncio
import os
import re
import sys
import time
from typing import TypeVar

from runtime.errors import InvalidInput
from runtime.loading import modules
from runtime.loading.messages import REPORTS, Job, Parse, Parsed
from runtime.processes.process import Process, Program, RootOnDemand, signal_name
from runtime.sdk.protocol import Channel
from runtime.stores.background import wait_at_most

R = TypeVar("R")

_PROGRAM = Program(
    module="runtime.loading.parser_server",
    path=modules.host_path,
    reports=REPORTS,
    kill_grace=0.0,
    output_kept=1024 * 1024,  # A parser's only output is the stacks of its threads.
)
_IDLE = 5.0
_SLOW = 0.2  # After this long a parser no longer keeps the next one waiting.
_MOST = 64
_START_ALLOWANCE = 10.0  # A parser times itself. This covers the time until it can.
# One edit is live sooner without the libraries that it may not need; a whole folder, with them.
_WARM_AFTER = 4


class ParserLost(Exception):
    """A parser ended without a result. `frames` is where it was, outermost first."""

    def __init__(self, crash_output: str, exit_code: int, timeout: float) -> None:
        stack = crash_output.split("Current thread")[-1].split("Thread 0x")
        # A crash marks its thread. A timeout lists all of them, with the main one last.
        stack_text = stack[0] if "Current thread" in crash_output else stack[-1]
        found = re.findall(r'File "(.*)", line (\d+)', stack_text)
        self.frames = [(file, int(line)) for file, line in reversed(found)]
        super().__init__(_cause(crash_output, exit_code, timeout))


def _cause(crash_output: str, code: int, timeout: float) -> str:
    if crash_output.startswith("Timeout"):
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
    """Runs jobs in children of a fork server, which is there only while there are jobs."""

    def __init__(self) -> None:
        if _PROGRAM.module in sys.modules:
            raise InvalidInput(
                "A DAG file starts a Runtime while it is imported. Move that under "
                '`if __name__ == "__main__":`, or list the file in .runtimeignore.'
            )
        usable = getattr(os, "sched_getaffinity", None)
        self._width = min(len(usable(0)) if usable else os.cpu_count() or 1, 8) + 1
        self._root = RootOnDemand(_PROGRAM, patience=1.0)
        self._running: set[Process] = set()
        self._spare: dict[object, list[Process]] = {}  # By the kind of file that they imported.
        self._ended = asyncio.Event()
        self._idle: asyncio.TimerHandle | None = None

    async def room(self) -> None:
        """Wait until another job may start."""
        while not self._has_room():
            self._ended.clear()
            await wait_at_most(_SLOW / 4, self._ended)

    def _has_room(self) -> bool:
        long_ago = time.monotonic() - _SLOW
        slow = [parser for parser in self._running if parser.pid and parser.forked_at < long_ago]
        if len(self._running) - len(slow) >= self._width or len(self._running) >= _MOST:
            return False
        # Too many that compute would each be slowed into its timeout. Those that wait cost nothing.
        return sum(map(_is_computing, slow)) < 3 * self._width

    async def run(self, job: Job, result_type: type[R], channel: Channel | None = None) -> R:
        """Cancelling this kills the parser. `channel` answers the file's requests.

        Raises `ParserLost`, or `OSError` for what is no fault of the file's.
        """
        spare, result = self._spare_for(job), None
        parser = self._take(spare)
        parser.channel = channel
        self._running.add(parser)
        if self._idle:
            self._idle.cancel()
        try:
            async with asyncio.timeout(job.timeout + _START_ALLOWANCE):
                result = await parser.order(job, result_type)
        except TimeoutError:
            raise ParserLost("Timeout", 1, job.timeout) from None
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
        raise ParserLost(parser.last_output, parser.exit_code, job.timeout)

    async def close(self) -> None:
        if self._idle:
            self._idle.cancel()
        await self._root.close()

    def _spare_for(self, job: Job) -> list[Process]:
        if not (isinstance(job, Parse) and job.may_share):
            return []
        return self._spare.setdefault((job.source.root, job.source.airflow), [])

    def _take(self, spare: list[Process]) -> Process:
        while spare:
            if (parser := spare.pop()).is_usable:
                parser.forked_at = time.monotonic()  # From which it counts as slow.
                return parser
        root = self._root.get()
        return root.fork(warm_up=bool(self._running) and root.forks + 1 >= _WARM_AFTER)

    def _dismiss(self) -> None:
        self._spare.clear()
        self._root.dismiss()
