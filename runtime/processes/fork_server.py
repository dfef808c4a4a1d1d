"""A process that forks others: it reports their ends, and lets nothing outlive them."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import functools
import gc
import importlib
import os
import select
import signal
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

from runtime.processes.framing import CHUNK
from runtime.processes.messages import Exited, Fork, Forked

if TYPE_CHECKING:
    from runtime.processes.child_socket import ChildSocket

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
    report: Exited | None


class ForkServer:
    """Owns its children and the process groups that they leave. It must be the only thread."""

    def __init__(self, connection: ChildSocket) -> None:
        self._connection = connection
        self._children: dict[int, Fork] = {}  # By pid.
        self._grace = 0.0  # For what is left by a process that we did not fork.
        self._orphans: list[OrphanGroups] = []

    def serve(self) -> tuple[Fork, int]:
        """Fork on demand. Only a child returns, on its own socket, with its order and output."""
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        on_child = _signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        # The system may still count a thread that has just returned.
        warnings.filterwarnings("ignore", ".* is multi-threaded", DeprecationWarning, __name__)
        try:
            order, fd, output = self._fork_on_demand(woken)
        except (EOFError, ConnectionError):
            self._end_everything()
        signal.set_wakeup_fd(-1)
        # The public function, to name its result, would have each fork copy fifty more pages.
        _signal.signal(signal.SIGCHLD, on_child or _signal.SIG_DFL)
        os.close(woken)
        os.close(wake)
        self._connection.move_to(fd, sys.modules[order.program].ORDERS)
        return order, output

    def _fork_on_demand(self, woken: int) -> tuple[Fork, int, int]:
        connection = self._connection
        poll = select.poll()
        poll.register(woken, select.POLLIN)
        poll.register(connection.socket, select.POLLIN)
        while os.getppid() == connection.parent:
            if connection.orders:
                order = connection.orders.popleft()
                if isinstance(order, Fork) and (ends := self._fork(order)):
                    return order, *ends
                continue
            for fd, _ in poll.poll(1000 * (STRAGGLER_CHECK if self._orphans else PARENT_CHECK)):
                if fd == woken:
                    os.read(woken, CHUNK)
                elif not connection.read():
                    raise EOFError
            self._reap()
            self._report_finished()
        raise EOFError

    def _fork(self, order: Fork) -> tuple[int, int] | None:
        program = importlib.import_module(order.program)
        program.ORDERS.decode  # noqa: B018  # Set up once, for all children.
        if order.warm_up:
            program.warm_up()
        gc.freeze()  # Or the child's first collection would copy every page.
        token = order.token
        ends = self._connection.fds.popleft(), self._connection.fds.popleft()
        try:
            pid = os.fork()
        except OSError:
            self._connection.send(Exited(token, None))
        else:
            if pid == 0:
                os.setpgid(0, 0)
                return ends
            with contextlib.suppress(OSError):  # Both do it, so it holds whichever runs first.
                os.setpgid(pid, pid)
            self._children[pid] = order
            self._grace = max(self._grace, order.kill_grace)
            self._connection.send(Forked(token, pid))
        for fd in ends:
            os.close(fd)
        return None

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, code = ended[0], os.waitstatus_to_exitcode(ended[1])
                order = self._children.pop(pid, None)
                known = [orphans.groups for orphans in self._orphans]
                groups = self._adopted_groups().difference(*known)
                if order:
                    groups.add(pid)
                # A second SIGTERM could cut short the clean-up that the first one began.
                for group in groups - {pid} if code == -signal.SIGTERM else groups:
                    signal_group(group, signal.SIGTERM)
                report = Exited(order.token, code) if order else None
                deadline = time.monotonic() + (order.kill_grace if order else self._grace)
                self._orphans.append(OrphanGroups(groups, deadline, report))

    def _report_finished(self) -> None:
        for orphans in self._orphans.copy():
            # The number of a group that has ended may be given to another.
            orphans.groups = {group for group in orphans.groups if signal_group(group, 0)}
            if time.monotonic() >= orphans.deadline:
                for group in orphans.groups:
                    signal_group(group, signal.SIGKILL)
            elif orphans.groups:
                continue
            self._orphans.remove(orphans)
            if orphans.report:
                self._connection.send(orphans.report)

    def _adopted_groups(self) -> set[int]:
        """The groups of the orphans that came to us, which may have left their worker's group.

        Only Linux gives us orphans. This runs for every child that ends, and psutil would read
        about every process of the machine.
        """
        groups = set()
        with contextlib.suppress(OSError):
            pid = self._connection.pid
            with open(f"/proc/{pid}/task/{pid}/children", "rb", buffering=0) as listing:
                children = listing.read().split()
            for orphan in set(map(int, children)).difference(self._children):
                groups.add(os.getpgid(orphan))
        return groups - {self._connection.pid}

    def _end_everything(self) -> NoReturn:
        """The runtime has gone or has no more use for us."""
        if not adopt_orphans():
            time.sleep(0.2)  # Fork servers below us must end their own workers first.
        groups = set(self._children).union(*(orphans.groups for orphans in self._orphans))
        self._children.clear()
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
