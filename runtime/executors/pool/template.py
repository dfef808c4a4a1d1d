"""A pool process that forks others: it reports their ends, and lets nothing outlive them."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import functools
import gc
import os
import select
import signal
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

from runtime.executors.pool import wire
from runtime.executors.pool.warming import warm_root

if TYPE_CHECKING:
    from runtime.executors.pool.line import ChildSocket

PARENT_CHECK = 0.5
"""Seconds between looks at our parent. Its death usually shows sooner, as the end of the socket,
but not while a fork of the host holds a copy of that."""

STRAGGLER_CHECK = 0.02
PR_SET_CHILD_SUBREAPER = 36


@dataclass
class OrphanGroups:
    """The process groups that a dead child left, which have been asked to end."""

    groups: set[int]
    deadline: float
    report: wire.Exited | None


class ForkServer:
    def __init__(self, line: ChildSocket, kill_grace: float, parent: int) -> None:
        self._line = line
        self._grace = kill_grace
        self._parent = parent
        self._tokens: dict[int, int] = {}  # By pid.
        self._remains: list[OrphanGroups] = []

    def serve(self) -> tuple[int, int]:
        """Fork on demand. Returns only in a child, with its socket and its output pipe."""
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        on_child = _signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        # The listening thread has returned, but the system may still count it.
        warnings.filterwarnings("ignore", ".* is multi-threaded", DeprecationWarning, __name__)
        try:
            ends = self._fork_on_demand(woken)
        except (EOFError, ConnectionError):
            self._end_everything()
        signal.set_wakeup_fd(-1)
        # The public function, to name its result, would have each fork copy fifty more pages.
        _signal.signal(signal.SIGCHLD, on_child or _signal.SIG_DFL)
        os.close(woken)
        os.close(wake)
        return ends

    def _fork_on_demand(self, woken: int) -> tuple[int, int]:
        line = self._line
        poll = select.poll()
        poll.register(woken, select.POLLIN)
        poll.register(line.socket, select.POLLIN)
        while os.getppid() == self._parent:
            if line.orders:
                order = line.orders.popleft()
                if isinstance(order, wire.Fork) and (ends := self._fork(order)):
                    return ends
                continue
            for fd, _ in poll.poll(1000 * (STRAGGLER_CHECK if self._remains else PARENT_CHECK)):
                if fd == woken:
                    os.read(woken, wire.CHUNK)
                elif not line.read():
                    raise EOFError
            self._reap()
            self._bury()
        raise EOFError

    def _fork(self, order: wire.Fork) -> tuple[int, int] | None:
        if order.for_airflow:
            warm_root()
        gc.freeze()  # Or the child's first collection would copy every page.
        token = order.token
        ends = self._line.fds.popleft(), self._line.fds.popleft()
        try:
            pid = os.fork()
        except OSError:
            self._line.send(wire.Exited(token, None))
        else:
            if pid == 0:
                os.setpgid(0, 0)
                return ends
            with contextlib.suppress(OSError):  # Both do it, so it holds whichever runs first.
                os.setpgid(pid, pid)
            self._tokens[pid] = token
            self._line.send(wire.Forked(token, pid))
        for fd in ends:
            os.close(fd)
        return None

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, code = ended[0], os.waitstatus_to_exitcode(ended[1])
                token = self._tokens.pop(pid, None)
                known = [remains.groups for remains in self._remains]
                groups = self._adopted_groups().difference(*known)
                if token is not None:
                    groups.add(pid)
                # A second SIGTERM could cut short the clean-up that the first one began.
                for group in groups - {pid} if code == -signal.SIGTERM else groups:
                    signal_group(group, signal.SIGTERM)
                report = None if token is None else wire.Exited(token, code)
                self._remains.append(OrphanGroups(groups, time.monotonic() + self._grace, report))

    def _bury(self) -> None:
        for remains in self._remains.copy():
            # The number of a group that has ended may be given to another.
            remains.groups = {group for group in remains.groups if signal_group(group, 0)}
            if time.monotonic() >= remains.deadline:
                for group in remains.groups:
                    signal_group(group, signal.SIGKILL)
            elif remains.groups:
                continue
            self._remains.remove(remains)
            if remains.report:
                self._line.send(remains.report)

    def _adopted_groups(self) -> set[int]:
        """The groups of the orphans that came to us, which may have left their worker's group.

        Only Linux gives us orphans. This runs for every child that ends, and psutil would read
        about every process of the machine.
        """
        groups = set()
        with contextlib.suppress(OSError):
            pid = self._line.pid
            with open(f"/proc/{pid}/task/{pid}/children", "rb", buffering=0) as listing:
                children = listing.read().split()
            for orphan in set(map(int, children)).difference(self._tokens):
                groups.add(os.getpgid(orphan))
        return groups - {self._line.pid}

    def _end_everything(self) -> NoReturn:
        """The runtime has gone or is closing the pool."""
        if not adopt_orphans():
            time.sleep(0.2)  # Templates below us must end their own workers first.
        groups = set(self._tokens).union(*(remains.groups for remains in self._remains))
        self._tokens.clear()
        with contextlib.suppress(ChildProcessError):
            while True:
                for group in groups | self._adopted_groups():
                    signal_group(group, signal.SIGKILL)
                groups.clear()
                os.wait()
        os._exit(0)


def signal_group(group: int, number: int) -> bool:
    """False if no process that we may signal is left in the group."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def adopt_orphans() -> bool:
    """Become the parent of orphaned descendants. Only Linux can. Forks must ask again."""
    return sys.platform == "linux" and _prctl()(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0


@functools.cache
def _prctl() -> Callable[..., int]:
    import ctypes

    return ctypes.CDLL(None).prctl
