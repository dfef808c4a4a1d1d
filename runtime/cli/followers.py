"""The further processes of `runtime serve --workers`: starting them, and being one.

One gets its settings on standard input, and stops when that ends, as it does if its parent dies.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import signal
import sys
from pathlib import Path

from msgspec import json

from runtime.cli import hosting
from runtime.embedded import Runtime
from runtime.engine.role import WORKER
from runtime.settings import Settings
from runtime.stores.background import in_background, wait_at_most
from runtime.stores.queries.reader import patiently

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 30.0
STEADY = 60.0  # A process that lasted so long did not fail at its start.
LAST_WORDS = 15.0  # Beyond its grace, for a process that is stopping.
HURRY = signal.SIGUSR1
PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import main; main()"

log = logging.getLogger("runtime")


class FollowerProcesses:
    """Owns so many processes, and replaces each that ends until it is told to stop."""

    def __init__(self, count: int, dags: Path, settings: Settings) -> None:
        self._count, self._grace = count, settings.shutdown_grace
        self._orders = json.encode((os.path.abspath(dags), settings)) + b"\n" if count else b""
        self._command = [sys.executable, "-P", "-c", PROGRAM, *sys.path]
        self._processes: set[asyncio.subprocess.Process] = set()
        self._keepers: list[asyncio.Task[None]] = []
        self._stop = asyncio.Event()

    def start(self) -> None:
        self._keepers = [in_background(self._keep(), "runtime serve") for _ in range(self._count)]

    def stop(self) -> None:
        """They take no more tasks, and end when theirs have."""
        self._stop.set()
        for process in self._processes:
            assert process.stdin
            process.stdin.close()

    def hurry(self) -> None:
        self._signal(HURRY)

    async def close(self) -> None:
        self.stop()
        if self._keepers:
            await asyncio.wait(self._keepers, timeout=self._grace + LAST_WORDS)
            self._signal(signal.SIGKILL)
            await asyncio.wait(self._keepers)

    def _signal(self, number: int) -> None:
        for process in self._processes:
            with contextlib.suppress(ProcessLookupError):
                process.send_signal(number)

    async def _keep(self) -> None:
        loop, pause = asyncio.get_running_loop(), FIRST_PAUSE
        while not self._stop.is_set():
            began = loop.time()
            try:
                fate = await self._run_one()
            except OSError as error:
                fate = f"A worker process cannot be started: {error}"
            if not self._stop.is_set():
                pause = FIRST_PAUSE if loop.time() > began + STEADY else pause
                log.warning("%s. Another starts in %g s.", fate, pause)
                await wait_at_most(pause, self._stop)
                pause = min(2 * pause, LONGEST_PAUSE)

    async def _run_one(self) -> str:
        # In a session of its own, or Ctrl-C would reach it while it starts.
        process = await asyncio.create_subprocess_exec(
            *self._command,
            stdin=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        assert process.stdin
        self._processes.add(process)
        process.stdin.write(self._orders)
        if self._stop.is_set():
            process.stdin.close()
        code = await process.wait()
        self._processes.remove(process)
        process.stdin.close()
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        return f"The worker process {process.pid} {how}"


class _Worker(Runtime):
    """It fetches the code of each task from the leader, so it reads no folder itself."""

    _role = WORKER
    _patience = 0.0


async def _work() -> int:
    dags, settings = json.decode(sys.stdin.buffer.readline(), type=tuple[str, Settings])
    rt, stop = _Worker(dags=dags, settings=settings), asyncio.Event()
    loop, leash = asyncio.get_running_loop(), os.dup(0)
    with open(os.devnull) as nothing:  # Tasks that read their input must not wait for ours.
        os.dup2(nothing.fileno(), 0)

    def on_end_of_input() -> None:
        loop.remove_reader(leash)
        stop.set()

    loop.add_reader(leash, on_end_of_input)
    loop.add_signal_handler(HURRY, rt.hurry)
    hosting.on_stop_signals(stop.set)
    try:
        await hosting.first_of(patiently(rt.start), stop.wait())
        if not stop.is_set():
            log.info("The worker process %d is ready.", os.getpid())
            await hosting.first_of(stop.wait(), rt.supervisor.ended.wait())
    finally:
        await rt.stop()
    return 0 if stop.is_set() else 1


def main() -> None:
    sys.exit(hosting.host(_work(), is_service=True))
