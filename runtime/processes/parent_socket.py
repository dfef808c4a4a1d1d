"""The runtime's end of one process's socket and output pipe. Nothing here ever blocks the loop."""

from __future__ import annotations

import array
import asyncio
import contextlib
import os
import socket
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from runtime.processes.framing import CHUNK, BrokenStream, Decoder, Frames, pieces
from runtime.processes.lines import LineBuffer

CHUNKS_A_TURN = 16
"""More than a socket or a pipe holds, and little enough that other work gets its turn."""


class Listener(Protocol):
    """Is told what a process reports and prints."""

    def received(self, report: Struct) -> None: ...

    def printed(self, text: str) -> None: ...

    def hung_up(self, fault: str | None) -> None:
        """No more reports will come: the socket closed, or carried what `fault` describes."""


class ParentSocket:
    """`far_ends` are the two descriptors for the process, which whoever hands them over closes."""

    def __init__(self, listener: Listener, reports: Decoder) -> None:
        self.is_open = True
        self.was_unread = False
        """The process is known to have gone before it read all that was sent."""
        self._listener = listener
        self._loop = asyncio.get_running_loop()
        self._frames = Frames(reports)
        self._lines = LineBuffer()
        self._unsent: deque[tuple[memoryview, Sequence[int]]] = deque()
        self._is_blocked = False
        self._socket, far_socket = socket.socketpair()
        with far_socket:
            try:
                self._output, far_output = os.pipe()
            except OSError:
                self._socket.close()
                raise
            self.far_ends = (far_socket.detach(), far_output)
        self._socket.setblocking(False)
        os.set_blocking(self._output, False)
        self._loop.add_reader(self._socket.fileno(), self._read_reports)
        self._loop.add_reader(self._output, self._read_output)

    def send(self, message: Struct, fds: Sequence[int] = ()) -> None:
        """Queue the message, and close `fds` once they have gone with it."""
        for piece in pieces(message):
            self._unsent.append((memoryview(piece), fds))
            fds = ()
        if not self.is_open:
            self._drop_unsent()
        elif not self._is_blocked:
            self._write()

    def finish_sending(self) -> None:
        """The process sees the end even if a fork of the host holds a copy of our socket."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def drain_output(self) -> None:
        """Pass on all that the process has written so far, an unfinished line included."""
        for _ in range(CHUNKS_A_TURN):
            if not self._read_output():
                break
        if text := self._lines.finish():
            self._listener.printed(text)

    def close(self) -> None:
        """Pass on the process's last reports and output, and free the descriptors."""
        self._read_reports()
        self.drain_output()
        self._stop_listening()
        self._socket.close()
        self._loop.remove_reader(self._output)
        os.close(self._output)

    def _write(self) -> None:
        for _ in range(CHUNKS_A_TURN):
            data, fds = self._unsent[0]
            try:
                if fds:
                    rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))
                    sent = self._socket.sendmsg([data], [rights], socket.MSG_NOSIGNAL)
                else:
                    sent = self._socket.send(data, socket.MSG_NOSIGNAL)
            except BlockingIOError:
                break
            except OSError:
                self.was_unread = True
                return self._drop_unsent()
            close_all(fds)
            self._unsent.popleft()
            if sent < len(data):
                self._unsent.appendleft((data[sent:], ()))
            elif not self._unsent:
                break
        self._watch_for_room()

    def _watch_for_room(self) -> None:
        if self._is_blocked != bool(self._unsent):
            self._is_blocked = not self._is_blocked
            if self._is_blocked:
                self._loop.add_writer(self._socket.fileno(), self._write)
            else:
                self._loop.remove_writer(self._socket.fileno())

    def _drop_unsent(self) -> None:
        while self._unsent:
            close_all(self._unsent.pop()[1])
        self._watch_for_room()

    def _read_reports(self) -> None:
        for _ in range(CHUNKS_A_TURN):
            if not self.is_open:
                return
            try:
                data = self._socket.recv(CHUNK)
            except BlockingIOError:
                return
            except ConnectionError:
                self.was_unread = True
                data = b""
            if not data:
                return self._hang_up(None)
            try:
                for report in self._frames.feed(data):
                    self._listener.received(report)
            except BrokenStream as error:
                return self._hang_up(str(error))
            if len(data) < CHUNK:
                return

    def _read_output(self) -> bool:
        try:
            data = os.read(self._output, CHUNK)
        except BlockingIOError:
            return False
        if not data:
            self._loop.remove_reader(self._output)
            return False
        self._read_reports()  # A secret must be known before a line that holds it.
        if text := self._lines.feed(data):
            self._listener.printed(text)
        return True

    def _hang_up(self, fault: str | None) -> None:
        self._stop_listening()
        self._listener.hung_up(fault)

    def _stop_listening(self) -> None:
        if self.is_open:
            self.is_open = False
            self._drop_unsent()
            self._loop.remove_reader(self._socket.fileno())


def close_all(fds: Sequence[int]) -> None:
    for fd in fds:
        os.close(fd)
