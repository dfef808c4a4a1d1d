"""A follower's sign of life: a socket that ends with its process, and that a thread answers.

So a leader can tell a follower that is dead, or frozen, from one whose loop is merely held up. Any
leader on the machine can, also one that the follower has not found yet.
"""

from __future__ import annotations

import asyncio
import contextlib
import enum
import os
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path

from runtime.executors.remote import local_socket
from runtime.stores.tables.workers import Holder

SHARE_OF_PATIENCE = 2 / 3
"""After so much of it without a leader, a follower stops its tasks. The rest is for that."""

BUSY, IDLE = b"1", b"0"


class Life(enum.Enum):
    """What a leader finds of a follower."""

    BUSY = enum.auto()
    IDLE = enum.auto()  # It has no attempt, and no line on which one could be on its way.
    DEAD = enum.auto()
    SILENT = enum.auto()  # Frozen, or out of reach, for all of its patience.


def between_looks(holder: Holder) -> float:
    return min(holder.patience / 12, 0.25)


def this_machine() -> str:
    """Equal for processes that can reach each other's abstract sockets. Raises `OSError`."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{os.stat('/proc/self/ns/net').st_ino}"


def _idle_time() -> float:
    """A clock that stands while this process computes, as a leader's count of silence does."""
    return time.monotonic() - time.process_time()


class Sign:
    """Owns the socket and its thread. Raises `OSError` where there are no such sockets."""

    def __init__(self, patience: float, is_busy: Callable[[], bool]) -> None:
        self.holder = Holder(os.urandom(12).hex(), this_machine(), os.getpid(), patience)
        self._is_busy = is_busy
        self._longest_gap = patience * SHARE_OF_PATIENCE
        self._awake_at, self._had_gap, self._is_closed = _idle_time(), False, False
        self._socket = local_socket.listen(self.holder.name)
        self._socket.settimeout(between_looks(self.holder))
        threading.Thread(target=self._answer, name="runtime-sign", daemon=True).start()

    def was_silent(self) -> bool:
        """Whether a leader may have given this process up, since this was last asked."""
        now = _idle_time()
        if now - self._awake_at < self._longest_gap and not self._had_gap:
            return False
        self._awake_at, self._had_gap = now, False
        return True

    def close(self) -> None:
        self._is_closed = True
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _answer(self) -> None:
        with self._socket:
            while not self._is_closed:
                try:
                    with self._socket.accept()[0] as caller, contextlib.suppress(OSError):
                        caller.send(BUSY if self._is_busy() else IDLE, socket.MSG_NOSIGNAL)
                except TimeoutError:
                    pass
                except OSError:  # With no descriptor to answer by, we are as good as frozen.
                    time.sleep(0.01)
                    continue
                now = _idle_time()
                if now - self._awake_at >= self._longest_gap:
                    self._had_gap = True
                self._awake_at = now


async def look_at(holder: Holder) -> Life:
    """Silence is counted in looks, not read off a clock: our own stall loses no follower."""
    pause, silence, call, cpu = between_looks(holder), 0.0, None, None
    with contextlib.ExitStack() as calls:
        while silence <= holder.patience:
            try:
                call = call or calls.enter_context(local_socket.connect(holder.name, holder.pid))
                if answer := call.recv(1):
                    return Life.BUSY if answer == BUSY else Life.IDLE
                call = None
            except ConnectionRefusedError:
                with contextlib.suppress(OSError):
                    if holder.machine == this_machine():
                        return Life.DEAD
            except ConnectionError:
                call = None
            except OSError:
                pass
            if call and silence and cpu != (cpu := _cpu_of(holder.pid)):
                silence = 0.0  # It computes, in C code that keeps the thread from answering.
            await asyncio.sleep(pause)
            silence += pause
    return Life.SILENT


def _cpu_of(pid: int) -> list[bytes] | None:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[11:13]
    except OSError:
        return None
