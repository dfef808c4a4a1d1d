"""Reads a pool process's orders.

Between jobs the main thread reads them itself: waking one thread and not two makes a chain of
small tasks a fifth faster. During a job a listener does, so that it can be answered and stopped.
"""

from __future__ import annotations

import _thread
import os
import selectors
import signal
import threading
import traceback
from collections.abc import Callable

from runtime.executors.pool.messages import Execute, Kill, Load, Prepare, Reply
from runtime.processes.child_socket import ChildSocket
from runtime.processes.messages import Fork

Job = Load | Prepare | Execute


class Orders:
    """Owns the listening thread, and decides which of the two threads reads."""

    def __init__(self, connection: ChildSocket, kill: Callable[[Kill], None]) -> None:
        self._connection, self._kill = connection, kill
        self._watched = selectors.DefaultSelector()  # It holds the socket only during a job.
        self._reading, self._listening = _thread.allocate_lock(), _thread.allocate_lock()

    def follow(self, do: Callable[[Job], Reply], send: Callable[[Reply], None]) -> None:
        """Returns, with no thread left, if the process is asked to fork. That order stays."""
        fd = self._connection.socket.fileno()
        self._listening.acquire()
        _thread.start_new_thread(self._listen, ())  # A `Thread` costs a fork sixty more pages.
        while job := self._next_job():
            self._watched.register(fd, selectors.EVENT_READ)
            reply = do(job)
            self._watched.unregister(fd)  # First, or the next job may wake the listener.
            send(reply)
        self._watched.register(fd, selectors.EVENT_WRITE)  # Wakes the listener.
        with self._listening:
            self._watched.close()

    def _next_job(self) -> Job | None:
        orders = self._connection.orders
        with self._reading:
            while not orders:
                self._read()
            if not isinstance(job := orders[0], Job):
                return None
            orders.popleft()
            self._carry_out_kills()
            return job

    def _listen(self) -> None:
        orders = self._connection.orders
        while True:
            self._watched.select()
            with self._reading:
                if not orders:
                    self._read()
                if orders and isinstance(orders[0], Fork):
                    return self._listening.release()

    def _read(self) -> None:
        try:
            if self._connection.read():
                return self._carry_out_kills()
        except Exception:
            traceback.print_exc()
        # Without the runtime, nobody wants the work.
        os.killpg(self._connection.pid, signal.SIGKILL)

    def _carry_out_kills(self) -> None:
        """Carry out the orders that come before the next job."""
        orders = self._connection.orders
        while orders and isinstance(orders[0], Kill):
            threading.Thread(target=self._kill, args=(orders.popleft(),), daemon=True).start()
